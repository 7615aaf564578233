"""How many episodes an evaluation plays, when and how, and what it reports of their infos."""

import gin
import numpy as np
import pytest

import dopa_ext
from dopa_ext import RunError
from dopa_ext.envs.factories import create_gym_environment
from dopa_ext.policies.evaluation import evaluate
from dopa_ext.runs.history import History
from tests.support import (
    build,
    metrics,
    refusal,
    tiny,
    train,
    train_until_stopped,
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


def test_evaluation_comes_at_its_period_and_at_the_end_and_picks_the_best(tmp_path):
    own = ["num_iterations = 5", "training_steps = 9", "evaluation_episodes = 2"]
    own = [f"Runner.{binding}" for binding in [*own, "evaluation_period = 3"]]
    train(tmp_path, *tiny("dqn", "Constant"), *own)
    assert [row["eval_episodes"] for row in metrics(tmp_path)] == [0, 0, 2, 0, 2]
    history = History()
    for row in metrics(tmp_path)[:4]:
        history._append(row, [np.zeros((0, 2))] * 2)
    assert not history.newest_is_best(evaluates=True)
    assert history.newest_is_best(evaluates=False)
