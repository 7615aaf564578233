"""With only an agent's name and a short run's sizes bound, it learns the right thing."""

from unittest import mock

import numpy as np
import pytest

import dopa_ext
from dopa_ext.compute.backend import tf
from dopa_ext.networks.renorm import BatchRenorm
from dopa_ext.optim.recycling import NeuronRecycler
from tests.support import batch, build, fix_outputs, metrics, play, quick, train, update

slow, without_xla = pytest.mark.slow, pytest.mark.usefixtures("without_xla")


def defaults(agent, task, steps=1, seed=0):
    return [
        "import tests.tasks",
        "import tests.agents.default_tasks",
        f"create_agent.agent_name = '{agent}'",
        f"Runner.create_environment_fn = @{task}",
        f"Runner.seed = {seed}",
        f"Runner.training_steps = {steps}",
        "Runner.num_iterations = 1",
        "Runner.evaluation_steps = 0",
    ]


def replay(history=100, period=1):
    return [f"ReplayAgent.min_replay_history = {history}", f"ReplayAgent.update_period = {period}"]


@slow
@pytest.mark.parametrize("seed", [0, 1])
def test_fqfs_mean_is_unbiased_once_its_fractions_move(seed, tmp_path):
    own = ["num_fractions = 8", "fraction_learning_rate = 1e-4", "target_update_period = 100"]
    own = [f"FQFAgent.{binding}" for binding in [*own, "gamma = 0.5"]]
    sizes = [*replay(), "Adam.decay_steps = 'run'", "ReplayBuffer.batch_size = 64"]
    sizes.append("MLP.hidden_sizes = [16, 16]")
    train(tmp_path, *defaults("fqf", "LateLottery", 4000, seed), *own, *sizes)
    policy = dopa_ext.load_policy(tmp_path)
    first, second = (policy.q_values(step).item() for step in np.eye(2))
    assert np.abs(policy.quantiles([0, 1.0])[0] - (np.arange(8) + 0.5) / 8).max() > 0.05
    assert first == pytest.approx(second / 2, abs=0.02)


@pytest.mark.parametrize(("fractions", "cosines"), [(1, 1), (8, 4), (32, 16)])
def test_fqf_has_fewer_cosines_than_fractions(fractions, cosines):
    runner = build(*defaults("fqf", "LateLottery"), f"FQFAgent.num_fractions = {fractions}")
    assert runner.agent.weights.get_state()["embedding/kernel"].shape[0] == cosines


@without_xla
@pytest.mark.parametrize("width", [16, 512])
def test_fqfs_fractions_move_at_one_pace_on_any_torso(width):
    """RMSProp's first step is the rate over the root of 1 - 0.95, for every weight."""
    runner = build(*defaults("fqf", "LateLottery"), f"MLP.hidden_sizes = [{width}, 8]")
    before = (kernel := runner.agent.model.proposal.kernel).numpy()
    update(runner.agent, batch(4, width=2))
    assert np.abs(kernel - before).max() * width == pytest.approx(2e-5 / 0.05**0.5, rel=0.1)


@slow
@pytest.mark.parametrize("seed", [0, 1])
def test_fqf_with_few_fractions_stays_within_cartpoles_returns(seed, tmp_path):
    own = ["num_fractions = 8", "target_update_period = 200", "epsilon_decay_period = 5000"]
    sizes = [*replay(1000, 4), *(f"FQFAgent.{binding}" for binding in own)]
    train(tmp_path, *defaults("fqf", "scaled_cartpole", 30_000, seed), *sizes)
    values = dopa_ext.load_policy(tmp_path).q_values(np.zeros(4))
    assert values.min() > 20
    assert values.max() < 110  # No return is above 1 / (1 - gamma).


def test_acktr_learns_from_the_same_rewards_at_any_scale():
    rewards = []
    for scale in (1e-9, 1, 1e6):
        task = [*defaults("acktr", "scaled_cartpole"), f"scaled_cartpole.scale = {scale}"]
        runner = build(*task, "ACKTRAgent.rollout_steps = 20")
        with mock.patch.object(runner.agent, "split", return_value=[]) as split:
            play(runner, 20)
        rewards.append(split.call_args.args[0]["reward"])
    np.testing.assert_allclose(rewards, [rewards[1]] * 3, rtol=1e-4)


@slow
@pytest.mark.parametrize("scale", [1, 100])
def test_acktr_balances_at_any_reward_scale(scale, tmp_path):
    task = [*defaults("acktr", "scaled_cartpole", 60_000), f"scaled_cartpole.scale = {scale}"]
    train(tmp_path, *task, "Runner.num_envs = 8", "Runner.evaluation_steps = 2500")
    assert metrics(tmp_path)[0]["eval_return"] / scale > 400


