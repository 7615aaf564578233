"""The example hooks, against the real MLflow and wandb. Neither is a dependency of the tests."""

import importlib.util
import json
import subprocess
import sys

import pytest

from tests.loopback import without_a_network
from tests.support import environment, metrics


@pytest.mark.slow
@pytest.mark.parametrize("tracker", ["mlflow", "wandb"])
def test_one_tracked_run_goes_on_across_a_resume(tracker, tmp_path):
    if importlib.util.find_spec(tracker) is None:
        pytest.skip(f"{tracker} is not installed")
    script = [sys.executable, "-m", "tests.trackers.offline_run", tracker, tmp_path]
    subprocess.run([*without_a_network(), *script], env=environment(), check=True)
    tracked = json.loads((tmp_path / "tracked.json").read_text())
    assert (len(tracked["ids"]), tracked["gamma"], tracked["iterations"]) == (1, 0.5, 2)
    # Every episode of the task returns 5.
    assert tracked["points"]["ByStep/TrainReturn"] == [[steps, 5] for steps in (20, 40, 60, 80)]
    assert tracked["points"]["train_return"] == [[40, 5], [80, 5]]
    assert tracked["points"]["loss"] == [[80, metrics(tmp_path / "run")[1]["loss"]]]
