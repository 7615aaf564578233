"""The commands share these flags, messages and exit statuses, which need no TensorFlow."""

import os
import re
import signal
import sys
import textwrap
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from absl import flags

from dopa_ext.core.errors import ConfigError, Interrupted, ReportedError, suggest
from dopa_ext.core.log import log_to_stderr
from dopa_ext.core.signals import ALWAYS


def define_gin_files(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string("gin_files", [], "A gin file.", flag_values=values)
    define_gin_bindings(values)
    flags.DEFINE_bool(
        "dry_run", False, "Check it all, and print the configuration.", flag_values=values
    )


def define_gin_flags(values: flags.FlagValues) -> None:
    define_gin_files(values)
    flags.DEFINE_bool(
        "allow_changed_config", False, "Resume with other hyperparameters.", flag_values=values
    )


def define_gin_bindings(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string(
        "gin_bindings", [], "A binding such as 'Runner.seed = 1'. It beats the files.", values
    )


def define_policy_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("base_dir", None, "The run's folder.", values)
    flags.DEFINE_string(
        "checkpoint", "latest", "latest, best, or a kept iteration's number.", values
    )


def chosen_checkpoint(values: flags.FlagValues) -> Any:
    text = values.checkpoint.lower()
    if not (text in ("latest", "best") or (text.isdecimal() and len(text) < 20)):
        raise ConfigError(f"--checkpoint {text!r} is unclear. Give latest, best, or an iteration.")
    return int(text) if text.isdecimal() else text


def require(values: flags.FlagValues, name: str, wanted: str) -> Any:
    if not values[name].value:
        raise ConfigError(f"--{name} is missing. Give {wanted}.")
    return values[name].value


def show(result: object) -> None:
    """Prints a command's result, to a reader that may have left, as `head` does."""
    try:
        print(result, flush=True)
    except BrokenPipeError:
        _exit_at_once(signal.SIGPIPE, None)
    except OSError as error:
        print(f"error: cannot print the result: {error.strerror}.", file=sys.stderr, flush=True)
        os._exit(1)  # At a plain exit, Python would try again.


def run(
    main: Callable[..., None], values: flags.FlagValues, usage: str, arguments: bool = False
) -> NoReturn:
    """Parses the flags and calls `main`. With `arguments`, it gets the words that are no flags."""
    if {"-h", "--help", "-help", "--helpfull"} & set(sys.argv[1:]):
        show("\n".join([usage, *(_help(values[name]) for name in values)]))
        sys.exit(0)
    log_to_stderr()
    for number in ALWAYS:
        signal.signal(number, _exit_at_once)
    try:
        rest = _parse(values)
        if rest and not arguments:
            raise ConfigError(
                f"unexpected argument '{rest[0]}'. Repeat the flag for each value, and put "
                "quotes around a binding: --gin_bindings 'Runner.seed = 1'."
            )
        main(*rest)
    except ReportedError as error:
        print(f"error: {error.message}", file=sys.stderr)
        sys.exit(error.exit_status)
    except Interrupted as interruption:
        sys.exit(interruption.code)
    except SystemExit as ending:  # Its status may be 0, which would pass for success.
        place = traceback.extract_tb(ending.__traceback__)[-1]
        print(
            f"error: {place.filename}, line {place.lineno}, called sys.exit({ending.code!r}) "
            "before the command was done. Correct that, and run the same command again.",
            file=sys.stderr,
        )
        sys.exit(1)
    sys.exit(0)


def meaning(flag: flags.Flag) -> str:
    """Gives a flag's help in sentences, where absl has added fragments of its own."""
    text = re.sub(
        r"^<(.*?)>: ", lambda found: f"It is {found[1].replace('|', ' or ')}. ", flag.help
    )
    return text.replace(";\n    repeat this option to specify a list of values", " It may repeat.")


def shown_default(flag: flags.Flag) -> str:
    return "" if flag.default is False or flag.default in (None, "", []) else str(flag.default)


def _help(flag: flags.Flag) -> str:
    default = shown_default(flag) and f" The default is {shown_default(flag)}."
    lines = textwrap.wrap(meaning(flag) + default, 94)
    return "\n      ".join([f"  --{flag.name}", *lines])


def _parse(values: flags.FlagValues) -> list[str]:
    try:
        return values(sys.argv)[1:]
    except flags.UnrecognizedFlagError as error:
        hint = suggest(f"--{error.flagname}", [f"--{name}" for name in values], "See --help.")
        raise ConfigError(f"there is no flag --{error.flagname}. {hint}") from None
    except flags.Error as error:
        raise ConfigError(f"{error}. See --help.") from None


def _exit_at_once(number: int, _frame: object) -> None:
    # Whatever has something to save sets its own handler. An exception could be lost in an import.
    os._exit(128 + number)
