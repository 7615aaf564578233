"""The numbers that an agent reports, on their way to the metrics."""

import math
from collections.abc import Mapping
from typing import Any

from dopa_ext.compute.context import Refusal
from dopa_ext.compute.on_device import OnDevice, read_together
from dopa_ext.core.averages import Averages
from dopa_ext.core.errors import RunError

_MOST_WAITING = 1000  # This bounds the device's memory where the summary period is long.


class Reports(Averages):
    """Averages reports, refuses a NaN, and leaves numbers on the GPU until a mean is needed."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: list[tuple[tuple[str, ...], OnDevice, int]] = []

    def record(self, scalars: Mapping[str, Any], step: int) -> None:
        if self._waiting:
            self.catch_up()  # A sum's last bits depend on its order.
        for name, value in scalars.items():
            if not math.isfinite(value):
                raise RunError(
                    f"The {name.replace('_', ' ')} is {'NaN' if math.isnan(value) else 'infinite'} "
                    f"at step {step}. Lower the learning rate, set max_grad_norm, or scale "
                    "the rewards and observations down."
                )
        self.add(scalars)

    def record_table(self, names: tuple[str, ...], rows: Any, step: int) -> None:
        """Takes what a compiled function has reported: `rows` is [calls, names]."""
        if isinstance(rows, OnDevice):
            self._waiting.append((names, rows, step))
            if len(self._waiting) == _MOST_WAITING:
                self.catch_up()
        else:
            for row in rows.tolist():
                scalars = {}
                for name, value in zip(names, row, strict=True):
                    if type(name) is not Refusal:
                        scalars[name] = value
                    elif value:
                        raise RunError(str(name))
                self.record(scalars, step)

    def catch_up(self) -> None:
        if waiting := self._waiting:
            self._waiting = []
            tables = read_together([rows for _, rows, _ in waiting])
            for (names, _, step), rows in zip(waiting, tables, strict=True):
                self.record_table(names, rows, step)
