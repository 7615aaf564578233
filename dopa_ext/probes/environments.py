"""The environments that play a probe."""

from typing import Any

import gin
import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dopa_ext.core.errors import RunError
from dopa_ext.envs.reading import ACTION_MASK
from dopa_ext.probes.catalogue import END, PROBES, Move, Probe


class Table(gym.Env[np.ndarray, Any]):
    """It shows its state as a one-hot vector.

    A Box is a dial, which mixes the first action, at -0.5 and below, with the second, from 0.5.
    """

    shares: Any  # These say how much the last action was each of the table's.

    def __init__(self, probe: Probe, continuous: bool) -> None:
        self.probe, self.state, self._continuous = probe, 0, continuous
        self._count = len(probe.states[0])
        self._observations = np.eye(len(probe.states) + 1, len(probe.states), dtype=np.float32)
        self.observation_space = spaces.Box(0, 1, (len(probe.states),))
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(self._count)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = self._draw(list(self.probe.starts))
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, to, truncated = map(self._draw, self._move(action))
        if to != END:
            self.state = to
        return self._observation(), float(reward), to == END, truncated, self._info()

    def _move(self, action: Any) -> Move:
        moves: Any = self.probe.states[self.state]
        if self.state in self.probe.masks and not self.probe.masks[self.state][action]:
            raise RunError("the agent took an illegal action: use losses.only_legal in acting")
        second = min(max(float(action[0]) + 0.5, 0), 1) if self._continuous else int(action)
        self.shares = (1 - second, second)
        if self._count == 1 or not self._continuous:
            return moves[0 if self._count == 1 else second]
        # The dial's ends cost something, since a tanh that saturates there could not turn back.
        cost = max(abs(float(action[0])) - 0.7, 0)
        of_first, of_second = (self._draw(move.reward) for move in moves)
        reward = (1 - second) * of_first + second * of_second - cost
        return Move(reward, moves[int(self.np_random.random() < second)].to)

    def _draw(self, items: Any) -> Any:
        if not isinstance(items, list):
            return items
        return items[int(self.np_random.random() * len(items))]

    def _observation(self) -> np.ndarray:
        return self._observations[self.probe.looks_like.get(self.state, self.state)].copy()

    def _info(self) -> dict[str, Any]:
        if not self.probe.masks:
            return {}
        return {ACTION_MASK: np.array(self.probe.masks.get(self.state, (1, 1)), np.int8)}


class UnevenBox(Table):
    """Its dimensions' ranges differ a thousandfold. The best action is the expected one."""

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe, continuous=True)
        self._low, self._high = np.array([[-0.01, 0], [0.01, 20]], np.float32)
        self._best = np.array([each.expected for each in probe.expectations])
        self.action_space = spaces.Box(self._low, self._high)

    def _move(self, action: Any) -> Move:
        self.shares = (action - self._low) / (self._high - self._low)
        return Move(-2 * float(np.sum(np.abs(self.shares - self._best))))


def chosen_probe(name: str, shows_values: bool) -> Probe:
    probe = PROBES[name]
    return probe if shows_values else probe.without_values or probe


@gin.configurable
def create_probe_environment(
    name: str = "constant",  # The probe to play.
    continuous: bool = False,  # Gives it a Box of actions.
    shows_values: bool = True,  # False picks the form that judges by behaviour, if there is one.
) -> Table:
    """This makes a task of `python -m dopa_ext.check`."""
    probe = chosen_probe(name, shows_values)
    return UnevenBox(probe) if probe.needs == "a Box" else Table(probe, continuous)
