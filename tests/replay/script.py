"""A replay beside a plain list of the same steps, which says what the replay should give."""

import numpy as np
from hypothesis import strategies as st

from dopa_ext.core.specs import ActionSpec, EnvSpec, PartSpec, Transition
from dopa_ext.replay import storage
from dopa_ext.replay.buffer import ReplayBuffer
from dopa_ext.replay.storage import Layout
from dopa_ext.runs import state_files

GOES_ON, TERMINATES, TRUNCATES = range(3)
endings = st.sampled_from([GOES_ON] * 4 + [TERMINATES, TRUNCATES])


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
