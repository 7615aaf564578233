"""The global generators of `random` and `np.random`, from which some environments draw."""

import random
from typing import Any

import numpy as np


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


class OwnGlobals:
    """Inside it, the global generators go on from where it last left them.

    So a run does not reseed its caller's generators, nor an evaluation those of training.
    """

    def __init__(self) -> None:
        self._other = _states()

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()

    def _swap(self) -> None:
        (python, numpy), self._other = self._other, _states()
        random.setstate(python)
        np.random.set_state(numpy)


def _states() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state(legacy=False)
