"""Ways to watch a run, and to end it early."""

from collections.abc import Sequence

import gin

from dopa_ext.core.hyperparameters import Hyperparameters
from dopa_ext.runs.history import Metrics


class Hook(Hyperparameters):
    """Bind with `Runner.hooks = [@MyHook]`. Hooks may change between two starts of a run."""

    def on_iteration(self, metrics: Metrics) -> None:
        """Gets each new line of metrics.jsonl, after its checkpoint is safe."""

    def should_stop(self, history: Sequence[Metrics]) -> bool:
        """Asked before each iteration, with all lines so far."""
        return False

    def close(self) -> None:
        """Runs when training ends, however it does."""


@gin.configurable
class StopAtReturn(Hook):
    """Ends the run at this evaluation return or, in an iteration without one, training return."""

    target_return: float = 0.0  # The return at which the run ends.

    def should_stop(self, history: Sequence[Metrics]) -> bool:
        if not history:
            return False
        score = history[-1]["eval_return" if history[-1]["eval_episodes"] else "train_return"]
        return score is not None and score >= self.target_return
