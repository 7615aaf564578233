"""A hook that sends a run's configuration and metrics to MLflow."""

import time

import gin

import dopa_ext


@gin.configurable
class MLflowHook(dopa_ext.Hook):
    experiment: str = "dopa_ext"  # This MLflow experiment holds the run.
    tracking_uri: str | None = None  # None leaves it to MLflow, which reads MLFLOW_TRACKING_URI.

    client = None

    def on_start(self, run):
        # `evaluate` and `export` import this file too, perhaps on a machine without MLflow.
        import mlflow

        client = mlflow.MlflowClient(self.tracking_uri)
        found = client.get_experiment_by_name(self.experiment)
        experiment = found.experiment_id if found else client.create_experiment(self.experiment)
        # MLflow chooses its own ids, so a resumed run is found by a tag that holds ours.
        earlier = client.search_runs([experiment], f"tags.dopa_ext_id = '{run.id}'")
        tags, name = {"dopa_ext_id": run.id}, run.base_dir.name
        tracked = earlier[0] if earlier else client.create_run(experiment, None, tags, name)
        self.client, self.run_id = client, tracked.info.run_id
        client.update_run(self.run_id, status="RUNNING")

        # A parameter cannot change in MLflow, so a value that a resume has changed becomes a tag.
        values, first = {key: str(x) for key, x in run.bindings.items()}, tracked.data.params
        new = [mlflow.entities.Param(key, x) for key, x in values.items() if key not in first]
        changed = [
            mlflow.entities.RunTag(f"{key} from step {run.steps}", value)
            for key, value in values.items()
            if first.get(key, value) != value
        ]
        client.log_batch(self.run_id, params=new, tags=changed)

    def on_summary(self, steps, scalars):
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        points = [Metric(name, x, now, steps) for name, x in scalars.items() if x is not None]
        self.client.log_batch(self.run_id, points)

    def on_iteration(self, metrics):
        self.on_summary(metrics["steps"], metrics)

    def close(self):
        if self.client:  # A dry run closes its hooks without starting them.
            self.client.set_terminated(self.run_id)
