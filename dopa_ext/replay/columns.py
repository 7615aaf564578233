"""One field of every stored step, plain or compressed."""

import itertools
import math
import sys

import numpy as np
import zstandard

from dopa_ext.core.specs import PartSpec
from dopa_ext.core.state import State
from dopa_ext.replay.prefetch import Stacker

_MIN_BYTES_TO_COMPRESS = 1024  # Below this, Python's cost per object outweighs the saving.


class Codec:
    def __init__(self) -> None:
        self._compressor = zstandard.ZstdCompressor(level=3)
        self.decompress = zstandard.ZstdDecompressor().decompress

    def compress(self, data: bytes) -> bytes:
        # The copy frees the compressor's much larger output buffer.
        return bytes(memoryview(self._compressor.compress(data)))


def join_bytes(items: list[bytes]) -> State:
    return {
        "data": np.frombuffer(b"".join(items), np.uint8),
        "lengths": np.fromiter(map(len, items), np.uint32, len(items)),
    }


def split_bytes(state: State) -> list[bytes]:
    data, edges = state["data"].tobytes(), [0, *np.cumsum(state["lengths"]).tolist()]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


class PlainColumn:
    def __init__(self, part: PartSpec, size: int) -> None:
        self.values = np.zeros((size, *part.shape), part.dtype)

    def write(self, start: int, values: np.ndarray) -> None:
        self.values[start : start + len(values)] = values

    def stacks(self, slots: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Gives the values at `slots` [batch, stack] as stacks, with zeros where not `present`."""
        frames = self.values.take(slots, axis=0)
        frames[~present] = 0
        if slots.shape[1] == 1:
            return frames[:, 0]
        return np.concatenate(list(frames.swapaxes(0, 1)), axis=-1)

    def mean_bytes(self, slots: np.ndarray) -> float:
        return self.values[0].nbytes

    def dump(self, slots: np.ndarray) -> State:
        return {"values": self.values[slots]}

    def load(self, slots: np.ndarray, state: State, skip: int) -> None:
        self.values[slots] = state["values"][skip:]


class CompressedColumn:
    """Compresses each image alone and losslessly, so that any one can be read quickly."""

    def __init__(self, part: PartSpec, size: int) -> None:
        self.values = np.full(size, b"", object)
        self._codec, blank = Codec(), np.zeros(part.shape, part.dtype)
        self._blank = np.array(self._codec.compress(blank.tobytes()), object)
        self.stacker = Stacker(blank)

    def write(self, start: int, values: np.ndarray) -> None:
        for slot, frame in enumerate(values, start):
            self.values[slot] = self._codec.compress(frame.tobytes())

    def stacks(self, slots: np.ndarray, present: np.ndarray) -> np.ndarray:
        return self.stacker.stacks(np.where(present, self.values[slots], self._blank))

    def expect(self, slots: np.ndarray, present: np.ndarray) -> None:
        """Starts on frames that `stacks` will probably ask for. Some may not be written yet."""
        frames = self.values[slots]
        self.stacker.expect(np.where(present & frames.astype(bool), frames, self._blank))

    def mean_bytes(self, slots: np.ndarray) -> float:
        return self.values.itemsize + sum(map(sys.getsizeof, self.values[slots])) / len(slots)

    def dump(self, slots: np.ndarray) -> State:
        return join_bytes(self.values[slots].tolist())

    def load(self, slots: np.ndarray, state: State, skip: int) -> None:
        self.values[slots] = np.array(split_bytes(state)[skip:], object)


Column = PlainColumn | CompressedColumn


def make_column(part: PartSpec, size: int) -> Column:
    compress = len(part.shape) == 3 and _raw_bytes(part) >= _MIN_BYTES_TO_COMPRESS
    return CompressedColumn(part, size) if compress else PlainColumn(part, size)


def bytes_per_slot(part: PartSpec, example: np.ndarray) -> int:
    """Gives the memory that one value like `example` takes in a column."""
    column = make_column(part, 1)
    column.write(0, example[None])
    return int(column.mean_bytes(np.zeros(1, int)))


def _raw_bytes(part: PartSpec) -> int:
    return math.prod(part.shape) * np.dtype(part.dtype).itemsize
