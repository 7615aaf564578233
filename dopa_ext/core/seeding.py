"""Derives independent random streams from the run's one seed."""

import zlib

import numpy as np


def derive_seed(seed: int, *path: str | int) -> int:
    """Gives a 31-bit seed for the stream that `path` names.

    Hashing, unlike `seed + index`, keeps neighbouring runs from sharing streams.
    """
    key = [zlib.crc32(step.encode()) if isinstance(step, str) else step for step in path]
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0] >> 1)


def random_stream(seed: int, *path: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *path))
