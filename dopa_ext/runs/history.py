"""The finished iterations, and the one in progress."""

import logging
from typing import Any

import numpy as np

from dopa_ext.core.averages import Averages
from dopa_ext.core.state import State
from dopa_ext.envs.tracked import Episode

Metrics = dict[str, Any]
_PHASES = ("train", "eval")


class Phase:
    """The training or the evaluation of the iteration in progress."""

    def __init__(self, steps: int = 0, seconds: float = 0.0, episodes: Any = ()) -> None:
        self.steps, self.seconds = steps, seconds
        self.episodes = [Episode(float(total), int(length)) for total, length in episodes]

    @property
    def mean_return(self) -> float | None:
        return mean_return(self.episodes)

    def episode_table(self) -> np.ndarray:
        return np.array(self.episodes, np.float64).reshape(-1, 2)

    def get_state(self) -> State:
        return {"steps": self.steps, "seconds": self.seconds, "episodes": self.episode_table()}


class History:
    def __init__(self) -> None:
        self.rows: list[Metrics] = []
        self.train, self.eval = Phase(), Phase()
        self.scalars = Averages()  # The agent's, over the iteration in progress.
        self._episodes = {phase: np.zeros((0, 2)) for phase in _PHASES}  # Of all rows, in order.

    def finish_iteration(self, steps: int, agent_metrics: Metrics) -> Metrics:
        elapsed = self.rows[-1]["elapsed_seconds"] if self.rows else 0.0
        row = {
            "iteration": len(self.rows),
            "steps": steps,
            "train_return": self.train.mean_return,
            "train_episodes": len(self.train.episodes),
            "eval_return": self.eval.mean_return,
            "eval_episodes": len(self.eval.episodes),
            "train_steps_per_second": self.train.steps / self.train.seconds,
            "elapsed_seconds": elapsed + self.train.seconds + self.eval.seconds,
        }
        reported = {**self.scalars.drain(), **agent_metrics}
        for name in sorted(reported.keys() & row.keys()):
            logging.warning(f"The agent's metric '{name}' has a name of the Runner's. Rename it.")
        row |= {name: value for name, value in reported.items() if name not in row}
        self.rows.append(row)
        for name, phase in zip(_PHASES, (self.train, self.eval), strict=True):
            self._episodes[name] = np.concatenate([self._episodes[name], phase.episode_table()])
        self.train, self.eval = Phase(), Phase()
        return row

    def newest_is_best(self) -> bool:
        """By evaluation return or, without evaluation, by training return. Later wins a tie."""
        key = "eval_return" if self.rows[-1]["eval_episodes"] else "train_return"
        scores = [row[key] for row in self.rows if row[key] is not None]
        return self.rows[-1][key] is not None and scores[-1] == max(scores)

    def dopamine_log(self) -> dict[str, dict[str, list[float]]]:
        """What Dopamine pickles as logs/log_N."""
        log = {}
        ends = dict.fromkeys(_PHASES, 0)
        for row in self.rows:
            entry = {"train_average_steps_per_second": [row["train_steps_per_second"]]}
            for phase in _PHASES:
                start, ends[phase] = ends[phase], ends[phase] + row[f"{phase}_episodes"]
                returns, lengths = self._episodes[phase][start : ends[phase]].T
                entry[f"{phase}_episode_returns"] = returns.tolist()
                entry[f"{phase}_episode_lengths"] = lengths.astype(int).tolist()
                entry[f"{phase}_average_return"] = [row[f"{phase}_return"]] if len(returns) else []
            log[f"iteration_{row['iteration']}"] = entry
        return log

    def get_state(self) -> State:
        return {
            "rows": self.rows,
            "episodes": self._episodes,
            "train": self.train.get_state(),
            "eval": self.eval.get_state(),
            "scalars": self.scalars.get_state(),
        }

    def set_state(self, state: State) -> None:
        self.rows, self._episodes = state["rows"], state["episodes"]
        self.train, self.eval = Phase(**state["train"]), Phase(**state["eval"])
        self.scalars.set_state(state["scalars"])


def mean_return(episodes: list[Episode]) -> float | None:
    return sum(episode.total_reward for episode in episodes) / len(episodes) if episodes else None
