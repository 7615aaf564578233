import json
import math
import signal
import subprocess
import time
from unittest import mock

import pytest

from dopa_ext import ConfigError, RunError
from dopa_ext.core.errors import Interrupted
from dopa_ext.sweeps import tuning
from dopa_ext.sweeps.plan import make_plan
from dopa_ext.sweeps.search_space import read_dimension
from dopa_ext.sweeps.study import Study
from tests.support import ROOT, command, environment, run, run_here, snapshot, tiny


class Pretend:
    """A backend whose runs write one iteration at each poll.

    The return is `score(x)`, plus the seed. A run fails where that score is negative.
    """

    def __init__(self, jobs=1, kill_at=None, score=float):
        self.jobs, self.polls, self.kill_at, self.iterations = jobs, 0, kill_at, 0
        self.score = score

    def start(self, planned):
        backend, x = self, self.score(float(planned.bindings[-1].partition("=")[2]))
        path = planned.folder / "metrics.jsonl"
        planned.folder.mkdir(parents=True, exist_ok=True)
        planned.folder.joinpath("operative_config.gin").write_text("Runner.num_iterations = 6")

        class Job:
            stopped = False

            def poll(self, seconds):
                backend.polls += 1
                if backend.polls == backend.kill_at:
                    raise Interrupted(signal.SIGKILL)
                done = path.read_text().count("\n") if path.exists() else 0
                if done == 6:
                    planned.mark_finished()
                if self.stopped or done == 6 or x < 0:
                    return 143 if self.stopped else int(x < 0)
                row = {"iteration": done, "eval_episodes": 1, "eval_return": x + planned.seed}
                with path.open("a") as file:
                    print(json.dumps(row), file=file)
                backend.iterations += 1
                return None

            def terminate(self):
                self.stopped = True

        return Job()


