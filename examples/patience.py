"""A training hook: ends a run whose evaluation has not improved for some iterations."""

import gin

import dopa_ext


@gin.configurable
class Patience(dopa_ext.Hook):
    iterations: int = 3  # The run ends after this many iterations without a new best.

    def on_iteration(self, metrics):
        print(f"step {metrics['steps']}: {metrics['eval_return']}")

    def should_stop(self, history):
        returns = [row["eval_return"] for row in history if row["eval_return"] is not None]
        return bool(returns) and len(returns) - 1 - returns.index(max(returns)) >= self.iterations
