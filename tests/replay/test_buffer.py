import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dopa_ext import ConfigError
from dopa_ext.core.specs import ActionSpec, EnvSpec, PartSpec, Transition
from dopa_ext.replay import storage
from dopa_ext.replay.buffer import ReplayBuffer
from dopa_ext.replay.storage import Layout
from tests.replay.script import GOES_ON, TERMINATES, TRUNCATES, Script, endings


@settings(max_examples=300)
@given(
    envs=st.integers(1, 3),
    stack=st.integers(1, 4),
    horizon=st.integers(1, 4),
    spare=st.integers(0, 20),
    shape=st.sampled_from([(1,), (16, 16, 1)]),  # Plain, and compressed.
    rows=st.lists(st.tuples(endings, endings, endings), min_size=1, max_size=50),
    reloads=st.sets(st.integers(0, 50), max_size=3),
)
def test_replay_equals_a_plain_list(envs, stack, horizon, spare, shape, rows, reloads):
    script = Script(envs, stack, horizon, envs * horizon + spare, shape)
    with mock.patch.object(storage, "SEGMENT_SIZE", 8):
        for t, ends in enumerate(rows):
            script.add(*ends[:envs])
            if t in reloads:
                script.reload()
    kept = range(len(script.steps))[-script.capacity :]
    expected = {number: step for number in kept if (step := script.expected(number))}
    assert len(script.replay) == len(expected)
    assert {number: script.read(number) for number in expected} == expected
    if expected:
        assert set(script.replay.draw_uniform(np.random.default_rng(0), 1000)) == set(expected)


@pytest.mark.parametrize(
    ("second", "expected"), [(GOES_ON, (3, 0.125)), (TERMINATES, (2, 0)), (TRUNCATES, (2, 0.25))]
)
def test_three_step_returns(second, expected):
    script = Script(horizon=3)
    for end, reward in [(GOES_ON, 1), (second, 2), (GOES_ON, 4)]:
        script.add(end, reward=reward)
    assert script.read(0)[1:3] == expected


def test_a_return_stops_at_a_truncation_and_bootstraps_from_its_last_observation():
    script = Script(horizon=3)
    for end, reward in [(GOES_ON, 1), (TRUNCATES, 1), (GOES_ON, 100), (GOES_ON, 100)]:
        script.add(end, reward=reward)
    assert script.read(0) == ([1], 1.5, 0.25, [3])


def test_stacks_never_span_episodes():
    script = Script(stack=4)
    for end in (GOES_ON, TRUNCATES, GOES_ON, TERMINATES):
        script.add(end, reward=0)
    assert len(script.replay) == 4
    assert [script.read(number) for number in range(4)] == [
        ([0, 0, 0, 1], 0, 0.5, [0, 0, 1, 2]),
        ([0, 0, 1, 2], 0, 0.5, [0, 1, 2, 3]),
        ([0, 0, 0, 4], 0, 0.5, [0, 0, 4, 5]),
        ([0, 0, 4, 5], 0, 0, None),
    ]


def atari_sized_replay(capacity, frame):
    spec = EnvSpec({"picture_0": PartSpec((84, 84, 1), "uint8")}, ActionSpec("", sizes=(2,)))
    return ReplayBuffer(Layout(spec, 1, 4, {}), 1, 0.9, {"picture_0": frame}, max_capacity=capacity)


def test_even_incompressible_frames_are_stored_once():
    frames = np.random.default_rng(0).integers(256, size=(50, 1, 84, 84, 1), dtype=np.uint8)
    zero, no = np.zeros(1, int), np.zeros(1, bool)
    tracemalloc.start()
    replay = atari_sized_replay(1000, frames[0, 0])
    for t in range(2000):
        before, after = ({"picture_0": frames[(t + i) % 50]} for i in (0, 1))
        replay.storage.add(Transition(before, zero, zero, no, no, after, {}))
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 7056 < used / 1000 < 7056 * 1.03


def test_a_replay_beyond_the_memory_is_refused_with_its_size():
    frame = np.random.default_rng(0).integers(256, size=(84, 84, 1), dtype=np.uint8)
    with pytest.raises(ConfigError, match=r"ReplayBuffer.max_capacity = .* about 71,\d+.\d GB"):
        atari_sized_replay(10**10, frame)
