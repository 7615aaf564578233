import csv
import shutil
import subprocess
import sys
from unittest import mock

import gin
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from dopa_ext import ConfigError, read_metrics
from dopa_ext.analysis.report_files import write_report
from dopa_ext.analysis.runs import read_runs
from dopa_ext.analysis.statistics import curve, interquartile_mean, stratified_interval
from tests.support import environment, fake_run, run_here, tiny, train
from tests.tasks import Constant


def scores(folder, save_figure=lambda *_, **__: None):
    with mock.patch.object(Figure, "savefig", save_figure):  # Rendering takes most of the time.
        write_report([folder], folder / "report")
    with (folder / "report/scores.csv").open(encoding="utf-8") as file:
        return {(row["group"], row["environment"]): row for row in csv.DictReader(file)}


def test_runs_are_grouped_by_what_differs_and_unfinished_ones_are_counted_apart(tmp_path):
    for i, returns in enumerate([[0, 1], [0, 2], [3, 6], [99], []]):
        fake_run(tmp_path / f"a{i}", returns, "Adam.learning_rate = 0.1", "Adam.beta1 = 0.9")
    fake_run(tmp_path / "b", [7], "Adam.learning_rate = 0.2", "Adam.beta1 = 0.9")
    first, second = scores(tmp_path).values()
    interval = stats.t.interval(0.95, 2, 3, stats.sem([1, 2, 6]))
    assert (first["group"], first["seeds"], first["unfinished"]) == ("learning_rate=0.1", "3", "1")
    assert [float(first[key]) for key in ("score", "low", "high")] == pytest.approx([3, *interval])
    assert [second[key] for key in ("score", "low", "unfinished", "steps")] == [
        "7.0",
        "",
        "1",
        "100",
    ]
    assert "a4 is left out" in (tmp_path / "report/index.html").read_text()


def test_unfinished_runs_get_a_note(tmp_path, caplog):
    for name, returns in {"a": [0, 1], "b": [5], "c": [6]}.items():
        fake_run(tmp_path / name, returns)
    scores(tmp_path)
    assert "is at step 200, and leaves out 2 unfinished runs" in caplog.text


@pytest.mark.parametrize("text", ["None", "1", "-0.5", "True", "[1]", "@MLP"])
def test_text_is_another_setting_than_the_value_that_it_spells(text, tmp_path):
    fake_run(tmp_path / "a", [1, 1], f"A.x = {text}")
    fake_run(tmp_path / "b", [2, 2], f"A.x = {text!r}")
    found = {group: row["score"] for (group, _), row in scores(tmp_path).items()}
    assert found == {f"x={text}": "1.0", f"x={text!r}": "2.0"}


@gin.configurable
def create_maze_environment(game_name="easy"):
    return Constant(length=1, reward={"easy": 5650, "hard": 9.5}[game_name])


def test_two_games_of_one_class_are_two_tasks(tmp_path, without_xla):
    for game in ("easy", "hard"):
        own = [f"create_maze_environment.game_name = '{game}'", "Runner.training_steps = 2"]
        train(tmp_path / game, *tiny(task="create_maze_environment"), *own)
    found = {task: (row["score"], row["seeds"]) for (_, task), row in scores(tmp_path).items()}
    assert found == {"Constant (easy)": ("5650.0", "1"), "Constant (hard)": ("9.5", "1")}


def test_two_names_of_one_atari_game_are_one_task(tmp_path):
    for game in ("Pong", "ALE_Pong"):
        binding = f"create_atari_environment.game_name = '{game}'"
        fake_run(tmp_path / game, [0, 1], binding, name="ALE/Pong-v5")
    assert [(task, row["seeds"]) for (_, task), row in scores(tmp_path).items()] == [
        ("ALE/Pong-v5", "2")
    ]


def test_a_group_that_lacks_a_metric_is_named(tmp_path, caplog):
    fake_run(tmp_path / "a", [1, 2], "A.x = 1")
    fake_run(tmp_path / "b", [None, None], "A.x = 2")
    write_report([tmp_path], tmp_path, ["return", "eval_return"], "svg", "steps")
    assert "x=2 has no eval_return in any run on CartPole-v1" in caplog.text
    assert "x=2 (1 seed), which has no eval_return" in (tmp_path / "curves.svg").read_text()


def test_a_seed_that_never_succeeds_counts_in_the_success_rate(tmp_path):
    for name in "ab":
        fake_run(tmp_path / name, [1, 2])
    path = tmp_path / "a/metrics.jsonl"
    path.write_text(path.read_text().replace("2}", '2, "train_is_success": 1}'))
    runs = read_runs([tmp_path])[0]
    assert curve([run.trace("train_is_success") for run in runs]).mean.tolist() == [0, 0.5]


def test_the_command_ends_with_its_scores(tmp_path):
    for name, value in {"a": 1, "b": 3}.items():
        fake_run(tmp_path / name, [0, value])
    # The interval is 2 plus and minus 12.706, which is Student's t for one degree of freedom.
    assert run_here("report", ".", "--against=steps", cwd=tmp_path).stdout.splitlines() == [
        "report/index.html",
        "group     environment  score  95% interval     seeds  unfinished  steps  of",
        "all runs  CartPole-v1  2      -10.71 to 14.71  2      0           200    eval return",
    ]


