"""Trains each run in a new process, which is forked from one that has imported TensorFlow."""

import atexit
import contextlib
import errno
import gc
import io
import multiprocessing
import os
import runpy
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from multiprocessing import connection
from typing import Any

from dopa_ext.core.drafts import NO_ROOM
from dopa_ext.core.machine import usable_cores
from dopa_ext.core.signals import EVERY
from dopa_ext.sweeps.run import Run

MACHINE_FAILED = os.EX_TEMPFAIL  # A run ends with this status if its settings were not at fault.
_FAULTS_OF_THE_MACHINE = (*NO_ROOM, errno.EIO, errno.EROFS, errno.ESTALE, errno.EACCES)
# On macOS, system libraries do not survive a fork, so each run imports TensorFlow itself.
_START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"
_STATUS_LOCK = threading.Lock()  # A status can be read only once, and each start reads them all.


def processes() -> Any:
    """Gives the multiprocessing context of every process that a sweep starts."""
    context = multiprocessing.get_context(_START_METHOD)
    context.set_forkserver_preload(["dopa_ext.sweeps.preload"])
    return context


def threads_for(jobs: int) -> int:
    """Gives a run's share of the cores, but no more than it would take alone."""
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    share = max(1, usable_cores() // jobs)
    return min(share, int(allowed) or share) if allowed.isdecimal() else share


def limit_threads(threads: int) -> None:
    """Libraries read these variables on import, so call this before the first process starts."""
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(threads)


class Training:
    """This is one run's `train` process, on either backend."""

    def __init__(self, run: Run, gpu: str | None) -> None:
        self.gpu = gpu
        variables = dict(os.environ) | ({} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu})
        run.begin_log()
        self._process = processes().Process(target=_train, args=(run, variables))
        with _STATUS_LOCK:
            self._process.start()

    def poll(self, seconds: float) -> int | None:
        connection.wait([self._process.sentinel], seconds)
        with _STATUS_LOCK:
            return self._process.exitcode

    def terminate(self) -> None:
        self._process.terminate()


class LocalBackend:
    def __init__(self, jobs: int, gpus: Sequence[str]) -> None:
        self.jobs, self._gpus = jobs, gpus
        self._running: list[Training] = []

    def start(self, run: Run) -> Training:
        """The run gets the GPU that has the fewest runs."""
        self._running = [each for each in self._running if each.poll(0) is None]
        gpu = min(self._gpus, key=[each.gpu for each in self._running].count, default=None)
        self._running.append(Training(run, gpu))
        return self._running[-1]


# The functions below run in the new process.


def begin_process() -> None:
    """Makes this process like one that a shell started, except that it ends with the sweep."""
    end_with_parent()
    multiprocessing.set_start_method(None, force=True)  # An AsyncVectorEnv takes the default.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, EVERY)


def end_with_parent() -> None:
    """This process of multiprocessing's gets SIGTERM when its parent dies, however that happens."""

    def watch() -> None:
        parent.join()
        signal.pthread_kill(main_thread, signal.SIGTERM)

    parent: Any = multiprocessing.parent_process()
    main_thread = threading.get_ident()
    threading.Thread(target=watch, daemon=True).start()


def _train(run: Run, variables: dict[str, str]) -> None:
    os.setpgid(0, 0)  # Ctrl-C reaches it only through the scheduler.
    with open(os.devnull) as nothing, run.log.open("a") as log:
        for number, file in enumerate([nothing, log, log]):
            os.dup2(file.fileno(), number)
    os.environ.update(variables)
    sys.orig_argv, sys.argv = [sys.executable, *run.arguments()], run.arguments()[1:]
    begin_process()
    ending = _run_command(run)
    # A forked process ends without either, and the user's code may count on both.
    atexit._run_exitfuncs()
    for file in gc.get_objects():
        if issubclass(type(file), io.IOBase):
            with contextlib.suppress(OSError, ValueError):
                file.flush()
    if _is_machines_fault(ending):
        os._exit(MACHINE_FAILED)
    sys.exit(ending.code if isinstance(ending, SystemExit) else int(ending is not None))


def _run_command(run: Run) -> BaseException | None:
    """Marks the run as finished if its training returned, and otherwise gives what ended it."""
    try:
        try:
            runpy.run_module("dopa_ext.train", run_name="__main__", alter_sys=True)
        except SystemExit as ending:
            if ending.code:
                return ending
        run.mark_finished()
    except Exception as error:
        with contextlib.suppress(OSError):
            traceback.print_exc()
        return error
    return None


def _is_machines_fault(error: BaseException | None) -> bool:
    while error and not (isinstance(error, OSError) and error.errno in _FAULTS_OF_THE_MACHINE):
        error = error.__context__
    return error is not None
