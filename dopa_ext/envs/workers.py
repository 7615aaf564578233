"""Groups of environments, in this process or in a worker process. Both answer the same calls."""

import contextlib
import importlib
import itertools
import logging
import multiprocessing
import os
import pkgutil
import signal
import subprocess
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle
import gin
import numpy as np

from dopa_ext.core.errors import ConfigError, ContractError, ReportedError, RunError
from dopa_ext.core.gin_names import register_path
from dopa_ext.core.signals import ALWAYS, UNLESS_TAKEN
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.envs.tracked import Outcome, TrackedEnv, refuse_shared

_SECONDS_TO_CLOSE = 5
_SECONDS_BEFORE_WARNING = 60
# It leads a worker's process group, and kills it soon after its input ends, as when we are killed.
# A thread in the worker could not: a simulator that hangs may hold the interpreter's lock.
_GUARD = "trap '' HUP INT TERM USR1 USR2; read _; sleep 2; kill -s KILL 0"
Arguments = Sequence[tuple[Any, ...]]  # One tuple for each environment.


class WorkerPlan(NamedTuple):
    """What a new process needs to make the same environments."""

    processes: int
    modules: Sequence[str]
    third_party_paths: Sequence[str]  # Those that the configuration names.
    config: str  # Gin's text.
    recipe: EnvironmentRecipe  # A string in place of a function is a gin reference.

    def follow(self) -> EnvironmentRecipe:
        shipped = pkgutil.iter_modules([os.path.dirname(__file__)], "dopa_ext.envs.")
        for module in [*(each.name for each in shipped), *self.modules]:
            importlib.import_module(module)
        for path in self.third_party_paths:
            register_path(path)
        gin.parse_config(self.config, skip_unknown=True)  # The agent is unknown there.
        given: list[Any] = [self.recipe.create, *self.recipe.wrappers]
        create, *wrappers = (gin.get_configurable(f) if isinstance(f, str) else f for f in given)
        return self.recipe._replace(create=create, wrappers=wrappers)


class LocalGroup:
    def __init__(
        self, recipe: EnvironmentRecipe, seeds: Sequence[int], first: TrackedEnv | None = None
    ) -> None:
        """`first` is made already."""
        self.envs = [first or TrackedEnv(recipe, seeds[0])]
        self.envs += [TrackedEnv(recipe, seed) for seed in seeds[1:]]
        refuse_shared(self.envs)

    def call(self, method: str, arguments: Arguments) -> list[Any]:
        return [getattr(env, method)(*own) for env, own in zip(self.envs, arguments, strict=True)]

    def step(self, actions: np.ndarray) -> list[Outcome]:
        """As `call`, in less time."""
        return [env.step(action) for env, action in zip(self.envs, actions, strict=True)]

    def close(self) -> None:
        self.call("close", [()] * len(self.envs))


class WorkerGroup:
    """Spawned, not forked: a fork would inherit the run folder's lock."""

    def __init__(self, plan: WorkerPlan, seeds: Sequence[int]) -> None:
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

    def send(self, method: str, arguments: Arguments) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a dead worker.
            self._pipe.send((method, arguments))

    def receive(self) -> list[Any]:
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
            answer = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(_SECONDS_TO_CLOSE)
            raise RunError(
                f"An environment's worker process died, with status {self._process.exitcode}. The "
                "last checkpoint is intact: run the same command again, or bind "
                "Runner.num_workers = 0 to see the failure in this process."
            ) from None
        if isinstance(answer, ReportedError):
            raise answer
        return answer

    def ask_to_end(self) -> None:
        self._pipe.close()

    def end(self, deadline: float) -> None:
        """Leaves no process, not even one that an environment started."""
        self._process.join(max(0, deadline - time.monotonic()))
        self._process.kill()
        self._process.join()
        with self._guard:
            os.killpg(self._guard.pid, signal.SIGKILL)


def close_all(workers: Sequence[WorkerGroup]) -> None:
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
    group = None
    with contextlib.suppress(EOFError, OSError):  # The parent has closed the pipe, or died.
        while True:
            method, arguments = pipe.recv()
            answer: Any
            try:
                group = group or LocalGroup(cloudpickle.loads(plan).follow(), seeds)
                answer = group.call(method, arguments)
            except ReportedError as error:
                answer = _plain(error)
            except Exception:
                answer = RunError(f"An environment failed in a worker:\n{traceback.format_exc()}")
            pipe.send(answer)
    if group is not None:
        group.close()


def _plain(error: ReportedError) -> ReportedError:
    """Gin raises a subclass of its own making, which cannot be pickled."""
    kinds = (ConfigError, ContractError, RunError)
    return next((kind for kind in kinds if isinstance(error, kind)), RunError)(error.message)
