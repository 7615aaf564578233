"""Measures how far two sides' outputs lie apart, and shrinks outputs for a recording."""

import math
import zlib
from pathlib import Path

import numpy as np

from benchmarks.parity.inputs import Arrays, stream

RECORDED = Path(__file__).parent / "recorded"
TOLERANCE = 1e-4
_MOST_KEPT, _SUMS = 160, 32


def largest_error(ours: Arrays, reference: Arrays) -> tuple[float, str]:
    """Gives the largest relative error, and the name of the array that has it."""
    names = {name for name in ours.keys() | reference.keys() if _is_output(name)}
    return max((_error(ours[name], reference[name]), name) for name in names)


def digest(outputs: Arrays) -> Arrays:
    """Shrinks each large output to a few numbers, which depend on all of its entries."""
    return {name: _shrunk(x) if _is_output(name) else x for name, x in outputs.items()}


def load(path: Path) -> Arrays:
    with np.load(path) as file:
        return dict(file)


def _is_output(name: str) -> bool:
    return name != "source" and not name.startswith("draws/")


def _error(ours: np.ndarray, reference: np.ndarray) -> float:
    """Floats have the largest difference over the largest entry. Integers must be identical."""
    if ours.shape != reference.shape or not np.isfinite([ours, reference]).all():
        return math.inf
    if reference.dtype.kind != "f":
        return 0.0 if np.array_equal(ours, reference) else math.inf
    return float(np.abs(ours - reference).max() / np.abs(reference).max())


def _shrunk(values: np.ndarray) -> np.ndarray:
    if values.size <= _MOST_KEPT:
        return values
    if values.dtype.kind != "f":
        return np.array([zlib.crc32(values.astype("<i8").tobytes())])
    signed = values.ravel() * (2 * stream("signs").randint(2, size=values.size, dtype=np.int8) - 1)
    starts = np.arange(_SUMS) * values.size // _SUMS
    return np.add.reduceat(signed, starts, dtype=np.float64).astype(np.float32)
