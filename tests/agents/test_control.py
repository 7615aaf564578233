import numpy as np
import pytest
from gymnasium import spaces

import dopa_ext
from dopa_ext.compute import noise
from dopa_ext.compute.backend import tf
from tests.support import batch, build, fix_outputs, play, refusal, tiny, update
from tests.tasks import Spaces

BOX = spaces.Box(np.float32([-1, 0]), np.float32([1, 10]))


def runner_on(agent, *bindings, observations=None, actions=BOX):
    environment = {"create_environment_fn": lambda: Spaces(observations, actions)}
    return build(*tiny(agent, None), *bindings, **environment)


def in_bounds(runner, actions):
    return np.array([runner.training.env.adapters.actions.decode(a) for a in np.array(actions)])


def test_acting_and_exploring_use_each_dimensions_own_bounds():
    runner = runner_on("ddpg")
    agent, inputs, rng = runner.agent, {"vector": np.ones((4000, 1), "f")}, np.random.default_rng(0)
    fix_outputs(agent.model.head, [0, 0])
    warm_up = in_bounds(runner, agent.choose(inputs, rng, True)["action"])
    assert [*warm_up.min(axis=0), *warm_up.max(axis=0)] == pytest.approx([-1, 0, 1, 10], abs=0.02)
    agent.steps = 50
    assert in_bounds(runner, agent.choose(inputs, rng, False)["action"])[0].tolist() == [0, 5]
    explored = in_bounds(runner, agent.choose(inputs, rng, True)["action"])
    assert explored.std(axis=0) == pytest.approx([0.1, 0.5], rel=0.05)
    fix_outputs(agent.model.head, [9, -9])
    assert np.abs(agent.choose(inputs, rng, True)["action"]).max() == 1  # What is stored.


def test_target_smoothing_is_scaled_clipped_and_drawn_for_each_row():
    runner, inputs = runner_on("td3"), {"vector": tf.ones([4000, 1])}
    fix_outputs(runner.agent.target.head, [0, 0])
    with noise.seeded(0, tf.constant(0)):
        offsets = in_bounds(runner, runner.agent.target_actions(inputs)) - [0, 5]
        fix_outputs(runner.agent.target.head, [9, -9])
        assert np.abs(runner.agent.target_actions(inputs)).max() == 1
    assert np.abs(offsets).max(axis=0).tolist() == [0.5, 2.5]
    assert offsets.std(axis=0) == pytest.approx([0.2, 1], rel=0.05)


def test_ornstein_uhlenbeck_noise_reverts_and_restarts_with_the_episode():
    drifting = ["DDPGAgent.exploration = 'ornstein_uhlenbeck'", "DDPGAgent.min_replay_history = 0"]
    runner = runner_on("ddpg", *drifting, "Runner.num_envs = 500")
    fix_outputs(runner.agent.model.head, [0, 0])
    actions = [runner.training.step()[0].action.ravel() for _ in range(5)]
    slopes = [np.polyfit(actions[t], actions[t + 1], 1)[0] for t in (2, 3)]
    assert slopes == pytest.approx([0.85, 0], abs=0.06)
    assert actions[4].std() == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize(("agent", "loss"), [("ddpg", 3.5**2), ("td3", 2.5**2 + 1.5**2)])
@pytest.mark.usefixtures("without_xla")
def test_the_critics_loss_by_hand(agent, loss):
    agent = runner_on(agent).agent
    for critics, values in ((agent.target_critics, (5, 3)), (agent.critics, (0, 1))):
        for head, value in zip(critics.heads, values, strict=False):
            fix_outputs(head, [value])
    sample = batch(width=1, reward=1, discount=0.5)._replace(action=tf.zeros([1, 2]))
    assert update(agent, sample) == pytest.approx([loss])


@pytest.mark.usefixtures("without_xla")
def test_the_actor_and_all_targets_move_on_every_second_update():
    runner = runner_on("td3", "TD3Agent.tau = 0.25")
    agent = runner.agent
    networks = (agent.model, agent.target, agent.critics, agent.target_critics)

    def after(steps):
        play(runner, steps)
        return [np.concatenate([np.ravel(w) for w in network.weights]) for network in networks]

    start, first, second = after(50), after(1), after(1)
    moved = [not np.array_equal(old, new) for old, new in zip(start, first, strict=True)]
    assert moved == [False, False, True, False]
    assert not np.array_equal(second[0], first[0])
    for target in (1, 3):
        expected = 0.75 * start[target] + 0.25 * second[target - 1]
        assert second[target] == pytest.approx(expected, abs=1e-6)


def test_each_learner_holds_only_what_it_trains():
    agent = runner_on("td3", "MLP.hidden_sizes = [8]").agent
    layers = [{name.split("/")[0] for name in learner.variables} for learner in agent.learners]
    critics = {f"critic_{i}_{layer}" for i in (0, 1) for layer in ("dense_0", "output")}
    assert layers == [{"dense_0", "output"}, critics]


@pytest.mark.usefixtures("without_xla")
def test_max_grad_norm_bounds_the_step_of_both_learners():
    sgd = ["Agent.optimizer = @SGD", "SGD.learning_rate = 1", "Agent.max_grad_norm = 1e-3"]
    runner = runner_on("ddpg", *sgd, "DDPGAgent.actor_update_period = 1")

    def after(steps):
        play(runner, steps)
        own = [learner.variables.values() for learner in runner.agent.learners]
        return [np.concatenate([np.ravel(v) for v in variables]) for variables in own]

    lengths = [np.linalg.norm(a - b) for a, b in zip(after(50), after(1), strict=True)]
    assert lengths == pytest.approx([1e-3, 1e-3], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ddpg", "td3", "sac", "tqc", "crossq"])
def test_finds_the_optimum_where_the_bounds_differ_a_thousandfold(agent):
    box = dopa_ext.check_agent([], f"create_agent.agent_name = '{agent}'", probes=["box"])["box"]
    assert box["learnt"] == pytest.approx(box["expected"], abs=0.03)


@pytest.mark.parametrize("agent", ["ddpg", "td3"])
@pytest.mark.parametrize(("low", "high"), [(-np.inf, np.inf), (0, np.inf), (-3.4e38, 3.4e38)])
def test_an_unbounded_dimension_is_refused(agent, low, high):
    box = spaces.Box(np.float32([-1, low]), np.float32([1, high]))
    message = refusal(*tiny(agent, None), create_environment_fn=lambda: Spaces(None, box))
    assert "dimension 1" in message
    assert "Give the Box a real low and high" in message


@pytest.mark.usefixtures("without_xla")
def test_float64_and_dictionary_spaces():
    quarter = spaces.Box(0.25, 0.25, (1,), np.float64)
    observations = spaces.Dict(x=quarter, image=spaces.Box(0, 255, (8, 8, 1), np.uint8))
    runner = runner_on("td3", observations=observations, actions=spaces.Box(0, 1, (2,), np.float64))
    play(runner, 60)
    stored = runner.agent.probe_sample(np.random.default_rng(0), 1)[0]
    assert (stored["vector"].item(), stored["picture_0"].dtype) == (0.25, np.uint8)
    assert np.isfinite(runner.agent.averages.drain()["loss"])
