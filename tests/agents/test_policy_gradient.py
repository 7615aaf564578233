import math
from unittest import mock

import numpy as np
import pytest
from gymnasium import spaces

import dopa_ext
from dopa_ext.compute.backend import tf
from dopa_ext.replay.rollouts import RolloutBatch
from tests.support import build, fix_outputs, metrics, play, tiny, train
from tests.tasks import Spaces

pytestmark = pytest.mark.usefixtures("without_xla")

AGENTS = ["a2c", "ppo", "acktr"]


def first_rollout(runner, steps):
    with mock.patch.object(runner.agent, "split", return_value=[]) as split:
        transitions = play(runner, steps)
    return split.call_args.args[0], transitions


def test_a2cs_loss_by_hand():
    agent = build(*tiny("a2c"), "A2CAgent.entropy_coefficient = 0.1").agent
    fix_outputs(agent.model.policy, np.log([0.25, 0.75]))
    fix_outputs(agent.model.value, [1])
    numbers = (tf.constant([0], tf.int64), tf.constant([2.0]), tf.constant([4.0]))
    sample = RolloutBatch({"vector": tf.ones([1, 2])}, *numbers, {"policy": tf.zeros([1, 2])})
    assert agent.loss(sample).numpy() == pytest.approx([2 * math.log(4) + 0.5 * 9 - 0.1 * 0.562335])
    assert agent.measure_kl(sample).numpy() == pytest.approx(0.5 * math.log(2 * 2 / 3))


@pytest.mark.parametrize("recurrent", [False, True])
def test_each_step_bootstraps_from_its_true_next_observation(recurrent):
    task = ["Counter.truncates = True", "Agent.stack_size = 2", f"PPOAgent.recurrent = {recurrent}"]
    runner = build(*tiny("ppo", "Counter"), *task, "PPOAgent.rollout_steps = 5")
    rollout, _ = first_rollout(runner, 5)
    agent, values = runner.agent, []
    state = {name: part for name, part in agent.initial_state(1).items() if name == "memory"}
    for stack in ([0, 0], [0, 1], [1, 2], [2, 3]):
        _, value, state = agent.model({"vector": tf.constant([stack], tf.float32), **state})
        values.append(value.numpy()[0])
    expected = [values[t] for t in (1, 2, 3, 1, 2)]
    assert rollout["next_value"][:, 0] == pytest.approx(expected, abs=1e-6)
    assert play(runner, 1)[0].extras["value"] == pytest.approx(values[2], abs=1e-6)


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(("truncates", "value"), [(True, 2), (False, 1)])
@pytest.mark.slow
def test_only_termination_stops_bootstrapping(agent, truncates, value):
    task = ["Constant.length = 1", f"Constant.truncates = {truncates}", "Runner.num_envs = 10"]
    runner = build(*tiny(agent, "Constant"), *task, "PolicyGradientAgent.normalize_rewards = False")
    values = [step.extras["value"] for step in play(runner, 600)[-40:]]
    assert np.mean(values) == pytest.approx(value, abs=0.1)


@pytest.mark.parametrize("recurrent", [False, True])
def test_the_ratio_is_one_in_the_first_minibatch(recurrent):
    options = [f"recurrent = {recurrent}", "normalize_observations = True", "rollout_steps = 16"]
    task = ["Runner.num_envs = 4", "Matching.continuous = True", "PPOAgent.minibatch_size = 8"]
    runner = build(*tiny("ppo"), *(f"PPOAgent.{option}" for option in options), *task)
    play(runner, 4)  # So that the next rollout starts within episodes, with moved normalisers.
    with mock.patch.object(runner.agent.averages, "add") as report:
        play(runner, 4)
    divergences = [call.args[0]["kl"] for call in report.call_args_list if "kl" in call.args[0]]
    assert len(divergences) == 4 * 2
    assert divergences[0] < 1e-10 < 1e-7 < divergences[1]


def test_the_unclipped_action_is_stored_and_the_environment_gets_the_clipped_one():
    box = spaces.Box(np.float32([0, -10]), np.float32([1, 30]))
    wide = "A2CAgent.initial_std = 1"
    runner = build(*tiny("a2c", None), wide, create_environment_fn=lambda: Spaces(None, box))
    assert np.abs(first_rollout(runner, 40)[0]["action"]).max() > 1.5


def test_rewards_are_divided_by_the_deviation_of_the_discounted_return():
    task = ["Constant.length = 2", "Constant.reward = 8", "A2CAgent.normalize_rewards = True"]
    rollout, _ = first_rollout(build(*tiny("a2c", "Constant"), *task), 40)
    assert rollout["reward"] == pytest.approx(8 / np.std([8, 12]))


def test_normalisers_belong_to_the_saved_policy(tmp_path):
    settings = ["A2CAgent.normalize_observations = True", "Runner.evaluation_steps = 50"]
    train(tmp_path, *tiny("a2c", "Counter"), "Counter.length = 4", *settings)
    weights = dopa_ext.load_policy(tmp_path).weights
    statistics = [weights[f"observations/{name}"].item() for name in ("count", "mean", "variance")]
    assert statistics == pytest.approx([200, 1.5, 1.25])


