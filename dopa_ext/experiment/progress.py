"""Shows a run's progress as a bar on a terminal, and as plain lines anywhere else."""

import logging
import sys
import time

from tqdm import tqdm

from dopa_ext.runs.history import Metrics

_SECONDS_BETWEEN_LINES = 60


class Progress:
    def __init__(self, done: int, total: int) -> None:
        self._total, self._first, self._started = total, done, time.monotonic()
        self._last_line = self._started
        self._bar = tqdm(
            initial=done,
            total=total,
            unit="step",
            unit_scale=True,
            smoothing=0.02,
            dynamic_ncols=True,
            disable=not sys.stderr.isatty(),
        )

    def update(self, steps: int, activity: str) -> None:
        now = time.monotonic()
        if not self._bar.disable:
            self._bar.set_description_str(activity, refresh=steps == self._bar.n)
            self._bar.update(steps - self._bar.n)
        elif now - self._last_line >= _SECONDS_BETWEEN_LINES and steps > self._first:
            self._last_line = now
            left = (self._total - steps) * (now - self._started) / (steps - self._first)
            logging.info(
                f"{activity}: step {steps:,} of {self._total:,}, {tqdm.format_interval(left)} left"
            )

    def iteration(self, row: Metrics) -> None:
        returns = [
            f"{phase} return {row[f'{phase}_return']:.4g} ({row[f'{phase}_episodes']} episodes)"
            for phase in ("train", "eval")
            if row[f"{phase}_episodes"]
        ]
        speed = f"{row['train_steps_per_second']:,.0f} steps/s"
        self._last_line = time.monotonic()
        with tqdm.external_write_mode(sys.stderr):
            logging.info(
                ", ".join([f"iteration {row['iteration']}: step {row['steps']:,}", *returns, speed])
            )

    def close(self) -> None:
        self._bar.close()
