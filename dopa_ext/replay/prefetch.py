"""Decompresses the next batch's images on a second thread, while the agent learns and acts.

The thread gets only immutable bytes, and its rows count only where the batch that is really drawn
has the same bytes. So no result depends on the guess, or on timing.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import zstandard

from dopa_ext.core.frames import join_frames

_ALIGNMENT = 64  # TensorFlow takes such an array without a copy.


class Stacker:
    """Turns compressed frames [rows, stack] into stacks [rows, height, width, channels]."""

    def __init__(self, blank: np.ndarray) -> None:
        self._blank = blank
        # Once glibc has freed a block this large, it stops handing smaller ones back to the
        # system. Else every batch would fault its pages in anew.
        np.empty(30 * 2**20, np.uint8)
        # A decompressor serves one thread.
        self._own, self._threads = zstandard.ZstdDecompressor(), zstandard.ZstdDecompressor()
        self._pool = ThreadPoolExecutor(1, "prefetch")  # Its thread ends when this is freed.
        self._guess: tuple[np.ndarray, Future[np.ndarray]] | None = None
        self.guesses_unused = 0  # This counts the guesses since one was last used.

    def expect(self, frames: np.ndarray) -> None:
        self._guess = frames, self._pool.submit(self._stacks, frames, self._threads)
        self.guesses_unused += 1

    def stacks(self, frames: np.ndarray) -> np.ndarray:
        if self._guess is not None and self._guess[0].shape == frames.shape:
            wrong = (self._guess[0] != frames).any(axis=1)
            if 2 * np.count_nonzero(wrong) <= len(wrong):
                stacks, self._guess, self.guesses_unused = self._guess[1].result(), None, 0
                if wrong.any():
                    stacks[wrong] = self._stacks(frames[wrong], self._own)
                return stacks
        return self._stacks(frames, self._own)

    def _stacks(self, frames: np.ndarray, decompressor: zstandard.ZstdDecompressor) -> np.ndarray:
        """Decompresses in a few large calls, which leave the GIL to the other thread."""
        (rows, depth), (height, width, channels) = frames.shape, self._blank.shape
        places: dict[bytes, int] = {}
        order = [places.setdefault(frame, len(places)) for frame in frames.T.ravel().tolist()]
        raw: Any = decompressor.multi_decompress_to_buffer(list(places))
        data = b"".join([raw[place] for place in range(len(places))])
        distinct = np.frombuffer(data, self._blank.dtype).reshape(len(places), -1)
        planes = distinct.take(order, axis=0).reshape(depth, -1, width, channels)
        stacks = _aligned((rows * height, width, channels * depth), self._blank.dtype)
        join_frames(list(planes), stacks)
        return stacks.reshape(rows, height, width, -1)


def _aligned(shape: tuple[int, int, int], dtype: np.dtype) -> np.ndarray:
    size = shape[0] * shape[1] * shape[2] * dtype.itemsize
    room = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % _ALIGNMENT)
