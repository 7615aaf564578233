"""Checks every configuration before any run starts.

It happens in a process of its own, so that the sweep holds neither TensorFlow nor a GPU.
"""

import hashlib
import logging
import multiprocessing
import os
import signal
from collections.abc import Sequence
from multiprocessing.connection import Connection

import dopa_ext
from dopa_ext.core.errors import ConfigError, ReportedError, RunError
from dopa_ext.core.log import log_to_stderr
from dopa_ext.runs.migrations import comparable
from dopa_ext.sweeps.plan import Run
from dopa_ext.sweeps.process import end_with_parent

# A run settles these at its first start, and keeps them.
_OPEN = ("Runner.seed", "Runner.num_threads", "Runner.device", "Runner.precision")


def check(runs: Sequence[Run], gpus: Sequence[str]) -> list[Run]:
    """The runs, each with its signature."""
    logging.info(f"Checking {len(runs)} runs.")
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_check_all, args=(theirs, runs, gpus))
    process.start()
    theirs.close()
    try:
        checked, problem = pipe.recv()
    except EOFError:
        raise RunError("Checking the configurations failed, with the error above.") from None
    finally:
        process.join()
    if problem:
        raise ConfigError(f"{runs[len(checked)].folder.name}: {problem}")
    return checked


def _check_all(pipe: Connection, runs: Sequence[Run], gpus: Sequence[str]) -> None:
    end_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    log_to_stderr(each_message_once=True)
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    signatures: dict[tuple[str, ...], str] = {}
    done, problem = list[Run](), None
    try:
        for run in runs:
            if run.bindings not in signatures:
                signatures[run.bindings] = _dry_run(run, in_folder=False)
            run = run._replace(signature=signatures[run.bindings])
            if (run.folder / "checkpoints").is_dir() and not run.finished():
                _dry_run(run, in_folder=True)  # Its saved configuration must agree.
            done.append(run)
    except ReportedError as error:
        problem = error.message
    pipe.send((done, problem))


def _dry_run(run: Run, in_folder: bool) -> str:
    dopa_ext.load_gin_configs(run.gin_files, run.all_bindings())
    report = dopa_ext.Runner(run.folder if in_folder else None).dry_run(run.allow_changed_config)
    values = [item for item in comparable(report["bindings"]).items() if item[0] not in _OPEN]
    return hashlib.sha256(repr(values).encode()).hexdigest()
