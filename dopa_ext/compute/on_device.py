"""Results that stay on the device until something needs them, so that nobody waits for a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dopa_ext.compute.backend import tf


class OnDevice(np.lib.mixins.NDArrayOperatorsMixin):
    """A tensor that is copied to the host on first use, and then behaves as that array."""

    def __init__(self, tensor: tf.Tensor) -> None:
        self.tensor = tensor

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.tensor.numpy(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        arrays = [np.asarray(x) if isinstance(x, OnDevice) else x for x in inputs]
        return getattr(ufunc, method)(*arrays, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # NumPy must not take a view of an array that is then freed.
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __len__(self) -> int:
        return len(self.tensor)

    def __float__(self) -> float:
        return float(np.asarray(self))


def read_together(tables: Sequence[Any]) -> list[np.ndarray]:
    """Reads float32 arrays in one transfer, whether they are on the device or not."""
    tensors = [table.tensor if isinstance(table, OnDevice) else table for table in tables]
    flat = tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0).numpy()
    parts = np.split(flat, np.cumsum([np.prod(tensor.shape) for tensor in tensors[:-1]], dtype=int))
    return [part.reshape(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]