def test_schedules_are_fixed_at_the_first_start(tmp_path):
    schedules = ["RMSProp.decay_steps = 'run'", "A2CAgent.entropy_decay_steps = 400"]
    bindings = [*tiny("a2c"), *schedules, "Runner.training_steps = 40"]
    train(tmp_path, *bindings, "Runner.num_iterations = 4")
    with pytest.raises(dopa_ext.ConfigError, match=r"0 by step 160.*Runner.schedule_steps = 200"):
        train(tmp_path, *bindings, "Runner.num_iterations = 5")
    longer = ["Runner.num_iterations = 5", "Runner.schedule_steps = 200"]
    train(tmp_path, *bindings, *longer, allow_changed_config=True)
    rows = metrics(tmp_path)
    assert [row["step_size"] / 0.005 for row in rows] == pytest.approx([1, 0.75, 0.5, 0.25, 0.2])
    bonus = rows[4]["policy_loss"] + 0.5 * rows[4]["value_loss"] - rows[4]["loss"]
    assert bonus / rows[4]["entropy"] == pytest.approx(0.005, rel=1e-3)


@pytest.mark.parametrize("unit", ["steps", "updates"])
def test_a_run_is_not_extended_at_a_rate_of_zero(unit, tmp_path, without_xla):
    length = {"steps": 40, "updates": 1}[unit]
    falling = [f"RMSProp.decay_steps = {length}", f"RMSProp.decay_unit = '{unit}'"]
    bindings = [*tiny("a2c"), *falling, "Runner.training_steps = 40"]
    train(tmp_path, *bindings)
    with pytest.raises(dopa_ext.ConfigError, match="fallen to 0 by step 40"):
        train(tmp_path, *bindings, "Runner.num_iterations = 2")


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("continuous", [False, True])
def test_the_same_metrics_for_both_kinds_of_action(agent, continuous, tmp_path):
    train(tmp_path, *tiny(agent), f"Matching.continuous = {continuous}")
    row = metrics(tmp_path)[0]
    assert all(row[name] > 0 for name in ("value_loss", "entropy", "kl", "step_size"))
    assert {"loss", "policy_loss", "explained_variance"} < set(row)


@pytest.mark.parametrize("task", ["Matching", "Constant"])
def test_a_leftover_minibatch_of_one_and_equal_advantages_stay_finite(task, tmp_path):
    sizes = ["PPOAgent.rollout_steps = 65", "PPOAgent.minibatch_size = 64"]
    train(tmp_path, *tiny("ppo", task), *sizes, f"{task}.length = 1")
    assert metrics(tmp_path)[0]["updates"] == 3 * 4 * 2
    assert all(np.isfinite(w).all() for w in dopa_ext.load_policy(tmp_path).weights.values())


class HugeRewards(Spaces):
    def show(self):
        return np.float32([0, self.np_random.random()])

    def pay(self, action):
        return 1e7 * self.np_random.random()


@pytest.mark.parametrize(("name", "actions"), [("cartpole", None), ("mujoco", spaces.Box(-1, 1))])
@pytest.mark.slow
def test_acktr_stays_finite_with_a_dead_feature_and_huge_rewards(name, actions, tmp_path):
    train(
        tmp_path,
        *(f"Runner.{b}" for b in ("num_iterations=1", "training_steps=1200", "evaluation_steps=0")),
        "ACKTRAgent.rollout_steps = 80",
        files=[f"configs/acktr/{name}.gin"],
        create_environment_fn=lambda: HugeRewards(spaces.Box(0, 1, (2,)), actions),
    )
    assert metrics(tmp_path)[0]["updates"] == 15
    assert all(np.isfinite(w).all() for w in dopa_ext.load_policy(tmp_path).weights.values())


def test_the_share_of_clipped_actions_is_logged():
    box = spaces.Box(np.float32([-np.inf, 0]), np.float32([np.inf, 4]))
    still = ["RMSProp.learning_rate = 0", "A2CAgent.initial_std = 0.5", "Runner.num_envs = 100"]
    still.append("A2CAgent.rollout_steps = 5000")
    runner = build(*tiny("a2c", None), *still, create_environment_fn=lambda: Spaces(None, box))
    # Outside [-1, 1] lie these shares of normal draws with a deviation of 0.5.
    for means, share in (([9, 0], 0.0455), ([9, 1.5], 0.8413)):
        fix_outputs(runner.agent.model.policy, means)
        play(runner, 100)
        assert runner.agent.averages.drain()["clipped_actions"] == pytest.approx(share, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_the_pendulum_files_find_a_best_action_inside_the_box(agent, tmp_path):
    task = ["import tests.tasks", "Runner.create_environment_fn = @InsideTheBox", "Runner.seed = 0"]
    length = ["num_iterations = 1", "training_steps = 60_000", "evaluation_steps = 1"]
    train(
        tmp_path, *task, *(f"Runner.{b}" for b in length), files=[f"configs/{agent}/pendulum.gin"]
    )
    assert metrics(tmp_path)[0]["eval_return"] > -0.05
