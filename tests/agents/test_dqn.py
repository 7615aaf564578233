from unittest import mock

import numpy as np
import pytest

from dopa_ext.compute.backend import tf
from tests.support import (
    batch,
    build,
    fix_outputs,
    play,
    spied_traces,
    tiny,
)


@pytest.mark.parametrize(("double", "target"), [(False, 5.5), (True, 3.7)])
def test_targets(double, target):
    agent = build(*tiny(), f"DQNAgent.double_dqn = {double}").agent
    fix_outputs(agent.model.head.advantage, [1, 2])
    fix_outputs(agent.target.head.advantage, [5, 3])
    assert agent.loss(batch(reward=1, discount=0.9)).numpy() == pytest.approx([(target - 1) ** 2])


def test_huber_loss_and_gradient():
    agent = build(*tiny(), "DQNAgent.loss_type = 'huber'").agent
    fix_outputs(agent.model.head.advantage, [0, 0])
    with tf.GradientTape() as tape:
        losses = agent.loss(batch(2, reward=[0.5, -3], action=[0, 1]))
    assert losses.numpy() == pytest.approx([0.125, 2.5])
    assert tape.gradient(losses, agent.model.head.advantage.bias.value).numpy().tolist() == [
        -0.5,
        1,
    ]


def test_dueling_centres_the_advantages():
    agent = build(*tiny(task="Constant"), "Constant.actions = 3", "DQNAgent.dueling = True").agent
    fix_outputs(agent.model.head.advantage, [1, 2, 3])
    fix_outputs(agent.model.head.value, [1])
    assert agent.action_values(batch(width=1).observation).numpy().tolist() == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("ending", "value"),
    [
        (["Constant.length = 5"], 10),
        (["Constant.length = 1000", "Runner.max_steps_per_episode = 5"], 10),
        (["Constant.length = 5", "DQNAgent.update_horizon = 3"], 10),
        (["Constant.length = 1", "Constant.truncates = False"], 1),
    ],
)
def test_only_termination_stops_bootstrapping(ending, value):
    """The true value is the one that every target gives back. The probes show that it is learnt."""
    runner = build(*tiny(task="Constant"), "DQNAgent.gamma = 0.9", *ending)
    play(runner, 20)
    steps = runner.agent.batch_at(np.arange(15), np.random.default_rng(0))
    assert steps.reward + steps.discount * value == pytest.approx([value] * 15)


def test_atari_exploration_schedule():
    agent = build(files=["configs/dqn/atari.gin"]).agent
    for agent.steps, epsilon in [(0, 1), (20_000, 1), (145_000, 0.505), (10**6, 0.01)]:
        assert agent.epsilon == pytest.approx(epsilon)


@pytest.mark.parametrize(("beside", "epsilon"), [(False, 0), (True, 1)])
def test_epsilon_beside_noise(beside, epsilon):
    own = ["DQNAgent.noisy = True", f"DQNAgent.epsilon_with_noise = {beside}"]
    assert build(*tiny(), *own).agent.epsilon == epsilon


@pytest.mark.parametrize("envs", [1, 3, 16])
def test_periods_count_steps_whatever_the_number_of_environments(envs):
    periods = ["DQNAgent.update_period = 4", "DQNAgent.target_update_period = 7"]
    runner = build(
        *tiny(), *periods, "DQNAgent.min_replay_history = 0", f"Runner.num_envs = {envs}"
    )
    agent, events = runner.agent, []
    with (
        mock.patch.object(agent, "update", lambda _: events.append(("learn", agent.steps))),
        mock.patch.object(
            agent.target_networks[0], "copy", lambda: events.append(("sync", agent.steps))
        ),
    ):
        play(runner, 48 // envs)
    due = [("learn", t) for t in range(4, 49, 4)] + [("sync", t) for t in range(7, 49, 7)]
    assert events == sorted(due, key=lambda event: event[1])


def test_replay_ratios_above_one_start_without_a_backlog():
    ratio = ["DQNAgent.update_period = 1", "DQNAgent.updates_per_period = 3"]
    by_updates = ["DQNAgent.target_update_unit = 'updates'", "DQNAgent.target_update_period = 5"]
    runner = build(*tiny(), *ratio, *by_updates)
    with mock.patch.object(runner.agent.target_networks[0], "copy") as sync:
        play(runner, 60)
    assert (runner.agent.learner.count.numpy(), sync.call_count) == (30, 6)


def test_the_target_starts_as_a_copy_and_holds_still_until_its_period():
    runner = build(*tiny(), "DQNAgent.target_update_period = 100")
    agent, first = runner.agent, [w.numpy() for w in runner.agent.model.weights]
    play(runner, 99)
    np.testing.assert_equal([w.numpy() for w in agent.target.weights], first)
    play(runner, 1)
    for target, online in zip(agent.target.weights, agent.model.weights, strict=True):
        np.testing.assert_array_equal(target, online)
    assert not np.array_equal(agent.target.weights[0], first[0])


def test_acting_on_one_picture_uses_xla_and_learning_does_not():
    quick = ["min_replay_history = 6", "epsilon_start = 0", "epsilon_train = 0"]
    bindings = [*(f"DQNAgent.{binding}" for binding in quick), "NatureCNN.hidden_sizes = [8]"]
    runner = build(*bindings, "Runner.evaluation_steps = 0", files=["configs/dqn/atari.gin"])
    with spied_traces() as traced:
        play(runner, 8)
    assert [call.kwargs["xla"] for call in traced.call_args_list] == [True, False]
