"""What an environment gives is checked against what it declares, at every step."""

import copy
import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import dopa_ext
from dopa_ext import ConfigError, RunError
from dopa_ext.envs.environments import Environments
from dopa_ext.envs.reading import Reading
from dopa_ext.envs.recipe import EnvironmentRecipe
from tests.support import build, metrics, refusal, tiny, train
from tests.tasks import Constant, Spaces, Task

pytestmark = pytest.mark.usefixtures("without_xla")
IMAGE = spaces.Box(0, 255, (12, 8, 3), np.uint8)


class Scripted(gym.Env):
    """Shows `observations` in turn, at resets and at steps. An episode has three steps."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, observations):
        self.observation_space, self.observations = space, iter(observations)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return next(self.observations), {}

    def step(self, action):
        self.t += 1
        return next(self.observations), 0.0, self.t == 3, False, {}


def seen(create, steps, warn=None, **reading):
    env = Environments(EnvironmentRecipe(create, reading=Reading(**reading)), 1, 0, warn=warn)
    for _ in range(steps):
        env.step(np.zeros(1, int), {})
    return env


def late(space, value):
    """`value` comes in the second episode."""
    space.seed(0)
    return lambda: Scripted(space, [*(space.sample() for _ in range(5)), *[value] * 9])


@pytest.mark.parametrize(
    ("space", "value", "words"),
    [
        (IMAGE, np.full((12, 8, 3), 0.2), "0.2, not a whole number"),
        (IMAGE, np.zeros((8, 12, 3), np.uint8), r"\(8, 12, 3\), not \(12, 8, 3\)"),
        (IMAGE, np.full((12, 8, 3), 256), r"256, outside \[0, 255\]"),
        (spaces.Discrete(4), -1, r"-1, outside \[0, 3\]"),
        (spaces.Discrete(4, start=1), 0, r"0, outside \[1, 4\]"),
        (spaces.MultiDiscrete([2, 5]), [2, 0], r"2, outside \[0, 1\]"),
        (spaces.MultiBinary(2), [1, -1], r"-1, outside \[0, 1\]"),
        (spaces.Box(0, 1, (2,)), None, "not an array of numbers"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 0}, "lacks the key 'a'"),
        (spaces.Tuple([spaces.Discrete(2)]), (0, 1), "not a tuple of 1"),
    ],
)
def test_a_violation_is_reported_whenever_it_comes(space, value, words):
    with pytest.raises(RunError, match=f"does not fit its space.*{words}"):
        seen(late(space, value), 5)
    with pytest.raises(ConfigError, match=f"does not fit its space.*{words}"):
        seen(lambda: Scripted(space, [value]), 0)


def test_loose_floats_pass_with_at_most_one_warning(caplog):
    box = spaces.Box(0, 0.1, (2,))
    seen(late(box, np.float64([0.1, 0.05])), 8)
    assert not caplog.records
    env = seen(late(box, np.float32([7, 0])), 8)
    assert env.observation["vector"].tolist() == [[7, 0]]
    assert caplog.text.count("holds 7.0, outside [0.0, 0.1]") == len(caplog.records) == 1


@pytest.mark.parametrize(
    ("space", "value", "read", "words"),
    [
        (spaces.Box(0, 5, (2,), np.int64), [6, -1], 6, "outside [0, 5]"),
        (IMAGE, np.full(IMAGE.shape, 76.2), 76, "is rounded down"),
    ],
)
def test_loose_integers_that_are_read_rightly_get_one_warning(space, value, read, words, caplog):
    (part,) = seen(late(space, value), 8).observation.values()
    assert (part.flat[0], caplog.text.count(words), len(caplog.records)) == (read, 1, 1)


def test_any_number_is_a_flag():
    class Counting(Task):
        def step(self, action):
            return super().step(action)[0], 0.0, 2, 0.0, {}

    step, _ = seen(Counting, 0).step(np.zeros(1, int), {})
    assert (step.terminated[0], step.truncated[0]) == (True, False)


SHAPES = st.sampled_from([(2,), (40,), (2, 3), (9, 8), (4, 5, 3)])
LEAVES = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-2, 2)),
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 4), min_size=1, max_size=3)),
    st.builds(spaces.MultiBinary, st.integers(1, 40)),
    st.builds(
        spaces.Box,
        st.integers(0, 1),
        st.sampled_from([9, 255]),
        SHAPES,
        st.sampled_from([np.uint8, np.int32, np.float32, np.float64]),
    ),
)
NESTED = st.recursive(
    LEAVES,
    lambda inner: (
        st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=3))
        | st.builds(spaces.Dict, st.dictionaries(st.sampled_from("abc"), inner, min_size=1))
    ),
    max_leaves=5,
)


def spoilt(draw, space, value):
    """`value` with one fault, at any depth."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        is_dict = isinstance(space, spaces.Dict)
        parts = dict(value) if is_dict else list(value)
        key = draw(st.sampled_from(list(parts) if is_dict else range(len(parts))))
        if draw(st.integers(0, 4)):
            parts[key] = spoilt(draw, space[key], parts[key])
        else:
            del parts[key]
        return parts if is_dict else tuple(parts)
    faults = ["absent", "longer"] + ["turned"] * (np.ndim(value) > 1)
    if space.dtype.kind != "f":
        is_box, is_image = isinstance(space, spaces.Box), np.ndim(value) > 1
        faults += ["low", "high"] * (is_image or not is_box) + ["fraction"] * (not is_image)
    fault, wide = draw(st.sampled_from(faults)), np.array(value, float)
    if fault in ("low", "high", "fraction"):
        index = draw(st.integers(0, wide.size - 1))
        if fault == "fraction":
            wide.flat[index] += 0.5
            return wide
        whole = wide.astype(np.int64)
        while whole.flat[index] in range(-9 * (space.dtype != np.uint8), 256) and space.contains(
            whole.astype(space.dtype)
        ):
            whole.flat[index] += 1 if fault == "high" else -1  # To the first that is outside.
        return whole
    return {"absent": None, "longer": np.append(value, 0), "turned": np.transpose(value)}[fault]


