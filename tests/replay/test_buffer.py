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
from dopa_ext.runs import state_files

GOES_ON, TERMINATES, TRUNCATES = range(3)


class Script:
    """Feeds numbered frames to a replay, and keeps the same steps in a plain list."""

    def __init__(self, envs=1, stack=1, horizon=1, capacity=100, shape=(1,), **layout):
        self.part = PartSpec(shape, "float32")
        spec = EnvSpec({"frame": self.part}, ActionSpec("", sizes=(10**6,)))
        self.arguments = (Layout(spec, envs, stack, **{"extras": {}, **layout}), horizon, 0.5)
        self.envs, self.stack, self.horizon, self.capacity = envs, stack, horizon, capacity
        self.replay = self.new_replay()
        self.steps, self.frames = [], iter(range(1, 10**6))
        self.episodes = [[next(self.frames)] for _ in range(envs)]

    def new_replay(self):
        example = {"frame": np.zeros(self.part.shape, np.float32)}
        return ReplayBuffer(*self.arguments, example, max_capacity=self.capacity)

    def add(self, *ends, reward=None):
        rows = []
        for env, end in enumerate(ends):
            seen, number = self.episodes[env], len(self.steps)
            after = [*seen, next(self.frames)]
            paid = number % 7 if reward is None else reward
            self.steps.append({"before": seen, "after": after, "reward": paid, "end": end})
            rows.append((seen[-1], number, paid, after[-1]))
            self.episodes[env] = [next(self.frames)] if end else after
        before, actions, rewards, after = map(np.array, zip(*rows, strict=True))
        flags = [np.array(ends) == kind for kind in (TERMINATES, TRUNCATES)]
        extras = {"memory": actions[:, None].astype(np.float32)}
        step = (self.pictures(before), actions, rewards, *flags, self.pictures(after), extras)
        self.replay.storage.add(Transition(*step))

    def pictures(self, numbers):
        return {"frame": np.array([np.full(self.part.shape, n, np.float32) for n in numbers])}

    def stacked(self, frames):
        return ([0] * self.stack + frames)[-self.stack :]

    def expected(self, number):
        """(stack, return, discount, next stack), or None while rewards are still to come."""
        taken = []
        for step in self.steps[number :: self.envs][: self.horizon]:
            taken.append(step)
            if step["end"]:
                break
        last = taken[-1]
        if len(taken) < self.horizon and not last["end"]:
            return None
        total = sum(0.5**k * step["reward"] for k, step in enumerate(taken))
        if last["end"] == TERMINATES:
            return self.stacked(taken[0]["before"]), total, 0, None
        after = self.stacked(last["after"])
        return self.stacked(taken[0]["before"]), total, 0.5 ** len(taken), after

    def read(self, number):
        batch = self.replay.batch(np.array([number]))
        assert batch.action[0] == number
        before, after = (
            part["frame"].reshape(-1, self.stack) for part in (batch[0], batch.next_observation)
        )
        assert (before == before[0]).all()
        after = after[-1].tolist() if batch.discount[0] else None
        return before[0].tolist(), batch.reward[0], batch.discount[0], after

    def reload(self):
        files = {}

        def keep(segment):
            files[segment.key] = state_files.encode(segment.read())

        def segment(key):
            return storage.Segment(key, lambda: state_files.decode(files[key]))

        data = state_files.encode(self.replay.storage.get_state(), keep)
        self.replay = self.new_replay()
        self.replay.storage.set_state(state_files.decode(data, segment))


endings = st.sampled_from([GOES_ON] * 4 + [TERMINATES, TRUNCATES])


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