@pytest.fixture
def searching(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setattr("dopa_ext.sweeps.run.Run.claim", lambda self: None)

    def search(folder, backend, space="A.x = uniform(0, 1)", count=12):
        folder.mkdir(exist_ok=True)
        study = Study(folder, [read_dimension(space)])
        study.load({})

        def runs_of(trial):
            binding = f"A.x = {trial.values['A.x']}"
            return make_plan(folder / str(trial.number), [], [binding], [], "0,2", False)

        tuning.search(study, count, runs_of, backend)
        return study

    return search


def test_trials_are_scored_over_their_seeds_and_pruned_below_the_median(searching, tmp_path):
    backend = Pretend()
    study, complete = searching(tmp_path, backend), []
    for trial in study.trials:
        x = trial.values["A.x"]
        middle = (sorted(complete)[(len(complete) - 1) // 2 : len(complete) // 2 + 1]) or [0]
        poor = len(complete) >= 3 and x < sum(middle) / len(middle)
        assert (trial.state, trial.score) == (
            ("pruned", x) if poor else ("complete", pytest.approx(x + 1))
        )
        complete += [] if poor else [x]
    assert 3 < len(complete) < 12
    assert backend.iterations == 12 * len(complete) + 2 * (12 - len(complete))
    assert study.best().values["A.x"] == max(complete)


@pytest.mark.parametrize("kill_at", [1, 7, 8, 44, 60])
def test_a_killed_search_goes_on_as_an_unbroken_one(kill_at, searching, tmp_path):
    whole, first, second = Pretend(), Pretend(kill_at=kill_at), Pretend()
    with pytest.raises(Interrupted):
        searching(tmp_path / "pieces", first)
    assert searching(tmp_path / "pieces", second).best()
    searching(tmp_path / "whole", whole)
    files = [(tmp_path / name / "trials.json").read_text() for name in ("whole", "pieces")]
    assert files[0] == files[1]
    assert first.iterations + second.iterations == whole.iterations


def test_a_trial_whose_process_is_killed_goes_on_later(searching, tmp_path):
    backend = Pretend()
    with mock.patch.object(backend, "start") as start, pytest.raises(RunError, match="A signal"):
        start.return_value.poll.return_value = -signal.SIGKILL
        searching(tmp_path, backend, count=1)
    assert [trial.state for trial in searching(tmp_path, backend, count=1).trials] == ["complete"]


def test_no_setting_runs_twice_and_a_failed_one_stops_no_other(searching, tmp_path):
    study = searching(tmp_path / "a", Pretend(jobs=2), "A.x = [-1, 1, 2]")
    states = sorted((trial.values["A.x"], trial.state) for trial in study.trials)
    assert states == [("-1", "failed"), ("1", "complete"), ("2", "complete")]
    with pytest.raises(ConfigError, match="began with another --search"):
        searching(tmp_path / "a", Pretend(), "A.x = [1, 2]")
    with pytest.raises(RunError, match="No trial is complete"):
        searching(tmp_path / "b", Pretend(), "A.x = [-1]")


def test_a_search_learns_to_avoid_the_settings_that_fail(searching, tmp_path):
    backend = Pretend(score=lambda x: -1 if x > 0.1 else 5 - abs(math.log10(x) + 3))
    study = searching(tmp_path, backend, "A.x = log_uniform(1e-5, 1)", count=40)
    # A fifth of the range fails, so blind draws would lose 8 trials.
    assert 0 < sum(trial.state == "failed" for trial in study.trials) < 8
    assert study.best().values["A.x"] == pytest.approx(1e-3, rel=0.5)


def test_a_full_disk_stops_the_search_and_an_error_counts_against_its_trial(tmp_path):
    flags = ["--base_dir=a", "--trials=2", "--search=Mishap.what = ['error', 'fill_the_disk']"]
    bindings = ["import tests.sweeps.mishaps", *tiny(task="Mishap"), "Runner.training_steps = 40"]

    def states():
        trials = json.loads((tmp_path / "a/trials.json").read_text())["trials"]
        return {trial["values"]["Mishap.what"].strip("'"): trial["state"] for trial in trials}

    (tmp_path / "full").touch()
    result = run_here("tune", *flags, bindings=bindings, cwd=tmp_path)
    assert (result.returncode, states()["fill_the_disk"]) == (1, "running"), result.stderr
    assert "The same command goes on with it" in result.stderr
    (tmp_path / "full").unlink()
    assert run_here("tune", *flags, bindings=bindings, cwd=tmp_path).returncode == 0
    assert states() == {"fill_the_disk": "complete", "error": "failed"}


EDITS_ITSELF = """
import gin, pathlib, tests.tasks

@gin.configurable
class Edited(tests.tasks.Constant):
    def close(self):
        if pathlib.Path("a/trial=0").exists():
            path = pathlib.Path(__file__)
            path.write_text(path.read_text().replace("VERSION = " + "1", "VERSION = " + "22"))

VERSION = 1
"""


def test_a_search_never_compares_two_versions_of_the_users_code(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited.py").write_text(EDITS_ITSELF)
    flags = ["--base_dir=a", "--trials=2", "--search=Agent.gamma = [0.1, 0.2]"]
    bindings = ["import edited", *tiny(task="Edited"), "Runner.training_steps = 8"]
    for status, words in [(1, "edited.py has changed during"), (2, "another version of edited.py")]:
        result = run_here("tune", *flags, bindings=[*bindings, "Runner.xla = False"], cwd=tmp_path)
        assert (result.returncode, words in result.stderr) == (status, True), result.stderr
    assert not (tmp_path / "a/trial=1").exists()


def test_an_edited_best_file_is_kept(tmp_path, without_processes):
    def search():
        flags = ["--base_dir", tmp_path, "--trials=1", "--search=Agent.gamma = [0.25]"]
        return run_here("tune", *flags, bindings=[*tiny(), "Runner.training_steps = 8"]).stdout

    assert "best.gin" in search()
    ours = (tmp_path / "best.gin").read_text()
    assert "best.gin" in search()
    (tmp_path / "best.gin").write_text(edited := ours.replace("0.25", "0.3"))
    assert "best-2.gin" in search()
    assert [(tmp_path / n).read_text() for n in ("best.gin", "best-2.gin")] == [edited, ours]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A.x = 3", "no search space"),
        ("A.x = normal(0, 1)", "no search space"),
        ("A.x = []", "no search space"),
        ("A.x = uniform(1)", "two numbers"),
        ("A.x = uniform(2, 1)", "below the high"),
        ("A.x = uniform(0, 1e999)", "finite"),
        ("A.x = log_uniform(0, 1)", "above 0"),
        ("A.x = int_uniform(0.5, 3)", "whole numbers"),
    ],
)
def test_a_wrong_space_is_refused(text, words):
    with pytest.raises(ConfigError, match=words):
        read_dimension(text)


@pytest.mark.slow
def test_the_command_survives_a_kill_and_its_best_file_repeats_the_best_trial(tmp_path):
    folder = tmp_path / "search"
    flags = ["--base_dir", folder, "--trials=3", "--jobs=2", "--search=MLP.hidden_sizes=[[4],[8]]"]
    for wrong in [
        "Agent.gamma = uniform(0.5, 2)",
        "DQNAgent.update_period = uniform(1, 9)",
        "Runner.seed = [1]",
    ]:
        result = run("tune", *flags, "--search", wrong, bindings=tiny())
        assert (result.returncode, result.stderr.count("error:"), folder.exists()) == (2, 1, False)
    flags += ["--search", "Adam.learning_rate = log_uniform(1e-4, 1e-2)"]
    line = command("tune", *flags, bindings=tiny())
    with subprocess.Popen(line, cwd=ROOT, env=environment()) as process:
        while not list(folder.glob("trial=1/*/run.json")) and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    begun = [
        trial["values"] for trial in json.loads((folder / "trials.json").read_text())["trials"]
    ]
    result = run("tune", *flags, bindings=tiny())
    trials = json.loads((folder / "trials.json").read_text())["trials"]
    assert [trial["values"] for trial in trials[: len(begun)]] == begun
    assert [trial["state"] for trial in trials] == ["complete"] * 3
    assert "biased" in result.stderr
    assert result.stdout.endswith("best.gin --seeds 1,2,3,4,5\n")
    again = ["--gin_files", folder / "best.gin", "--base_dir", tmp_path / "again"]
    run("train", *again, bindings=["Runner.seed = 0", "Runner.num_threads = 1"])
    score = json.loads((tmp_path / "again/metrics.jsonl").read_text())["train_return"]
    assert score == max(trial["score"] for trial in trials)
    before = snapshot(folder)
    result = run("tune", *flags, bindings=[*tiny(), "Agent.gamma = 0.1"])
    assert (result.returncode, snapshot(folder)) == (2, before)
