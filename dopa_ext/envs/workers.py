"""Groups of environments, in this process or in a worker process. Both answer the same calls."""

import contextlib
import importlib
import multiprocessing
import signal
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle
import gin

from dopa_ext.core.errors import ConfigError, ReportedError, RunError
from dopa_ext.core.gin_names import register_path
from dopa_ext.envs.tracked import EnvironmentRecipe, TrackedEnv

_SECONDS_TO_CLOSE = 5
Arguments = Sequence[tuple[Any, ...]]  # One tuple for each environment.


class WorkerPlan(NamedTuple):
    """What a new process needs to make the same environments."""

    processes: int
    modules: Sequence[str]
    third_party_paths: Sequence[str]  # Those that the configuration names.
    config: str  # Gin's text.
    recipe: EnvironmentRecipe  # A string in place of a function is a gin reference.

    def follow(self) -> EnvironmentRecipe:
        shipped = [f"dopa_ext.envs.{name}" for name in ("atari", "drifting", "factories")]
        for module in [*shipped, *self.modules]:
            importlib.import_module(module)
        for path in self.third_party_paths:
            register_path(path)
        gin.parse_config(self.config, skip_unknown=True)  # The agent is unknown there.
        given: list[Any] = [self.recipe.create, *self.recipe.wrappers]
        create, *wrappers = (gin.get_configurable(f) if isinstance(f, str) else f for f in given)
        return self.recipe._replace(create=create, wrappers=wrappers)


class LocalGroup:
    def __init__(self, recipe: EnvironmentRecipe, seeds: Sequence[int]) -> None:
        self.envs = [TrackedEnv(recipe, seed) for seed in seeds]

    def call(self, method: str, arguments: Arguments) -> list[Any]:
        return [getattr(env, method)(*own) for env, own in zip(self.envs, arguments, strict=True)]

    def close(self) -> None:
        self.call("close", [()] * len(self.envs))


class WorkerGroup:
    """Spawned, not forked: a fork would inherit the run folder's lock."""

    def __init__(self, plan: WorkerPlan, seeds: Sequence[int]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = (theirs, cloudpickle.dumps(plan), seeds)
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()

    def send(self, method: str, arguments: Arguments) -> None:
        with contextlib.suppress(OSError):  # `receive` reports a dead worker.
            self._pipe.send((method, arguments))

    def receive(self) -> list[Any]:
        try:
            # A process that the environment started may hold the pipe open after the worker died.
            while not self._pipe.poll(1) and self._process.is_alive():
                pass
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

    def close(self) -> None:
        self._pipe.close()
        self._process.join(_SECONDS_TO_CLOSE)
        self._process.kill()


def _serve(pipe: Connection, plan: bytes, seeds: Sequence[int]) -> None:
    # Ctrl-C reaches the whole process group, and the parent needs us for its last checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    group = None
    with contextlib.suppress(EOFError, OSError):  # The parent has closed the pipe, or died.
        while True:
            method, arguments = pipe.recv()
            answer: Any
            try:
                group = group or LocalGroup(cloudpickle.loads(plan).follow(), seeds)
                answer = group.call(method, arguments)
            except ReportedError as error:
                answer = (ConfigError if error.exit_status == 2 else RunError)(error.message)
            except Exception:
                answer = RunError(f"An environment failed in a worker:\n{traceback.format_exc()}")
            pipe.send(answer)
    if group is not None:
        group.close()
