"""Observations are encoded, and actions are decoded, with these few array operations alone.

An exported policy runs the same code with TensorFlow's operations, so it cannot disagree with
training about what the network sees.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class ArrayOps(NamedTuple):
    cast: Callable[[Any, Any], Any]  # The result never shares memory with the input.
    reshape: Callable[[Any, Sequence[int]], Any]
    transpose: Callable[[Any, Sequence[int]], Any]
    take_columns: Callable[[Any, np.ndarray], Any]
    join_columns: Callable[[Sequence[Any]], Any]
    clip: Callable[[Any, np.ndarray, np.ndarray], Any]
    round: Callable[[Any], Any]


NUMPY = ArrayOps(
    cast=lambda array, dtype: np.array(array, dtype, order="C"),
    reshape=np.ndarray.reshape,
    transpose=np.ndarray.transpose,
    take_columns=lambda array, columns: array.take(columns, axis=1),
    join_columns=lambda arrays: np.concatenate(arrays, axis=1),
    clip=lambda array, low, high: np.minimum(np.maximum(array, low), high),
    round=np.rint,
)