def loosened(draw, value):
    """The same numbers, as environments really give them."""
    if isinstance(value, dict):
        return {key: loosened(draw, part) for key, part in value.items()}
    if isinstance(value, tuple):
        return draw(st.sampled_from([tuple, list]))(loosened(draw, part) for part in value)
    return draw(st.sampled_from([value, np.array(value, float), np.array(value).tolist()]))


@settings(max_examples=200)
@given(NESTED, st.integers(0, 8), st.data())
def test_one_violation_at_any_step_is_always_reported_and_a_fit_never(space, when, data):
    space.seed(0)
    values = [space.sample() for _ in range(9)]  # Three resets and six steps.
    loose = copy.copy(values)
    loose[when] = loosened(data.draw, values[when])
    warnings = {}
    seen(lambda: Scripted(space, loose), 6, warnings.setdefault)
    assert not warnings
    values[when] = spoilt(data.draw, space, values[when])
    with pytest.raises((ConfigError, RunError), match="does not fit its space"):
        seen(lambda: Scripted(space, values), 6)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda o, r, t, c, i: (o, r, t, i), "gave 4 values"),
        (lambda o, r, t, c, i: None, "gave None. It must return"),
        (lambda o, r, t, c, i: (o, r, t, c, None), "gave None as info"),
        (lambda o, r, t, c, i: (o, np.ones(2), t, c, i), r"shape \(2,\) as the reward"),
        (lambda o, r, t, c, i: (o, None, t, c, i), "None as the reward"),
        (lambda o, r, t, c, i: (o, r, np.ones(2, bool), c, i), "as terminated"),
        (lambda o, r, t, c, i: (o, r, t, c, {"action_mask": [1, 0]}), "reset.. gave none"),
    ],
)
def test_a_step_outside_the_protocol_gets_one_message_also_in_a_dry_run(change, words, tmp_path):
    class Wrong(Task):
        def step(self, action):
            return change(*super().step(action))

    with pytest.raises(ConfigError, match=words):
        build(*tiny(task=None), create_environment_fn=Wrong).dry_run()
    with pytest.raises(RunError, match=words):
        train(tmp_path, *tiny(task=None), create_environment_fn=Wrong)


class Masked(Task):
    length, action_space = 4, spaces.Discrete(3)

    def __init__(self, at_steps=(0, 1, 0)):
        self.info = {"action_mask": at_steps} if at_steps else {}

    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": [0, 1, 0]}

    def step(self, action):
        return *super().step(action)[:4], self.info


