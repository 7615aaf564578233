"""Draws indices in proportion to their values, a whole batch at a time."""

import numpy as np

_FAN_OUT = 32  # A wide tree is shallow, and each level costs a few NumPy calls.
_FEW = 64  # Summing so few nodes twice costs less than finding those that repeat.


class SumTree:
    def __init__(self, size: int) -> None:
        # The levels go from the leaves up, and each is [nodes, _FAN_OUT].
        self._levels: list[np.ndarray] = []
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))
        self.values = self._levels[0].reshape(-1)

    @property
    def total(self) -> float:
        return float(self._levels[-1].cumsum()[-1])

    def set(self, indices: np.ndarray, values: np.ndarray | float) -> None:
        self.values[indices] = values
        # Sums are made afresh, never adjusted, so the leaves alone determine every bit.
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            indices = indices // _FAN_OUT
            if len(indices) > _FEW:
                indices = np.unique(indices)
            parents.reshape(-1)[indices] = children[indices].cumsum(axis=1)[:, -1]

    def find(self, targets: np.ndarray) -> np.ndarray:
        """Gives the index where the running sum first exceeds each target. Its value is not 0."""
        nodes, rows = np.zeros(len(targets), np.int64), np.arange(len(targets))
        for level in reversed(self._levels):
            values = level[nodes]
            sums = values.cumsum(axis=1)
            # Rounding must not carry a target past the node's last value.
            targets = np.minimum(np.maximum(targets, 0), np.nextafter(sums[:, -1], 0))
            children = (sums <= targets[:, None]).sum(axis=1)
            targets = targets - (sums[rows, children] - values[rows, children])
            nodes = nodes * _FAN_OUT + children
        return nodes
