"""A frame stack holds the last few observations side by side on the last axis, oldest first."""

from collections.abc import Sequence

import cv2
import numpy as np

from dopa_ext.core.specs import LEGAL, Arrays, PartSpec


def stacked_parts(parts: dict[str, PartSpec], stack_size: int) -> dict[str, PartSpec]:
    return {
        name: part
        if name == LEGAL
        else part._replace(shape=(*part.shape[:-1], part.shape[-1] * stack_size))
        for name, part in parts.items()
    }


def push_frames(stacks: Arrays, observation: Arrays) -> Arrays:
    """Gives new stacks that drop their oldest frame and end in `observation`."""
    return {
        name: _push(stacks[name], frame) if name in stacks else frame
        for name, frame in observation.items()
    }


def _push(stack: np.ndarray, frame: np.ndarray) -> np.ndarray:
    width = frame.shape[-1]
    if stack.shape[-1] == width:
        return frame
    # One flat shift moves every pixel's channels down, ten times faster than concatenating.
    pushed = np.empty(stack.shape, stack.dtype)
    pushed.reshape(-1)[:-width] = stack.reshape(-1)[width:]
    pushed[..., -width:] = frame
    return pushed


def join_frames(frames: Sequence[np.ndarray], out: np.ndarray) -> None:
    """Writes the stack of single `frames` into `out`."""
    if out.dtype == np.uint8 and out.ndim == 3 and out.shape[-1] == len(frames) <= 4:
        cv2.merge(frames, out)  # OpenCV is vectorised here, and NumPy copies byte by byte.
    else:
        np.concatenate(frames, axis=-1, out=out)
