"""Evaluating as papers do, keeping policies, warm starts, and results in Python."""

import gin
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation

import dopa_ext
from dopa_ext import ConfigError, RunError
from dopa_ext.envs.factories import create_gym_environment
from dopa_ext.policies.evaluation import evaluate
from tests.analysis.test_report import fake_run
from tests.support import (
    assert_same_run,
    build,
    each_agent,
    metrics,
    quick,
    refusal,
    run_here,
    snapshot,
    tiny,
    train,
    train_until_stopped,
    weights,
)
from tests.tasks import Task

pytestmark = pytest.mark.usefixtures("without_xla")


@gin.configurable
class Growing(Task):
    """From each seed on, episodes last 1, 2, 3, ... steps. The even ones succeed."""

    def __init__(self, says_failure=True):
        self.says_failure = says_failure

    def reset(self, *, seed=None, options=None):
        self.length = 1 if seed is not None else self.length + 1
        return super().reset(seed=seed)

    def step(self, action):
        shown, _, ended, truncated, _ = super().step(action)
        success = self.length % 2 == 0
        info = {"is_success": success} if success or self.says_failure else {}
        info |= {"bonus": self.length} if success else {}
        return shown, 1.0, ended, truncated, {**info, "depth": np.int8(self.t), "name": "x"}


GROWING = [*tiny(task="Growing"), "Runner.training_steps = 10", "Runner.info_keys = ['depth']"]


@pytest.mark.parametrize("calls", [4, 17])
def test_exactly_n_episodes_with_their_last_infos(calls, tmp_path):
    bindings = [*GROWING, "Runner.evaluation_episodes = 5"]
    train_until_stopped(tmp_path, *bindings, calls=calls)
    (row,) = build(*bindings, base_dir=tmp_path).run_experiment()
    assert [row[f"eval_{key}"] for key in ("episodes", "return", "is_success", "depth")] == [
        5,
        3,
        0.4,
        3,
    ]
    assert [row[f"train_{key}"] for key in ("episodes", "is_success", "depth")] == [4, 0.5, 2.5]
    assert dopa_ext.read_metrics(tmp_path) == [row]
    result = evaluate(tmp_path, "latest", 3, 0)
    assert (result["mean_is_success"], result["mean_depth"]) == (1 / 3, 2)


def test_evaluation_steps_that_come_later_are_said_to_be_idle(caplog):
    build(*GROWING, "Runner.evaluation_episodes = 5")
    assert "idle" not in caplog.text
    build(*GROWING, "Runner.evaluation_episodes = 5", "Runner.evaluation_steps = 1")
    assert "evaluation_steps is idle" in caplog.text


def test_evaluation_steps_beat_a_files_episodes():
    runner = build("Runner.evaluation_steps = 0", files=["configs/ppo/minigrid.gin"])
    assert (runner.evaluation, runner.config.values["Runner.evaluation_episodes"]) == (None, None)


def test_an_episode_that_does_not_tell_of_a_success_has_failed(tmp_path):
    bindings = [*GROWING, "Growing.says_failure = False", "Runner.evaluation_episodes = 1"]
    train(tmp_path, *bindings)
    (row,) = metrics(tmp_path)
    assert (row["train_is_success"], row["eval_is_success"]) == (0.5, 0)


def test_the_mean_of_another_key_has_its_count_beside_it(tmp_path, caplog):
    train(tmp_path, *GROWING, "Runner.info_keys = ['bonus', 'deep']")
    (row,) = metrics(tmp_path)
    assert [row[f"train_{key}"] for key in ("episodes", "bonus", "bonus_episodes")] == [4, 3, 2]
    assert (row["train_deep"], row["train_deep_episodes"]) == (None, 0)
    assert "without info['deep']" in caplog.text


def test_infos_that_cannot_be_reported_are_refused(tmp_path):
    with pytest.raises(RunError, match=r"info\['name'\] is 'x'"):
        train(tmp_path / "b", *GROWING, "Runner.info_keys = ['name']")
    assert "train_return is a metric" in refusal(*GROWING, "Runner.info_keys = ['return']")


def test_minigrid_succeeds_at_its_goal_and_not_at_its_time_limit():
    env = create_gym_environment("minigrid:MiniGrid-Empty-5x5-v0", {"max_steps": 5})
    for actions, success in [([2, 2, 1, 2, 2], True), ([0] * 5, False)]:
        env.reset(seed=0)
        assert [env.step(action)[4]["is_success"] for action in actions] == [False] * 4 + [success]


