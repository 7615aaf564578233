"""Decides what a run shows in TensorBoard, and under which tags."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dopa_ext.agents.bases.protocol import Player
from dopa_ext.configuration.operative import OperativeConfig
from dopa_ext.core.state import State
from dopa_ext.envs.outcomes import SUCCESS
from dopa_ext.runs.events import EventWriter
from dopa_ext.runs.history import History, Metrics, mean_return

_DOPAMINE_TAGS = {
    "Train/NumEpisodes": "train_episodes",
    "Train/AverageReturns": "train_return",
    "Train/AverageStepsPerSecond": "train_steps_per_second",
    "Eval/NumEpisodes": "eval_episodes",
    "Eval/AverageReturns": "eval_return",
}


class Summaries:
    """Nothing is written before `open`, which the loop calls once a checkpoint exists."""

    def __init__(self, agent: Player, history: History, info_keys: Sequence[str]) -> None:
        self._agent, self._history = agent, history
        self._info = [f"{p}_{key}" for p in ("train", "eval") for key in (SUCCESS, *info_keys)]
        self._events: Any = None
        self._mark: State = {}
        self._episodes_shown = 0  # Earlier points have covered this many of the iteration's.

    def open(self, folder: Path, config: OperativeConfig) -> None:
        self._events = EventWriter(folder, self._mark)
        self._events.text("operative_config", config.text(), self._agent.steps)
        self._events.hyperparameters(config.as_json())

    def close(self) -> None:
        if self._events is not None:
            self._events.close()

    def add_point(self) -> dict[str, float]:
        """Writes and gives the agent's averages, and the mean return, since the last point."""
        scalars = self._history.scalars.absorb(self._agent.averages)
        self._history.check_names(scalars)
        episodes = self._history.train.episodes[self._episodes_shown :]
        self._episodes_shown += len(episodes)
        values = {f"Agent/{name}": value for name, value in scalars.items()}
        if (score := mean_return(episodes)) is not None:
            values["ByStep/TrainReturn"] = score
        self._events.scalars(values, self._agent.steps)
        return values

    def add_iteration(self, row: Metrics, diagnosis: Mapping[str, Any]) -> None:
        steps, self._episodes_shown = self._agent.steps, 0
        for name, value in diagnosis.items():
            if np.ndim(value):
                self._events.histogram(f"Agent/{name}", value, steps)
        tags = {tag: row[key] for tag, key in _DOPAMINE_TAGS.items()}
        self._events.scalars(tags, row["iteration"])
        by_step = {f"Agent/{name}": value for name, value in numbers_in(diagnosis).items()}
        by_step |= {f"Info/{key}": row[key] for key in self._info if key in row}
        self._events.scalars({**by_step, "ByStep/EvalReturn": row["eval_return"]}, steps)

    def get_state(self) -> State:
        if self._events is not None:
            self._mark = self._events.mark()
        return {"events": self._mark, "episodes_shown": self._episodes_shown}

    def set_state(self, state: State) -> None:
        self._mark, self._episodes_shown = state["events"], state["episodes_shown"]


def numbers_in(diagnosis: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the single numbers from `Agent.diagnose`, and leaves out its histograms."""
    return {name: np.asarray(x).item() for name, x in diagnosis.items() if not np.ndim(x)}
