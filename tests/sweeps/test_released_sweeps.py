"""A released version wrote these folders, and Ctrl-C stopped it in each one's second run.

Never regenerate them: add one for a new format.
"""

import csv
import json
import shutil

import pytest

from tests.support import ROOT, metrics, run_here, snapshot

SWEEP = ["sweep", "--base_dir=sweep", "--gin_files=tiny.gin", "--grid=Agent.gamma = [0.5, 0.9]"]
SEARCH = ["tune", "--base_dir=search", "--gin_files=tiny.gin"]
SEARCH += ["--search=Adam.learning_rate = log_uniform(1e-4, 1e-2)"]
SEARCH += ["--search=MLP.hidden_sizes = [[4], [2, 2]]"]
pytestmark = pytest.mark.usefixtures("without_processes")


@pytest.fixture
def home(tmp_path):
    return shutil.copytree(ROOT / "tests/released_sweeps", tmp_path / "copy")


def reported(folder):
    assert run_here("report", folder, "--against=steps", cwd=folder.parent).returncode == 0
    with (folder.parent / "report/scores.csv").open() as file:
        return {row["group"]: float(row["score"]) for row in csv.DictReader(file)}


def test_a_stored_sweep_goes_on_and_reports(home):
    done, stopped = sorted(home.glob("sweep/gamma=*"))
    (first,), last = metrics(stopped), metrics(done)
    result = run_here(*SWEEP, cwd=home)
    assert result.returncode == 0, result.stderr
    assert "Resuming at step" in result.stderr
    assert (metrics(done), metrics(stopped)[0], len(metrics(stopped))) == (last, first, 2)
    before = snapshot(home)
    assert "2 of 2 runs are finished already" in run_here(*SWEEP, cwd=home).stderr
    assert snapshot(home) == before
    assert reported(home / "sweep") == {
        "gamma=0.5": last[-1]["train_return"],
        "gamma=0.9": metrics(stopped)[-1]["train_return"],
    }


def test_a_stored_search_goes_on_and_reports(home):
    path = home / "search/trials.json"
    done, stopped = json.loads(path.read_text())["trials"]
    before = snapshot(home / "search/trial=0")
    result = run_here(*SEARCH, "--trials=3", cwd=home)
    assert result.returncode == 0, result.stderr
    assert "Resuming at step" in result.stderr
    trials = json.loads(path.read_text())["trials"]
    assert (stopped["state"], [trial["state"] for trial in trials]) == ("running", ["complete"] * 3)
    assert (trials[0], trials[1]["values"]) == (done, stopped["values"])
    assert snapshot(home / "search/trial=0") == before
    rate = max(trials, key=lambda trial: trial["score"])["values"]["Adam.learning_rate"]
    assert f"Adam.learning_rate = {rate}\n" in (home / "search/best.gin").read_text()
    assert sorted(reported(home / "search").values()) == sorted(t["score"] for t in trials)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--gin_bindings=Runner.num_iterations = 3", "began with another configuration"),
        ("--seeds=1", "began with another --seeds"),
    ],
)
def test_a_stored_search_is_not_mixed_with_other_trials(flag, words, home):
    before = snapshot(home)
    result = run_here(*SEARCH, flag, cwd=home)
    assert (result.returncode, words in result.stderr, snapshot(home)) == (2, True, before)


def test_a_search_without_its_trials_folders_is_refused(home):
    for folder in home.glob("search/trial=*"):
        shutil.rmtree(folder)
    assert "has lost its trials' folders" in run_here(*SEARCH, cwd=home).stderr