def test_a_copied_run_counts_once(tmp_path, caplog):
    fake_run(tmp_path / "run", [1, 2])
    for name in ("run.bak", "run copy", "old/run"):
        shutil.copytree(tmp_path / "run", tmp_path / name)
    early = tmp_path / "old/run/metrics.jsonl"
    early.write_text(early.read_text().splitlines()[0])
    (row,) = scores(tmp_path).values()
    assert [row[key] for key in ("score", "low", "seeds", "unfinished")] == ["2.0", "", "1", "0"]
    assert caplog.text.count("is left out, since it has the settings and seed of run.") == 3


def test_one_seed_counts_again_only_where_it_trained_differently(tmp_path):
    fake_run(tmp_path / "a", [1, 2], "Runner.seed = 0")
    fake_run(tmp_path / "again", [1, 4], "Runner.seed = 0")  # Its environment does not repeat.
    fake_run(tmp_path / "measured longer", [5, 9], "Runner.seed = 0", "Runner.evaluation_steps = 9")
    (row,) = scores(tmp_path).values()
    assert (row["score"], row["seeds"]) == ("3.0", "2")


def test_runs_of_unequal_length_are_one_group_compared_at_equal_steps(tmp_path, caplog):
    for name, returns in {"a": [0, 1], "b": [0, 2], "c": [0, 6, 50, 100]}.items():
        lengths = [f"schedule_steps = {100 * len(returns)}", f"evaluation_steps = {ord(name)}"]
        bindings = [f"Runner.{each}" for each in ("training_steps = 100", *lengths)]
        fake_run(tmp_path / name, returns, *bindings, planned=len(returns))
    (row,) = scores(tmp_path).values()
    assert [row[key] for key in ("score", "seeds", "steps")] == ["3.0", "3", "200"]
    assert "at step 200, where a ends. c goes on to 400" in caplog.text
    assert "pace of their schedules" in caplog.text


def test_groups_of_unequal_length_get_a_note_and_a_bound_schedule_is_a_setting(tmp_path, caplog):
    fake_run(tmp_path / "a", [1, 2], "Runner.schedule_steps = 7")
    fake_run(tmp_path / "b", [1, 2, 3], "Runner.schedule_steps = 8")
    assert [row["steps"] for row in scores(tmp_path).values()] == ["200", "300"]
    assert "at different steps, from 200 to 300" in caplog.text


def test_a_run_that_stopped_at_its_target_cuts_no_other_short(tmp_path, caplog):
    for name, returns in {"a": [480], "b": [10, 20, 500], "c": [10, 20, 30, 40]}.items():
        fake_run(tmp_path / name, returns, "StopAtReturn.target_return = 475", planned=4)
    (row,) = scores(tmp_path).values()
    assert (row["score"], row["steps"], caplog.text) == ("340.0", "400", "")


def test_a_run_without_a_return_by_the_common_step_is_named(tmp_path, caplog):
    fake_run(tmp_path / "a", [1, 2])
    fake_run(tmp_path / "b", [None, None, 9], planned=3)
    assert [row["seeds"] for row in scores(tmp_path).values()] == ["1"]
    assert "b is left out, since it has no return by then" in caplog.text


def test_an_aggregate_says_which_game_cuts_it_short(tmp_path, caplog):
    fake_run(tmp_path / "pong", [0, 1], name="ALE/Pong-v5")
    fake_run(tmp_path / "breakout", [0, 1, 2], name="ALE/Breakout-v5", planned=3)
    scores(tmp_path)
    assert "2 Atari games is at step 200, where pong ends. breakout goes on to 300" in caplog.text


def test_training_and_evaluation_returns_are_never_averaged_together(tmp_path):
    fake_run(tmp_path / "a", [8, 8])
    fake_run(tmp_path / "b", [None, None], "Runner.evaluation_steps = 0")
    (row,) = scores(tmp_path).values()
    assert [row[key] for key in ("score", "seeds", "measure")] == ["0.0", "2", "train_return"]


def test_groups_with_unlike_returns_get_a_note(tmp_path, caplog):
    fake_run(tmp_path / "a", [8, 8], "Adam.beta1 = 0.5")
    fake_run(tmp_path / "b", [None, None])
    scores(tmp_path)
    assert "they do not compare" in caplog.text


def test_a_nested_run_is_read_and_one_without_its_config_is_named(tmp_path, caplog):
    for name, value in {"a": 1, "a/b": 3, "a/b/c": 50}.items():
        fake_run(tmp_path / name, [0, value])
    (tmp_path / "a/b/c/operative_config.gin").unlink()
    assert scores(tmp_path)["all runs", "CartPole-v1"]["score"] == "2.0"
    assert "a/b/c is left out" in caplog.text


def test_a_curve_counts_the_seeds_at_each_step(tmp_path):
    fake_run(tmp_path / "a", [1, None, 5])
    fake_run(tmp_path / "b", [3, 7])
    found = curve([run.returns for run in read_runs([tmp_path])[0]])
    assert [found.mean.tolist(), found.seeds.tolist()] == [[2, 5, 5], [2, 2, 1]]
    assert found.seconds.tolist() == [3, 6, 9]


