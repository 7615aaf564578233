"""Hooks let a user's code watch a run, and end it early."""

import collections
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import gin

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Hyperparameters
from dopa_ext.core.packing import pack, unpack
from dopa_ext.core.state import State
from dopa_ext.envs.global_random import OwnGlobals
from dopa_ext.runs.history import Metrics

_CALLS = ("on_start", "on_summary", "on_iteration", "should_stop", "close")


class Run(NamedTuple):
    """`Hook.on_start` gets this description of the run."""

    base_dir: Path
    bindings: dict[str, Any]  # This has every value in force, by keys such as 'Runner.seed'.
    steps: int  # Training goes on from this step. It is 0 at the first start.
    id: str  # The id is drawn at the first start, and every resume keeps it.


class Hook(Hyperparameters):
    """A hook watches a run, and may end it. Bind it with `Runner.hooks = [@MyHook]`.

    Hooks may change between two starts of a run.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        _check_methods(cls)
        return super().__new__(cls)

    def on_start(self, run: Run) -> None:
        """The Runner calls this at every start of a run. In a resume, `set_state` comes first."""

    def on_summary(self, steps: int, scalars: dict[str, float]) -> None:
        """Receives the means that TensorBoard gets every `Runner.summary_period` steps, by tag."""

    def on_iteration(self, metrics: Metrics) -> None:
        """Receives each iteration's line of metrics.jsonl, after its checkpoint has been saved."""

    def should_stop(self, history: Sequence[Metrics]) -> bool:
        """Says whether the run should end before its next iteration.

        `history` is a copy of all the lines of metrics.jsonl so far.
        """
        return False

    def get_state(self) -> Any:
        """Gives what a checkpoint keeps of the hook, such as a counter."""

    def set_state(self, state: Any) -> None:
        """Receives what `get_state` gave, when the run resumes."""

    def close(self) -> None:
        """The Runner calls this when it ends, even after an error, a refusal or a dry run."""


class Hooks:
    """Calls a run's hooks, so that a resumed hook goes on as an undisturbed one would."""

    def __init__(self, hooks: Sequence[Hook]) -> None:
        counts = collections.Counter[str]()
        self._hooks = {}
        for hook in hooks:
            counts[name := type(hook).__name__] += 1
            self._hooks[f"{name}/{counts[name]}"] = hook
        self._rows_seen: int | None = None  # This is None until the hooks have started.
        self.ask_to_stop = False
        self._globals = OwnGlobals()  # A tracker that draws a name must not change an environment.

    def start(self, run: Run, rows: Sequence[Metrics], saved: State) -> None:
        self._rows_seen = len(rows)
        with self._globals:
            for key, hook in self._hooks.items():
                if kept := saved.get(key):
                    hook.set_state(unpack(kept["state"], pickles=True))
                hook.on_start(run._replace(bindings=dict(run.bindings)))
                if kept and kept["rows_seen"] == len(rows):
                    continue  # This state was saved after `should_stop` had let the run go on.
                if kept:  # An iteration's checkpoint is saved before the hooks hear of it.
                    hook.on_iteration(dict(rows[-1]))
                self._ask(hook, rows)

    def on_summary(self, steps: int, scalars: dict[str, float]) -> None:
        for hook in self._hooks.values():
            with self._globals:
                hook.on_summary(steps, dict(scalars))

    def on_iteration(self, rows: Sequence[Metrics]) -> None:
        self._rows_seen = len(rows)
        for hook in self._hooks.values():
            with self._globals:
                hook.on_iteration(dict(rows[-1]))
                self._ask(hook, rows)

    def get_state(self) -> State:
        return {
            key: {
                "state": pack(hook.get_state(), type(hook).__name__),
                "rows_seen": self._rows_seen,
            }
            for key, hook in self._hooks.items()
            if self._rows_seen is not None and _defines(type(hook), "get_state")
        }

    def _ask(self, hook: Hook, rows: Sequence[Metrics]) -> None:
        if _defines(type(hook), "should_stop") and hook.should_stop(list(map(dict, rows))):
            self.ask_to_stop = True


def _defines(cls: type, name: str) -> bool:
    return getattr(cls, name) is not getattr(Hook, name)


def _check_methods(cls: type) -> None:
    """Refuses a hook with a method that looks like one of ours, and that nothing would call."""
    methods = dict(inspect.getmembers(cls, inspect.isfunction))
    called = {name for each in methods.values() for name in inspect.unwrap(each).__code__.co_names}
    idle = [n for n in methods.keys() - called - set(_CALLS) if n.startswith(("on_", "should_"))]
    if idle or not any(_defines(cls, name) for name in _CALLS):
        what = f"{cls.__name__}.{min(idle)}" if idle else f"The hook {cls.__name__}"
        raise ConfigError(
            f"{what} would never be called. A hook's methods are {', '.join(_CALLS)}, get_state "
            "and set_state. Use those names."
        )
    if _defines(cls, "get_state") != _defines(cls, "set_state"):
        raise ConfigError(f"{cls.__name__} needs both get_state and set_state, or neither.")


@gin.configurable
class StopAtReturn(Hook):
    """This hook ends the run when an iteration's mean return reaches a target.
    It uses the evaluation's return, or the training return in an iteration without evaluation.
    """

    target_return: float = 0.0  # The run ends when the mean return is at least this.

    def should_stop(self, history: Sequence[Metrics]) -> bool:
        if not history:
            return False
        score = history[-1]["eval_return" if history[-1]["eval_episodes"] else "train_return"]
        return score is not None and score >= self.target_return
