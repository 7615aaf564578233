"""A hook that sends a run's configuration and metrics to Weights & Biases."""

import gin

import dopa_ext


@gin.configurable
class WandbHook(dopa_ext.Hook):
    project: str = "dopa_ext"  # This W&B project holds the run.

    tracked = None

    def on_start(self, run):
        # `evaluate` and `export` import this file too, perhaps on a machine without wandb.
        import wandb

        self.tracked = wandb.init(
            project=self.project,
            id=run.id,
            resume="allow",
            name=run.base_dir.name,
            dir=run.base_dir,
        )
        self.tracked.config.update(run.bindings, allow_val_change=True)
        # W&B's own step may only grow, and a killed run repeats the steps since its last save.
        self.tracked.define_metric("*", step_metric="steps")

    def on_summary(self, steps, scalars):
        self.tracked.log({**scalars, "steps": steps})

    def on_iteration(self, metrics):
        self.tracked.log({name: value for name, value in metrics.items() if value is not None})

    def close(self):
        if self.tracked:  # A dry run closes its hooks without starting them.
            self.tracked.finish()
