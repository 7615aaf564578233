"""Keeps running means of named numbers, such as the losses between two summaries."""

from collections.abc import Mapping

from dopa_ext.core.state import State


class Averages:
    def __init__(self) -> None:
        self._totals: dict[str, list[float]] = {}  # Each name has its sum and its count.

    def catch_up(self) -> None:
        """Lets a subclass add numbers that it has not read yet, such as those still on a GPU."""

    def add(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self._add(name, float(value), 1)

    def absorb(self, other: "Averages") -> dict[str, float]:
        """Moves the totals of `other` into these, and gives the means that `other` had."""
        other.catch_up()
        for name, (total, count) in other._totals.items():
            self._add(name, total, count)
        return other.drain()

    def drain(self) -> dict[str, float]:
        """Gives the means since the last call, and begins new ones."""
        self.catch_up()
        means = {name: total / count for name, (total, count) in sorted(self._totals.items())}
        self._totals = {}
        return means

    def _add(self, name: str, total: float, count: float) -> None:
        entry = self._totals.setdefault(name, [0.0, 0])
        entry[0] += total
        entry[1] += count

    def get_state(self) -> State:
        self.catch_up()
        return {name: list(entry) for name, entry in self._totals.items()}

    def set_state(self, state: State) -> None:
        self._totals = {name: list(entry) for name, entry in state.items()}