def test_a_stochastic_policy_may_draw_in_evaluation(tmp_path):
    bindings = [*tiny("ppo"), "Runner.training_steps = 40", "Runner.evaluation_episodes = 20"]
    agent = build(*bindings, "PPOAgent.sample_in_evaluation = True").agent
    inputs = {"vector": np.zeros((3000, *agent.inputs["vector"].shape), np.float32)}
    actions = agent.choose(inputs, np.random.default_rng(0), False)["action"]
    assert np.bincount(actions) / 3000 == pytest.approx(1 / agent.actions.count, abs=0.03)
    train(tmp_path, *bindings)
    sampled = evaluate(tmp_path, "latest", 20, 0, ["PPOAgent.sample_in_evaluation = True"])
    assert sampled["returns"] != evaluate(tmp_path, "latest", 20, 0)["returns"]
    assert "no parameter 'sample_in_evaluation'" in refusal(
        *tiny(), "DQNAgent.sample_in_evaluation = 1"
    )


def test_kept_policies_are_those_of_their_iterations(tmp_path):
    bindings = [*tiny(), "Runner.training_steps = 40", "Runner.keep_every = 2"]
    train(tmp_path / "three", *bindings, "Runner.num_iterations = 3")
    train_until_stopped(tmp_path, *bindings, "Runner.num_iterations = 6", calls=100)
    train(tmp_path, *bindings, "Runner.num_iterations = 6")
    np.testing.assert_equal(dopa_ext.load_policy(tmp_path, 2).weights, weights(tmp_path / "three"))
    assert evaluate(tmp_path, 4, 1, 0)["steps"] == 200
    before = snapshot(tmp_path)
    for name, words in [("3", "those of 0, 2, 4"), ("-1", "is unclear"), ("first", "is unclear")]:
        result = run_here("evaluate", "--base_dir", tmp_path, f"--checkpoint={name}")
        assert (result.returncode, words in result.stderr) == (2, True)
    assert snapshot(tmp_path) == before
    (mine := tmp_path / "policies/iteration_8.npz").write_text("mine")
    with pytest.raises(ConfigError, match="cannot tell that it wrote it"):
        train(tmp_path, *bindings, "Runner.num_iterations = 9")
    with pytest.raises(RunError, match="damaged"):
        dopa_ext.load_policy(tmp_path, 8)
    assert mine.read_text() == "mine"


def values(network):
    return [weight.numpy() for weight in network.weights]


@each_agent(quick=("dqn", "td3"))
def test_a_warm_start_has_the_networks_and_nothing_else(name, tmp_path):
    bindings = [*quick(name), "Runner.training_steps = 24"]
    source = train(tmp_path / "source", *bindings).agent
    bindings += ["Runner.seed = 1", f"Runner.init_from = '{tmp_path / 'source'}'"]
    agent = build(*bindings).agent
    np.testing.assert_equal(values(agent.model), values(source.model))
    for copy, online in [
        ("critics", "critics"),
        ("target_critics", "critics"),
        ("target", "model"),
    ]:
        if hasattr(agent, copy):
            np.testing.assert_equal(values(getattr(agent, copy)), values(getattr(source, online)))
    assert (agent.steps, agent.updates, {int(each.count) for each in agent.learners}) == (0, 0, {0})
    assert len(getattr(agent, "replay", ())) == 0
    train(tmp_path / "whole", *bindings)
    train_until_stopped(tmp_path / "pieces", *bindings, calls=15)
    (tmp_path / "source").rename(tmp_path / "moved")
    train(tmp_path / "pieces", *bindings)
    assert_same_run(tmp_path / "whole", tmp_path / "pieces")


def test_a_warm_start_that_does_not_fit_is_refused(tmp_path):
    train(tmp_path, *tiny())
    start = [*tiny(), f"Runner.init_from = '{tmp_path}'"]
    assert "'dense_0/bias' was (16,) and is (8,)" in refusal(*start, "MLP.hidden_sizes = [8, 16]")
    assert "The saved policy observes" in refusal(*start, *tiny(task="create_gym_environment"))
    assert "Only one of the two" in refusal(*start, wrappers=[NormalizeObservation])
    assert "MLP.activation: 'relu' -> 'tanh'" in refusal(*start, "MLP.activation = 'tanh'")
    assert "holds no checkpoint" in refusal(*start, f"Runner.init_from = '{tmp_path}/absent'")


def test_a_sweeps_rows_say_which_run_they_are_of(tmp_path):
    fake_run(tmp_path / "a", [1, 2], "DQNAgent.gamma = 0.5", "Adam.beta1 = 0.9")
    fake_run(tmp_path / "b", [3], "PPOAgent.gamma = 0.9", "Adam.beta1 = 0.9", "A.network = @MLP")
    rows = dopa_ext.read_metrics(tmp_path)
    found = [
        [row[key] for key in ("run", "Agent.gamma", "A.network", "eval_return")] for row in rows
    ]
    assert found == [["a", 0.5, None, 1], ["a", 0.5, None, 2], ["b", 0.9, "@MLP", 3]]
    assert (rows[0]["environment"], "Adam.beta1" in rows[0]) == ("CartPole-v1", False)
