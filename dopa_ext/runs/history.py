"""Keeps the metrics and episodes of the finished iterations, and of the one in progress."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dopa_ext.core.averages import Averages
from dopa_ext.core.errors import RunError
from dopa_ext.core.state import Segment, State
from dopa_ext.envs.outcomes import SUCCESS, Episode, info_metrics

Metrics = dict[str, Any]
_PHASES = ("train", "eval")
_LEAST_SEGMENT_ROWS = 32


class Phase:
    """A phase is the training or the evaluation of the iteration in progress."""

    def __init__(
        self, steps: int = 0, seconds: float = 0.0, episodes: Any = (), numbers: Any = None
    ) -> None:
        self.steps, self.seconds = steps, seconds
        self.episodes = [Episode(float(total), int(length)) for total, length in episodes]
        self.numbers = Averages()  # These average the numbers in the episodes' last infos.
        self.numbers.set_state(numbers or {})

    def add(self, episodes: list[Episode]) -> None:
        self.episodes += episodes
        for episode in episodes:
            self.numbers.add(episode.numbers)

    @property
    def mean_return(self) -> float | None:
        return mean_return(self.episodes)

    def episode_table(self) -> np.ndarray:
        return np.array([episode[:2] for episode in self.episodes], np.float64).reshape(-1, 2)

    def get_state(self) -> State:
        return {
            "steps": self.steps,
            "seconds": self.seconds,
            "episodes": self.episode_table(),
            "numbers": self.numbers.get_state(),
        }


class History:
    def __init__(self, info_keys: Sequence[str] = ()) -> None:
        self._info_keys = info_keys
        self.rows: list[Metrics] = []
        self.train, self.eval = Phase(), Phase()
        self.scalars = Averages()  # These average what the agent reports in this iteration.
        # Each phase has a table of its episodes' returns and lengths for each row.
        self._episodes: dict[str, list[np.ndarray]] = {p: [] for p in _PHASES}
        self._best: dict[str, float] = {}  # This holds each phase's highest mean return so far.
        self._own_names = {*self._own_metrics(0), *(f"{phase}_{SUCCESS}" for phase in _PHASES)}

    def finish_iteration(self, steps: int, agent_metrics: Metrics) -> Metrics:
        reported = {**self.scalars.drain(), **agent_metrics}
        self.check_names(reported)
        row = self._own_metrics(steps) | reported
        self._append(row, [self.train.episode_table(), self.eval.episode_table()])
        self.train, self.eval = Phase(), Phase()
        return row

    def check_names(self, names: Iterable[str]) -> None:
        """Refuses a metric of the agent's that would take the place of one of the Runner's."""
        if taken := sorted(self._own_names.intersection(names)):
            raise RunError(
                f"The agent reports a metric named '{taken[0]}', and the Runner writes one of that "
                "name too. Give the agent's another name, and run the same command again."
            )

    def newest_is_best(self, evaluates: bool) -> bool:
        """Says whether no earlier iteration had a higher mean return than the newest.

        It compares evaluation returns, or training returns while there has been no evaluation.
        """
        phase = "eval" if evaluates and "eval" in self._best else "train"
        return phase in self._best and self.rows[-1][f"{phase}_return"] == self._best[phase]

    def dopamine_log(self) -> dict[str, dict[str, list[float]]]:
        """Gives the dictionary that Dopamine pickles as logs/log_N."""
        log = {}
        for i, row in enumerate(self.rows):
            entry = {"train_average_steps_per_second": [row["train_steps_per_second"]]}
            for phase in _PHASES:
                returns, lengths = self._episodes[phase][i].T
                entry[f"{phase}_episode_returns"] = returns.tolist()
                entry[f"{phase}_episode_lengths"] = lengths.astype(int).tolist()
                entry[f"{phase}_average_return"] = [row[f"{phase}_return"]] if len(returns) else []
            log[f"iteration_{row['iteration']}"] = entry
        return log

    def get_state(self) -> State:
        """Puts the older rows in segments, one for each binary digit of the number of rows.

        So a save writes few rows, and lists few files, however long the run is.
        """
        count, start, segments = len(self.rows), 0, []
        while count - start >= _LEAST_SEGMENT_ROWS:
            end = start + 2 ** ((count - start).bit_length() - 1)
            read = functools.partial(self._dump, start, end)
            segments.append(Segment(f"history-{start}-{end}", read, essential=True))
            start = end
        return {
            "segments": segments,
            **self._dump(start, count),
            "train": self.train.get_state(),
            "eval": self.eval.get_state(),
            "scalars": self.scalars.get_state(),
        }

    def set_state(self, state: State) -> None:
        """Fills a new, empty History."""
        for part in [*(segment.read() for segment in state["segments"]), state]:
            ends = {p: np.cumsum([row[f"{p}_episodes"] for row in part["rows"]]) for p in _PHASES}
            tables = [np.split(part["episodes"][p], ends[p])[:-1] for p in _PHASES]
            for row, *episodes in zip(part["rows"], *tables, strict=True):
                self._append(row, episodes)
        self.train, self.eval = Phase(**state["train"]), Phase(**state["eval"])
        self.scalars.set_state(state["scalars"])

    def _own_metrics(self, steps: int) -> Metrics:
        train, before = self.train, self.rows[-1] if self.rows else {}
        row = {
            "iteration": len(self.rows),
            "steps": steps,
            "train_return": train.mean_return,
            "train_episodes": len(train.episodes),
            "eval_return": self.eval.mean_return,
            "eval_episodes": len(self.eval.episodes),
            "train_steps_per_second": train.steps / train.seconds if train.steps else None,
            "elapsed_seconds": before.get("elapsed_seconds", 0) + train.seconds + self.eval.seconds,
        }
        # Once a task has given `is_success`, a phase in which no episode does has a rate of 0.
        phases = {"train": train, "eval": self.eval}
        tells = any(
            f"{name}_{SUCCESS}" in before or SUCCESS in phase.numbers.get_state()
            for name, phase in phases.items()
        )
        keys = [*self._info_keys, SUCCESS] if tells else self._info_keys
        for name, phase in phases.items():
            means = info_metrics(phase.numbers, len(phase.episodes), keys)
            row |= {f"{name}_{key}": value for key, value in means.items()}
        return row

    def _append(self, row: Metrics, episodes: list[np.ndarray]) -> None:
        self.rows.append(row)
        for phase, table in zip(_PHASES, episodes, strict=True):
            self._episodes[phase].append(table)
            if (score := row[f"{phase}_return"]) is not None:
                self._best[phase] = max(score, self._best.get(phase, -np.inf))

    def _dump(self, start: int, end: int) -> State:
        episodes = {
            phase: np.concatenate([np.zeros((0, 2)), *tables[start:end]])
            for phase, tables in self._episodes.items()
        }
        return {"rows": self.rows[start:end], "episodes": episodes}


def mean_return(episodes: list[Episode]) -> float | None:
    return sum(episode.total_reward for episode in episodes) / len(episodes) if episodes else None
