"""Everything with state reaches a checkpoint through the protocol in this module."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

# A state is made of nested dictionaries whose leaves are NumPy arrays, Segments or JSON values.
State = dict[str, Any]


class Segment(NamedTuple):
    """A segment is state that never changes once it is offered, so a run writes it only once."""

    key: str
    read: Callable[[], State]  # After a load, this gives {} if the segment was skipped as damaged.
    essential: bool = False  # A run cannot resume without such a segment, so it is written twice.


class Stateful(Protocol):
    def get_state(self) -> State: ...

    def set_state(self, state: State) -> None: ...


Parts = Mapping[str, Stateful | np.random.Generator]


def gather_state(parts: Parts) -> State:
    return {
        name: dict(part.bit_generator.state)
        if isinstance(part, np.random.Generator)
        else part.get_state()
        for name, part in parts.items()
    }


def scatter_state(parts: Parts, state: State) -> None:
    """Restores `parts`. A part that a changed configuration added keeps its initial state."""
    for name, part in parts.items():
        if name not in state:
            continue
        if isinstance(part, np.random.Generator):
            part.bit_generator.state = state[name]
        else:
            part.set_state(state[name])