def test_human_normalised_iqm_over_games(tmp_path):
    # Pong runs from -20.7 to 14.6, Breakout from 1.7 to 30.5: these are 0, 1, 0.5 and 10.
    for game, returns in {"Pong": [-20.7, 14.6], "Breakout": [16.1, 289.7]}.items():
        for seed, value in enumerate(returns):
            binding = f"create_atari_environment.game_name = '{game}'"
            fake_run(tmp_path / f"{game}{seed}", [0, value], binding, name=f"ALE/{game}-v5")
    row = scores(tmp_path)["all runs", "2 Atari games"]
    assert [float(row[key]) for key in ("score", "low", "high")] == pytest.approx([0.75, 0.25, 5.5])


def test_outside_atari_the_iqm_runs_from_each_tasks_worst_run_to_its_best(tmp_path):
    # Normalised, the first group has 0, 0.1 and 0.25, 0.5, and the second 0.6, 1 and 0, 1.
    returns = {0.1: {"A": [10, 11], "B": [-3, -2]}, 0.2: {"A": [16, 20], "B": [-4, 0]}}
    for rate, by_task in returns.items():
        for task, values in by_task.items():
            for seed, value in enumerate(values):
                binding = f"Adam.learning_rate = {rate}"
                fake_run(tmp_path / f"{rate}/{task}{seed}", [0, value], binding, name=task)
    rows = scores(tmp_path)
    first, second = (rows[f"learning_rate={rate}", "2 tasks"] for rate in returns)
    figures = [float(first[key]) for key in ("score", "low", "high")]
    assert [*figures, float(second["score"])] == pytest.approx([0.175, 0.125, 0.3, 0.8])
    assert first["measure"] == "range_normalised_iqm"
    assert set(scores(tmp_path / "0.1")) == {("all runs", "A"), ("all runs", "B")}


@pytest.mark.parametrize("count", [1, 3, 4, 7, 30])
def test_the_iqm_is_the_trimmed_mean(count):
    values = np.random.default_rng(0).normal(size=count)
    assert interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25))


def test_resampling_never_mixes_games():
    assert stratified_interval(np.array([[1.0, 1], [5, 5]])).tolist() == [3, 3]


def test_users_names_stay_text(tmp_path):
    names = ["=1+1", "<script>alert(1)</script> $\\frac$ 設"]
    for i, name in enumerate(names):
        fake_run(tmp_path / f"<b>{i}", [1], f"create_agent.agent_name = {name!r}", name="@<i>$x^$")
    fake_run(tmp_path / "<b>", [])
    rows = scores(tmp_path, Figure.savefig)
    assert set(rows) == {("'=1+1", "'@<i>$x^$"), (names[1], "'@<i>$x^$")}
    page = (tmp_path / "report/index.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(tag in page for tag in ("<script", "<b>", "<i>"))


def test_damaged_runs_do_not_stop_the_report(tmp_path, caplog):
    for name in "ab":
        fake_run(tmp_path / name, [1, 2])
    with (tmp_path / "a/metrics.jsonl").open("a") as file:
        file.write('{"steps": 30')
    (tmp_path / "b/run.json").write_text("")
    assert scores(tmp_path)["all runs", "CartPole-v1"]["seeds"] == "1"
    assert "b is left out" in caplog.text
    with pytest.raises(ConfigError, match="holds no run"):
        write_report([tmp_path / "report"], tmp_path)


def test_the_command_reads_real_runs_without_tensorflow(tmp_path, without_xla):
    for agent in ("dqn", "a2c"):
        train(tmp_path / "runs" / agent, *tiny(agent, "Constant"), "MLP.hidden_sizes = []")
    script = "import runpy, sys; sys.modules['tensorflow'] = None; "
    script += "runpy.run_module('dopa_ext.report', run_name='__main__')"
    line = [sys.executable, "-c", script, "runs", "--out", "page"]
    subprocess.run(line, cwd=tmp_path, env=environment(), check=True)
    rows = (tmp_path / "page/scores.csv").read_text().splitlines()[1:]
    assert rows == [f"{agent},Constant,5.0,,,1,0,200,train_return" for agent in ("a2c", "dqn")]
    assert (tmp_path / "page/curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_sweeps_rows_say_which_run_they_are_of(tmp_path):
    fake_run(tmp_path / "a", [1, 2], "DQNAgent.gamma = 0.5", "Adam.beta1 = 0.9")
    fake_run(tmp_path / "b", [3], "PPOAgent.gamma = 0.9", "Adam.beta1 = 0.9", "A.network = @MLP")
    rows = read_metrics(tmp_path)
    found = [
        [row[key] for key in ("run", "Agent.gamma", "A.network", "eval_return")] for row in rows
    ]
    assert found == [["a", 0.5, None, 1], ["a", 0.5, None, 2], ["b", 0.9, "@MLP", 3]]
    assert (rows[0]["environment"], "Adam.beta1" in rows[0]) == ("CartPole-v1", False)
