"""Each worker process holds a Batch of environments, and answers calls of its methods."""

import contextlib
import itertools
import logging
import multiprocessing
import os
import signal
import subprocess
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle

from dopa_ext.core.errors import ConfigError, ContractError, ReportedError, RunError
from dopa_ext.core.signals import ALWAYS, UNLESS_TAKEN
from dopa_ext.envs.batch import Batch
from dopa_ext.envs.contract import Warn
from dopa_ext.envs.recipe import EnvironmentRecipe

_SECONDS_TO_CLOSE = 5
_SECONDS_BEFORE_WARNING = 60
# The guard leads a worker's process group, and kills it soon after its input ends, as when we are
# killed. A thread in the worker could not: a simulator that hangs may hold the interpreter's lock.
_GUARD = "trap '' HUP INT TERM USR1 USR2; read _; sleep 2; kill -s KILL 0"


class WorkerPlan(NamedTuple):
    """The plan holds what a new process needs to make the same environments."""

    processes: int
    prepare: Callable[[], EnvironmentRecipe]  # The new process calls it.


class Worker:
    """A worker is spawned, because a fork would inherit the run folder's lock."""

    def __init__(self, plan: WorkerPlan, seeds: Sequence[int], warn: Warn) -> None:
        self._warn = warn
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        pickled = cloudpickle.dumps(plan)
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD], stdin=subprocess.PIPE, process_group=0
        )
        arguments = (theirs, pickled, seeds, self._guard.pid)
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        self.name = f"the environments' worker process {self._process.pid}"

    def send(self, method: str, arguments: Sequence[Any]) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a dead worker.
            self._pipe.send((method, arguments))

    def receive(self) -> Any:
        try:
            # A process that the environment started may hold the pipe open after the worker died.
            for seconds in itertools.count(1):
                if self._pipe.poll(1) or not self._process.is_alive():
                    break
                if seconds == _SECONDS_BEFORE_WARNING:
                    logging.warning(
                        f"Still waiting for {self.name}, after {seconds} s. If it hangs, stop the "
                        "run, and bind Runner.num_workers = 0 to see where."
                    )
            if not self._pipe.poll():
                raise EOFError
            answer, warnings = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(_SECONDS_TO_CLOSE)
            raise RunError(
                f"An environment's worker process died, with status {self._process.exitcode}. The "
                "last checkpoint is intact: run the same command again, or bind "
                "Runner.num_workers = 0 to see the failure in this process."
            ) from None
        for kind, text in warnings.items():
            self._warn(kind, text)
        if isinstance(answer, ReportedError):
            raise answer
        return answer

    def ask_to_end(self) -> None:
        self._pipe.close()

    def end(self, deadline: float) -> None:
        """Ends the worker by `deadline`, with every process that its environments started."""
        self._process.join(max(0, deadline - time.monotonic()))
        self._process.kill()
        self._process.join()
        # Where every process of a group has ended, macOS says that we may not signal it.
        with self._guard, contextlib.suppress(PermissionError):
            os.killpg(self._guard.pid, signal.SIGKILL)


def close_all(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.ask_to_end()
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    for worker in workers:
        worker.end(deadline)


def _serve(pipe: Connection, plan: bytes, seeds: Sequence[int], process_group: int) -> None:
    # Slurm signals every process of a job, and the parent needs us for its last checkpoint.
    # Outside the terminal's process group, printing could raise SIGTTOU.
    for number in (*ALWAYS, *UNLESS_TAKEN, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)
    os.setpgid(0, process_group)
    batch, envs, warnings = None, list[Any](), dict[str, str]()
    with contextlib.suppress(EOFError, OSError):  # The parent has closed the pipe, or died.
        while True:
            method, arguments = pipe.recv()
            answer: Any
            try:
                if batch is None:
                    recipe = cloudpickle.loads(plan).prepare()
                    envs += map(recipe.make, seeds)
                    batch = Batch(recipe, envs, seeds, warnings.setdefault)
                answer = getattr(batch, method)(*arguments)
            except ReportedError as error:
                answer = _plain(error)
            except Exception:
                answer = RunError(f"An environment failed in a worker:\n{traceback.format_exc()}")
            pipe.send((answer, warnings))
            warnings.clear()
    for env in envs:
        env.close()


def _plain(error: ReportedError) -> ReportedError:
    """Gives the error as one of our own classes, since gin raises a subclass that cannot pickle."""
    kinds = (ConfigError, ContractError, RunError)
    return next((kind for kind in kinds if isinstance(error, kind)), RunError)(error.message)
