"""Closed forms of what Dopamine does where we differ from it on purpose."""

import numpy as np

from benchmarks.parity.inputs import Arrays, episodes, full_windows
from benchmarks.parity.runners import Trial


def priorities(trial: Trial) -> Arrays:
    """After 20 updates of Rainbow, every priority is still 1.

    In version 4.1.2 the base class's constructor runs last, and sets the scheme to 'uniform'.
    """
    return {"priorities": np.ones(len(full_windows(episodes(), 3)))}


def recycling(trial: Trial) -> Arrays:
    """Channel 5 of 64 is recycled, in a map of four positions. All moments were 1.

    The map is flattened with its channels last, so that channel feeds the rows 5 + 64 p of the
    dense layer. Dopamine zeroes the rows 4 x 5 + p, and keeps the moment of the channel's bias.
    """
    return {"zeroed rows": 4 * 5 + np.arange(4), "bias moment": np.ones(1)}


def episode_end(trial: Trial) -> Arrays:
    """An episode terminates after nine steps, with three-step returns and stacks of four.

    Step t shows t + 1, and pays 1. Dopamine marks step 5 as terminal, though a reward lies beyond
    its three, and stores it four times, each with one frame fewer. Steps 6 and 7 keep only their
    newest frame. Step 8 is lost.
    """
    steps = np.array([0, 1, 2, 3, 4, 5, 5, 5, 5, 6, 7])
    frames = np.array([4, 4, 4, 4, 4, 4, 3, 2, 1, 1, 1])
    ages = np.arange(3, -1, -1)
    return {
        "stacks": (steps[:, None] + 1 - ages).clip(0) * (ages < frames[:, None]),
        "reward": (1 - 0.99 ** np.minimum(3, 9 - steps)) / (1 - 0.99),
        "terminal": steps >= 5,
    }
