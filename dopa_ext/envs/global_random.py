"""Seeds the generators that an environment may draw from, although its `reset` seeds none."""

import copy
import pickle
import random
from typing import Any

import gymnasium as gym
import numpy as np

from dopa_ext.core.seeding import derive_seed
from dopa_ext.envs.layers import wrapper_chain


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


def globals_position() -> bytes:
    """Gives a value that changes whenever `random` or `np.random` is drawn from."""
    return pickle.dumps(_states())


class OwnGlobals:
    """This context manager gives its blocks their own stream of `random` and `np.random`.

    Each block goes on from where the last one ended, and the outer stream is put back afterwards.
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


def seed_attributes(env: Any, seed: int) -> None:
    """Seeds the spaces of an environment and its wrappers, and the `np_random` that they share.

    Some environments return `observation_space.sample()`. Others, such as MinAtar's, never seed
    `np_random`, from which Gymnasium's wrappers draw.
    """
    layers = wrapper_chain(env)
    copies: dict[int, Any] = {id(layer): layer for layer in layers}
    for depth, layer in enumerate(layers):
        declared = {n: getattr(type(layer), n, None) for n in ("observation_space", "action_space")}
        for name, space in (declared | vars(layer)).items():
            if isinstance(space, gym.Space):
                # A space that is declared on a class is shared with the run's other environments.
                vars(layer)[name] = own = copy.deepcopy(space, copies)
                own.seed(derive_seed(seed, name, depth))
    if isinstance(generator := layers[-1].np_random, np.random.Generator):
        bits = generator.bit_generator
        bits.state = type(bits)(derive_seed(seed, "np_random")).state


def _states() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state(legacy=False)
