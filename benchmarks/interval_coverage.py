"""Measures how often the report's 95% interval holds the true interquartile mean.

    python -m benchmarks.interval_coverage

The scores are normal, on five tasks whose means lie one standard deviation apart.
"""

import numpy as np

from dopa_ext.analysis.statistics import stratified_interval

MEANS = np.arange(-2.0, 3)[:, None]  # They are symmetric, so the true interquartile mean is 0.
TRIALS = 1000

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for seeds in (2, 3, 5, 10):
        scores = rng.normal(MEANS, size=(TRIALS, len(MEANS), seeds))
        held = sum(low <= 0 <= high for low, high in map(stratified_interval, scores))
        print(f"{seeds} seeds: {held / TRIALS:.0%}", flush=True)
