"""Prints d3rlpy's TD3+BC updates a second, on data of Hopper's shapes. speed.py runs it."""

import sys
import time

import d3rlpy
import numpy as np

WARM_UP = 100


def main(_case: str, seconds: str) -> None:
    rng, count = np.random.default_rng(0), 20_000
    observations, actions = rng.normal(size=(count, 11)), rng.uniform(-1, 1, (count, 3))
    arrays = (observations, actions, rng.random(count), np.arange(count) % 100 == 99)
    data = d3rlpy.dataset.MDPDataset(*(array.astype(np.float32) for array in arrays))
    # Its defaults are the paper's: 256-256, batch 256, and the actor at every second update.
    scaler, marks = d3rlpy.preprocessing.StandardObservationScaler(), []
    agent = d3rlpy.algos.TD3PlusBCConfig(observation_scaler=scaler).create()

    def timed(*_) -> None:
        marks.append(time.perf_counter())
        if len(marks) > WARM_UP and marks[-1] > marks[WARM_UP] + float(seconds):
            print((len(marks) - WARM_UP - 1) / (marks[-1] - marks[WARM_UP]))
            sys.exit()

    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    agent.fit(data, 10**9, n_steps_per_epoch=10**9, callback=timed, **quiet)


if __name__ == "__main__":
    main(*sys.argv[1:])
