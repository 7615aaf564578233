"""Checks every configuration before any run starts.

It happens in other processes, so that the sweep holds neither TensorFlow nor a GPU.
"""

import hashlib
import logging
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

from tqdm import tqdm

import dopa_ext
from dopa_ext.configuration.files import command_line_source
from dopa_ext.configuration.migrations import comparable
from dopa_ext.configuration.statements import Binding
from dopa_ext.configuration.syntax import parse
from dopa_ext.core.errors import ConfigError, ReportedError, RunError
from dopa_ext.core.log import log_to_stderr
from dopa_ext.runs.run_folder import CONFIG
from dopa_ext.sweeps.plan import SEED, Run
from dopa_ext.sweeps.process import end_with_parent

_PRECISION = "Runner.precision"
# A run settles these at its first start, and keeps them.
_OPEN = (SEED, _PRECISION, "Runner.num_threads", "Runner.device")
_SECONDS_BETWEEN_LINES = 10  # Where no terminal shows a bar.
_CHECKS_PER_PROCESS = 200  # TensorFlow keeps about 0.5 MB of each agent that it has built.


def check(runs: Sequence[Run], gpus: Sequence[str], elsewhere: bool = False) -> list[Run]:
    """The runs, each with its signature. If they train `elsewhere`, this machine needs no GPU."""
    logging.info(f"Checking {len(runs):,} runs.")
    for run in runs:
        run.claim()
    settings: dict[tuple[str, ...], tuple[str, dict[str, Any]]] = {}
    checked, shown_at = list[Run](), time.monotonic()
    more = ["Runner.device = 'cpu'"] if elsewhere else []
    with _Checker(list(dict.fromkeys(gpus))) as checker:
        if gpus:
            checker.ask(_check_gpus)
        for run in tqdm(runs, unit="run", leave=False, disable=None):
            if time.monotonic() - shown_at > _SECONDS_BETWEEN_LINES and not sys.stderr.isatty():
                logging.info(f"Checked {len(checked):,} of {len(runs):,} runs.")
                shown_at = time.monotonic()
            if (setting := (*run.gin_files, *run.bindings)) not in settings:
                settings[setting] = checker.ask(_check_setting, run, more)
            signature, asked = settings[setting]
            run = run._replace(signature=signature)
            if (run.folder / CONFIG).exists() and not (run.finished() and _had(run, asked)):
                checker.ask(_check_resume, run, more)
                if run.finished() and run.allow_changed_config:
                    run = run._replace(signature="")  # So it starts, and says what it cannot do.
            checked.append(run)
    return checked


def check_axes(run: Run) -> None:
    """For a sweep that is only printed. Two axes of one setting must still be refused."""
    names = [text.partition(" = ")[0].rpartition(".")[2] for text in run.varied()]
    if len(set(names)) < len(names):
        with _Checker(()) as checker:
            checker.ask(_load, run)


def _had(run: Run, asked: dict[str, Any]) -> bool:
    """Whether a finished run had the seed and precision that are asked for now."""
    text = (run.folder / CONFIG).read_text(encoding="utf-8-sig")
    saved = {s.key: s.value for s in parse(text, str(run.folder / CONFIG)) if type(s) is Binding}
    return (asked if run.seed is None else {**asked, SEED: run.seed}).items() <= saved.items()


class _Checker:
    """Calls functions in a process that it renews now and then, which keeps memory flat."""

    def __init__(self, gpus: Sequence[str]) -> None:
        self._gpus, self._calls = gpus, 0

    def __enter__(self) -> "_Checker":
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._gpus))
        self._process.start()
        theirs.close()
        self._calls = 0
        return self

    def __exit__(self, *_: object) -> None:
        self._pipe.close()
        self._process.join()

    def ask(self, function: Callable[..., Any], run: Run | None = None, *more: Any) -> Any:
        name = run.folder.name if run else "--gpus"
        if self._calls == _CHECKS_PER_PROCESS:
            self.__exit__()
            self.__enter__()
        self._calls += 1
        try:
            self._pipe.send((function, (run, *more) if run else ()))
            answer, problem = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise RunError(f"Checking {name} failed, with the error above.") from None
        if problem:
            raise ConfigError(f"{name}: {problem}")
        return answer


def _serve(pipe: Connection, gpus: Sequence[str]) -> None:
    end_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    log_to_stderr(each_message_once=True)
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send((function(*arguments), None))
        except ReportedError as error:
            pipe.send((None, error.message))


def _check_gpus() -> None:
    """CUDA drops a card that it does not find, and all that follow it."""
    from dopa_ext.compute.runtime import count_gpus

    if absent := os.environ["CUDA_VISIBLE_DEVICES"].split(",")[count_gpus() :]:
        raise ConfigError(
            f"TensorFlow sees no GPU {absent[0]}. Name cards that nvidia-smi lists. If it is "
            'one, run this in the clone: pip install ".[gpu]"'
        )


def _load(run: Run, more: Sequence[str] = ()) -> None:
    from dopa_ext.configuration.loading import loaded

    dopa_ext.load_gin_configs(run.gin_files, [*run.all_bindings(), *more])
    axes = {command_line_source(text): text for text in run.varied()}
    setters: dict[str, str] = {}
    for binding in loaded().bindings:  # Under their whole names, and the running agent's.
        text = axes.get(binding.place.source)
        if text and setters.setdefault(binding.key, text) != text:
            raise ConfigError(
                f"`{setters[binding.key]}` and `{text}` set the same thing, so only the second "
                "would hold. Give all its values in one --grid, and seeds in --seeds."
            )


def _check_setting(run: Run, more: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """Its signature, and its seed and precision."""
    _load(run, more)
    bindings = comparable(dopa_ext.Runner(None).dry_run()["bindings"])
    values = [item for item in bindings.items() if item[0] not in _OPEN]
    signature = hashlib.sha256(repr(values).encode()).hexdigest()
    return signature, {key: bindings[key] for key in (SEED, _PRECISION)}


def _check_resume(run: Run, more: Sequence[str]) -> None:
    """Its saved configuration must agree."""
    _load(run, more)
    dopa_ext.Runner(run.folder)._check(run.allow_changed_config)