def test_a_mask_that_changes_its_size_or_goes_missing_stops_the_run():
    with pytest.raises(RunError, match="the action mask does not fit"):
        seen(lambda: Masked([1, 1]), 1)
    with pytest.raises(RunError, match="the info has no 'action_mask'"):
        seen(lambda: Masked(None), 1)


def test_an_episodes_last_step_needs_no_mask():
    class Short(Masked):
        length = 1

    assert seen(lambda: Short(None), 3).observation["legal"].tolist() == [[False, True, False]]


@pytest.mark.parametrize("binding", ["Runner.num_envs = 2", "Runner.evaluation_steps = 1"])
@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper])
def test_a_factory_that_gives_one_object_twice_is_refused(binding, wrap):
    env = Constant()
    message = refusal(*tiny(task=None), binding, create_environment_fn=lambda: wrap(env))
    assert "the same environment twice" in message


@pytest.mark.parametrize(
    "error", [OSError(5, "the camera"), PermissionError(13, "a port"), KeyError()]
)
def test_an_environments_own_exception_comes_through(error, tmp_path):
    calls = itertools.count()

    class Failing(Task):
        def pay(self, action):
            if next(calls) == 9:
                raise error
            return 0.0

    with pytest.raises(type(error)) as raised:
        train(tmp_path, *tiny(task=None), create_environment_fn=Failing)
    assert (raised.value, raised.traceback[-1].name) == (error, "pay")


def test_an_unknown_id_gets_the_prefix_that_would_register_it(monkeypatch):
    monkeypatch.delitem(gym.registry, "MiniGrid-Empty-5x5-v0", raising=False)
    name = "create_gym_environment.environment_name = 'MiniGrid-Empty-5x5-v0'"
    assert "write 'minigrid:MiniGrid-Empty-5x5-v0'" in refusal(*tiny(task=None), name)


def test_a_part_is_left_out_and_an_image_scaled_as_bound(tmp_path, caplog):
    caplog.set_level("INFO")
    image = spaces.Box(0, 255, (7, 7, 3), np.uint8)
    space = spaces.Dict(image=image, direction=spaces.Discrete(4), mission=spaces.Text(9))
    task, bindings = {"create_environment_fn": lambda: Spaces(space)}, tiny(task=None)
    assert "Runner.ignored_parts = ['mission']" in refusal(*bindings, **task)
    assert "Did you mean" in refusal(*bindings, "Runner.ignored_parts = ['misson']", **task)
    bindings += ["Runner.ignored_parts = ['mission']", "Runner.image_scale = 0.1"]
    agent = train(tmp_path, *bindings, **task).agent
    assert agent.setup.spec.observation["picture_0"].scale == 0.1
    first_lines = "\n".join(caplog.messages[:4])
    assert "a 7x7 image with 3 channels, divided by 10." in first_lines
    assert "'mission' is left out" in first_lines
    assert metrics(tmp_path)[0]["steps"] == 200
    assert dopa_ext.load_policy(tmp_path).act(space.sample()) in (0, 1)


@pytest.mark.parametrize(
    ("shape", "layout", "read", "words"),
    [
        ((10, 8), "auto", (10, 8, 1), "a 10x8 image with 1 channel"),
        ((10, 8), "features", (80,), "80 features"),
        ((4, 3, 84, 84), "auto", (84, 84, 12), "84x84 image with 12 channels"),
        ((4, 84, 84, 3), "auto", (84, 84, 12), "84x84 image with 12 channels"),
        ((9, 5, 5), "channels_first", (5, 5, 9), "5x5 image with 9 channels"),
        ((5, 6, 9), "channels_last", (5, 6, 9), "5x6 image with 9 channels"),
    ],
)
def test_how_a_box_is_read_is_said_and_can_be_bound(shape, layout, read, words):
    env = seen(lambda: Spaces(spaces.Box(0, 1, shape)), 0, observation_layout=layout)
    assert [part.shape[1:] for part in env.observation.values()] == [read]
    assert words in env.adapters.explain()[0]


def test_each_pixel_of_a_stack_keeps_its_place():
    stack = np.arange(4 * 3 * 9 * 8, dtype=np.float32).reshape(4, 3, 9, 8)
    env = seen(lambda: Scripted(spaces.Box(0, 999, stack.shape), [stack]), 0)
    assert env.observation["picture_0"][0, 5, 2].tolist() == stack[:, :, 5, 2].ravel().tolist()