@slow
@pytest.mark.parametrize("agent", ["a2c", "ppo", "acktr"])
def test_a_gaussian_finds_an_action_inside_its_bounds(agent, tmp_path):
    task = [*defaults(agent, "InsideTheBox", 100_000), "Runner.num_envs = 8"]
    train(tmp_path, *task, "Runner.evaluation_steps = 1")
    assert metrics(tmp_path)[0]["eval_return"] > -0.05


@pytest.mark.parametrize(("recycler", "own"), [("LayerReset", True), ("DormancyMonitor", False)])
def test_adam_counts_for_each_weight_only_where_units_are_recycled(recycler, own):
    agent = build(*quick("dqn"), f"DQNAgent.recycler = @{recycler}").agent
    assert ("output/kernel/beta1_power" in agent.learner.get_state()) == own


SMALL_STEPS = ["Adam.learning_rate = 2.5e-4", "Adam.epsilon = 3.125e-4"]  # As in the MinAtar files.


@slow
@pytest.mark.parametrize("steps", [SMALL_STEPS, []])
def test_most_of_redos_new_units_stay_awake_on_minatar(steps):
    pytest.importorskip("minatar")
    chosen, select = [], NeuronRecycler.select

    def recorded(self, scores):
        chosen.append(select(self, scores))
        return chosen[-1]

    sizes = [*replay(1000, 4), "DQNAgent.target_update_period = 1000"]
    runner = build(*defaults("redo", "create_minatar_environment", 17_000), *sizes, *steps)
    with mock.patch.object(NeuronRecycler, "select", recorded):
        play(runner, 17_000)
    dense = np.array(chosen[1::2])  # [recyclings, units]
    again = (dense[:-1] & dense[1:]).sum() / dense[:-1].sum()
    assert again < 0.5


def test_crossqs_statistics_are_the_mean_of_its_first_batches():
    layer = BatchRenorm().layer("norm")
    layer(tf.constant([[4.0], [6]]), training=True)
    assert layer(tf.constant([[5.0], [6]])).numpy().ravel() == pytest.approx([0, 1], abs=1e-3)
    layer(tf.constant([[4.0], [10]]), training=True)
    assert [layer.moving_mean.numpy().item(), layer.moving_variance.numpy().item()] == [6, 5]


@slow
def test_crossq_acts_well_soon_where_the_observation_hardly_varies(tmp_path):
    train(tmp_path, *defaults("crossq", "HardlyVaries", 1000), *replay())
    assert dopa_ext.load_policy(tmp_path).act([5.0]) == pytest.approx([0.5], abs=0.25)


@without_xla
@pytest.mark.parametrize("agent", ["sac", "tqc", "crossq"])
def test_an_actions_units_change_no_loss(agent):
    found = []
    for bound in (1, 0.001):
        runner = build(*defaults(agent, "StayAlive"), f"StayAlive.bound = {bound}")
        sample = batch(4, width=1, discount=0.5)._replace(action=tf.zeros([4, 4]))
        with runner.agent.standalone():
            found.append([runner.agent.loss(sample), runner.agent.actor_loss(sample)])
    np.testing.assert_array_equal(*found)


@slow
def test_sac_stays_alive_in_a_narrow_box(tmp_path):
    task = [*defaults("sac", "StayAlive", 3000), "StayAlive.bound = 0.001", "Agent.gamma = 0.5"]
    train(tmp_path, *task, *replay(), "Runner.evaluation_steps = 10")
    assert metrics(tmp_path)[0]["eval_return"] == pytest.approx(1)


@without_xla
def test_rainbow_stops_where_its_support_cannot_hold_the_returns():
    task = defaults("rainbow", "TwoPrizes")
    runner = build(*task, *replay(10), files=["configs/rainbow/cartpole.gin"])
    with pytest.raises(dopa_ext.RunError, match="vmin = -200 and vmax = 200"):
        play(runner, 110)


@without_xla
@pytest.mark.parametrize(
    ("reward", "vmin", "vmax", "stops"),
    [
        (1, -10, 10, False),  # Dopamine's CartPole, and Atari.
        (2, -200, 200, False),  # The return, 2 / (1 - 0.99), just fits.
        (5, -200, 200, True),
        (1, -5, 5, True),
        (-1, 0, 100, True),
    ],
)
def test_a_support_is_judged_by_the_discounted_return(reward, vmin, vmax, stops):
    support = [f"RainbowAgent.vmin = {vmin}", f"RainbowAgent.vmax = {vmax}"]
    runner = build(*defaults("rainbow", "Constant"), f"Constant.reward = {reward}", *support)
    play(runner, 2)
    agent = runner.agent
    fix_outputs(agent.target.head.advantage, 99 * np.eye(51)[-1 if reward > 0 else 0])
    agent.updates = 99
    try:
        update(agent, batch(4, width=1, reward=reward, discount=0.99))
    except dopa_ext.RunError as error:
        assert stops, error
    else:
        assert not stops
