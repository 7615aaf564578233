import gin
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dopa_ext
from dopa_ext.compute.backend import tf
from dopa_ext.core.frames import push_frames
from dopa_ext.envs.observations import ObservationAdapter
from dopa_ext.envs.reading import Reading
from dopa_ext.envs.spaces import Adapters
from dopa_ext.runs import state_files
from tests.support import (
    CONTROL,
    batch,
    build,
    each_agent,
    encoded,
    fix_outputs,
    metrics,
    play,
    refusal,
    tiny,
    train,
    without,
)
from tests.tasks import Spaces, Task

LEAVES = [
    spaces.Box(-1, 1, (), np.float64),
    spaces.Box(-5, 5, (2, 3), np.int16),
    spaces.Box(0, 255, (3,), np.uint8),
    spaces.Box(0, 255, (2, 5, 6), np.uint8),
    spaces.Box(0, 1, (4, 4, 2), np.bool_),
    spaces.Box(0, 1, (8, 9), np.float16),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2], [3]], start=[[1], [-4]]),
    spaces.MultiBinary((2, 2)),
]
observation_spaces = st.recursive(
    st.sampled_from([*LEAVES, *LEAVES, spaces.Text(3)]),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)
action_spaces = st.sampled_from([*LEAVES[:3], *LEAVES[-3:], spaces.Tuple(LEAVES[-3:])])


@each_agent(quick=("dqn", "a2c"))
@pytest.mark.usefixtures("without_xla")
@settings(max_examples=7, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(observations=observation_spaces, actions=action_spaces, stack=st.integers(1, 2))
def test_any_spaces_train_or_are_refused_by_name(name, observations, actions, stack):
    bindings = [*without(tiny(name, None), "MLP"), f"Agent.stack_size = {stack}"]
    try:
        runner = build(*bindings, create_environment_fn=lambda: Spaces(observations, actions))
    except dopa_ext.ConfigError as error:
        assert str(actions) in error.message or "Text(" in error.message
        continuous = isinstance(actions, spaces.Box)
        served = name in ("a2c", "acktr", "ppo") or continuous == (name in CONTROL)
        assert not served or "Text(" in str(observations) or isinstance(actions, spaces.Tuple)
    else:
        play(runner, 56)  # The task itself checks each action.
        assert runner.agent.updates > 0


def adapter_of(space):
    return ObservationAdapter(space, 0, Reading())


def test_a_discrete_space_keeps_its_type_in_a_saved_policy():
    space = spaces.Discrete(3, start=1, dtype=np.int32)
    saved = state_files.encode(Adapters(space, space, False, Reading()).describe())
    adapters = Adapters.from_description(state_files.decode(saved))
    assert adapters.observations.space == adapters.actions.space == space
    assert adapters.actions.decode_many(np.arange(2)).dtype == np.int32


def test_key_order_does_not_matter():
    adapter = adapter_of(spaces.Dict(b=spaces.Discrete(3), a=spaces.Box(0, 1, (1,))))
    for observation in ({"a": [0.5], "b": 2}, {"b": 2, "a": [0.5]}):
        assert encoded(adapter, observation)["vector"].tolist() == [0.5, 0, 0, 1]


def test_blackjack_is_one_hot():
    vector = encoded(adapter_of(gym.make("Blackjack-v1").observation_space), (20, 3, 1))
    assert vector["vector"].tolist() == [i in (20, 32 + 3, 43 + 1) for i in range(45)]


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_channels_first_or_last_reach_the_network_alike(axes):
    picture = np.zeros((36, 48, 3), np.uint8)
    picture[5, 7, 1] = 255
    given_as = picture.transpose(axes)
    adapter = adapter_of(spaces.Box(0, 255, given_as.shape, np.uint8))
    frame = encoded(adapter, given_as)
    stack = push_frames({"picture_0": np.zeros((36, 48, 6), np.uint8)}, frame)["picture_0"]
    assert np.argwhere(stack).tolist() == [[5, 7, 4]]
    np.testing.assert_array_equal(adapter.decode(frame), given_as)


@pytest.mark.parametrize("agent", ["dqn", "ppo"])
@pytest.mark.parametrize("sizes", [[2, 3], [[2], [3]]])
@pytest.mark.slow
def test_multi_discrete_actions(agent, sizes, tmp_path):
    space = spaces.MultiDiscrete(sizes)
    bandit = {"create_environment_fn": lambda: Spaces(None, space, pays=[1, 2])}
    train(tmp_path, *tiny(agent, None), "Runner.training_steps = 1000", **bandit)
    action = dopa_ext.load_policy(tmp_path).act([0.0])
    assert (action.shape, action.ravel().tolist()) == (space.shape, [1, 2])


def test_too_many_joint_actions_are_refused():
    many = {"create_environment_fn": lambda: Spaces(None, spaces.MultiBinary(13))}
    assert "up to 4,096 joint actions" in refusal(*tiny(task=None), **many)


@gin.configurable
class Masked(Task):
    """The mask is in the observation, and would-be best actions are illegal."""

    action_space, length = spaces.Discrete(3), 3
    observation_space = spaces.Dict(x=spaces.Box(0, 1, (2,)), action_mask=spaces.MultiBinary(3))

    def show(self):
        return {"x": np.ones(2, np.float32), "action_mask": np.int8([0, 1, 1])}

    def pay(self, action):
        assert action != 0
        return -1.0


def test_a_mask_holds_in_exploration_greedy_choice_and_targets():
    agent = build(*tiny(task="Masked"), "DQNAgent.epsilon_eval = 0.1").agent
    for network in (agent.model, agent.target):
        fix_outputs(network.head.advantage, [5, 2, 1])
    inputs = {
        "vector": np.ones((20_000, 2), "f"),
        "legal": np.tile([False, True, True], (20_000, 1)),
    }
    counts = np.bincount(agent.choose(inputs, np.random.default_rng(0), False)["action"])
    assert counts[0] == 0
    assert counts / 20_000 == pytest.approx([0, 0.95, 0.05], abs=0.005)
    sample = batch(discount=1)
    sample.next_observation["legal"] = tf.constant([[False, True, True]])
    assert agent.loss(sample).numpy().tolist() == [(2 - 5) ** 2]


@each_agent(dopa_ext.ValueAgent | dopa_ext.OnPolicyAgent, quick=("dqn", "pqn", "ppo"))
@pytest.mark.usefixtures("without_xla")
def test_no_agent_takes_an_illegal_action(name, tmp_path):
    train(tmp_path, *tiny(name, "Masked"), "Runner.evaluation_steps = 9")
    assert metrics(tmp_path)[0]["eval_return"] == -3


@pytest.mark.parametrize(
    ("name", "steps", "least"),
    # Random play scores 0.01, -0.39 and about -190; the best 0.74, -0.04 and 7.9.
    [("FrozenLake-v1", 25_000, 0.4), ("Blackjack-v1", 10_000, -0.12), ("Taxi-v4", 50_000, 0)],
)
@pytest.mark.slow
def test_toy_text_tasks_are_learnt(name, steps, least, tmp_path):
    train(
        tmp_path,
        f"create_gym_environment.environment_name = '{name}'",
        *(f"Runner.{b}" for b in ("seed=0", "num_iterations=1", "num_envs=8")),
        f"Runner.training_steps = {steps}",
        "DQNAgent.update_horizon = 1",
        "DQNAgent.gamma = 0.95",
        "DQNAgent.epsilon_train = 0.1",
        files=["configs/dqn/cartpole.gin"],
    )
    assert metrics(tmp_path)[0]["eval_return"] > least
