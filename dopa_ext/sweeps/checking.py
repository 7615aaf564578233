"""Checks every configuration before any run starts.

Other processes build the configurations, so that the sweep holds neither TensorFlow nor a GPU.
"""

import contextlib
import hashlib
import logging
import multiprocessing
import os
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from typing import Any, NamedTuple

import dopa_ext
from dopa_ext.configuration.files import command_line_source
from dopa_ext.configuration.statements import map_leaves
from dopa_ext.configuration.syntax import config_values
from dopa_ext.configuration.user_code import Code
from dopa_ext.core.errors import ConfigError, Interrupted, ReportedError, RunError
from dopa_ext.core.log import log_to_stderr
from dopa_ext.core.signals import on_stop_signals
from dopa_ext.experiment.settings import LOCAL, keys_with
from dopa_ext.runs.migrations import comparable
from dopa_ext.runs.run_folder import CONFIG, read_config
from dopa_ext.sweeps.local import begin_process, processes
from dopa_ext.sweeps.run import SEED, Run

_PRECISION = "Runner.precision"
_SECONDS_BETWEEN_LINES = 10
_RUNS_PER_PROCESS = 200  # TensorFlow keeps about 0.5 MB of each agent that it has built.


class _Setting(NamedTuple):
    signature: str
    asked: dict[str, Any]  # These are the seed and the precision, which the signature leaves out.
    code: Code


def check(runs: Sequence[Run], gpus: Sequence[str], elsewhere: bool = False) -> list[Run]:
    """Gives the runs their signatures. If they train `elsewhere`, this machine needs no GPU."""
    logging.info(f"Checking {len(runs):,} runs.")
    for run in runs:
        run.claim()
    more = ["Runner.device = 'cpu'"] if elsewhere else []
    settings: dict[tuple[str, ...], _Setting] = {}  # Seeds share one build.
    checked, shown_at = list[Run](), time.monotonic()
    while batch := runs[len(checked) : len(checked) + _RUNS_PER_PROCESS]:
        with _worker(gpus) as worker:
            if gpus and not checked:
                _ask(worker, "--gpus", _check_gpus)
            for run in batch:
                if time.monotonic() - shown_at > _SECONDS_BETWEEN_LINES:
                    logging.info(f"Checked {len(checked):,} of {len(runs):,} runs.")
                    shown_at = time.monotonic()
                if (setting := (*run.gin_files, *run.bindings)) not in settings:
                    settings[setting] = _ask(worker, run.name, _check_setting, run, more)
                digest, asked, code = settings[setting]
                run = run._replace(signature=digest, code=code)
                if (run.folder / CONFIG).exists() and not (run.finished() and _had(run, asked)):
                    _ask(worker, run.name, _check_resume, run, more)
                    if run.finished() and run.allow_changed_config:
                        run = run._replace(signature="")  # It starts, and says what it cannot do.
                checked.append(run)
    return checked


def check_axes(run: Run) -> None:
    """Refuses two axes of one setting, in a sweep that is only printed."""
    names = [text.partition(" = ")[0].rpartition(".")[2] for text in run.varied()]
    if len(set(names)) < len(names):
        with _worker(()) as worker:
            _ask(worker, run.name, _load, run)


def signature(config: dict[str, Any]) -> str:
    """Gives a digest that the runs of one setting share. A finished run's mark holds it."""

    def plain(leaf: Any) -> Any:
        return leaf if isinstance(leaf, int | float | str | None) else repr(leaf)

    values, local = comparable(config), keys_with(LOCAL)
    kept = [(k, map_leaves(plain, values[k])) for k in sorted(values) if k not in local]
    return hashlib.sha256(repr(kept).encode()).hexdigest()


def _had(run: Run, asked: dict[str, Any]) -> bool:
    """Says whether a finished run had the seed and precision that are asked for now."""
    asked = asked if run.seed is None else {**asked, SEED: run.seed}
    return asked.items() <= read_config(run.folder).items()


@contextlib.contextmanager
def _worker(gpus: Sequence[str]) -> Iterator[Executor]:
    def interrupt(number: int) -> None:
        # An exit without unwinding would leave the executor's semaphores behind.
        for process in multiprocessing.active_children():
            process.kill()
        raise Interrupted(number)

    with (
        on_stop_signals(interrupt),
        ProcessPoolExecutor(1, processes(), _prepare, (gpus,)) as worker,
    ):
        yield worker


def _ask(worker: Executor, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return worker.submit(_answer, name, function, *arguments).result()
    except BrokenExecutor:
        raise RunError(f"Checking {name} failed, with the error above.") from None


# The functions below run in the worker. Only they load a configuration or build a Runner.


def _prepare(gpus: Sequence[str]) -> None:
    begin_process()
    log_to_stderr(each_message_once=True)
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(dict.fromkeys(gpus))


def _answer(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Raises plain errors only, because those that gin has added to cannot be pickled."""
    try:
        return function(*arguments)
    except ReportedError as error:
        raise ConfigError(f"{name}: {error.message}") from None
    except (Exception, SystemExit):
        traceback.print_exc()
        raise BrokenExecutor from None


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
    for binding in loaded().bindings:  # They have their whole names, and the running agent's.
        text = axes.get(binding.place.source)
        if text and setters.setdefault(binding.key, text) != text:
            raise ConfigError(
                f"`{setters[binding.key]}` and `{text}` set the same thing, so only the second "
                "would hold. Give all its values in one --grid, and seeds in --seeds."
            )


def _check_setting(run: Run, more: Sequence[str]) -> _Setting:
    _load(run, more)
    runner = dopa_ext.Runner(None)
    runner.dry_run()
    config = config_values(runner.config.text())
    asked = {key: config[key] for key in (SEED, _PRECISION)}
    return _Setting(signature(config), asked, runner.config.code)


def _check_resume(run: Run, more: Sequence[str]) -> None:
    """Refuses a run whose saved configuration differs from the one asked for."""
    _load(run, more)
    dopa_ext.Runner(run.folder)._check(run.allow_changed_config)
