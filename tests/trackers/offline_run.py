"""Trains with a tracker's example hook, stops, resumes, and saves what the tracker then holds.

Trackers send telemetry, so this refuses to run anywhere but in a network namespace that has
loopback alone: `unshare -n python -m tests.trackers.offline_run mlflow FOLDER`.
"""

import json
import os
import struct
import sys
from pathlib import Path

from tests.loopback import require_loopback_alone

STORE = "sqlite:///mlflow.db"


def read_mlflow():
    import mlflow

    client = mlflow.MlflowClient(STORE)
    runs = client.search_runs([client.get_experiment_by_name("dopa_ext").experiment_id])
    data = runs[0].data
    histories = {
        name: client.get_metric_history(runs[0].info.run_id, name) for name in data.metrics
    }
    return {
        "ids": [run.info.run_id for run in runs],
        "gamma": float(data.params["DQNAgent.gamma"]),
        "iterations": int(data.tags["Runner.num_iterations from step 30"]),
        "points": {name: sorted((m.step, m.value) for m in h) for name, h in histories.items()},
    }


def read_wandb():
    from wandb.proto.wandb_internal_pb2 import Record

    ids, config, points = set(), {}, {}
    paths = sorted(Path("run/wandb").glob("offline-run-*/*.wandb"))
    for record in (Record.FromString(data) for path in paths for data in records(path)):
        ids |= {record.run.run_id} - {""}
        config |= values(record.config.update)
        row = values(record.history.item)
        for name, value in row.items():
            points.setdefault(name, []).append((row["steps"], value))
    gamma, iterations = config["DQNAgent.gamma"], config["Runner.num_iterations"]
    return {"ids": list(ids), "gamma": gamma, "iterations": iterations, "points": points}


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def records(path):
    """Reads LevelDB's log format, after W&B's header. No record's header crosses a block's end."""
    data, place, record = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        _, length, kind = struct.unpack_from("<IHB", data, place)
        record, place = record + data[place + 7 : place + 7 + length], place + 7 + length
        if kind in (1, 4):  # It is a whole record, or the last part of one.
            yield record
            record = b""
        place += -place % 2**15 if -place % 2**15 < 7 else 0


def main(tracker, folder):
    require_loopback_alone()
    os.chdir(folder)
    os.environ.update(HOME=folder, WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
    os.environ.update(MLFLOW_TRACKING_URI=STORE, MLFLOW_DISABLE_TELEMETRY="true")
    from tests.support import ROOT, build, tiny, train, train_until_stopped

    files = [ROOT / f"examples/trackers/{tracker}_hook.gin"]
    bindings = [*tiny(task="Constant"), "Runner.training_steps = 40", "Runner.summary_period = 20"]
    build(*bindings, files=files).dry_run()
    train_until_stopped("run", *bindings, calls=30, files=files)
    train("run", *bindings, "Runner.num_iterations = 2", files=files)
    Path("tracked.json").write_text(json.dumps(globals()[f"read_{tracker}"]()))


if __name__ == "__main__":
    main(*sys.argv[1:])
