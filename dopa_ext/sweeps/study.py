"""A search keeps its trials in trials.json, and asks Optuna to propose them and to prune them.

Optuna gets a study in memory for each question. Its own storage would not hold the sampler's random
state, so a resumed search would not draw as an unbroken one does.
"""

import dataclasses
import json
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState, create_trial

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import begins, claim
from dopa_ext.runs.state_files import replace_durably, writing_to
from dopa_ext.sweeps.search_space import Dimension

_FORMAT = 1
_TRIALS_BEFORE_PRUNING = 3  # The median of fewer complete trials would say too little.
_DRAWS_FOR_A_NEW_TRIAL = 200
_STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    # The sampler ignores a failed trial, and ranks a pruned one without reports below all others.
    "failed": TrialState.PRUNED,
}


@dataclasses.dataclass
class Trial:
    number: int
    values: dict[str, Any]
    state: str = "running"
    score: float | None = None
    # After each iteration of each seed, a trial reports that place and its score so far.
    reports: list[tuple[int, float]] = dataclasses.field(default_factory=list)


class Study:
    """Every change is saved at once, so a kill loses and repeats no trial."""

    def __init__(self, base_dir: Path, space: Sequence[Dimension]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._path = base_dir / "trials.json"
        self._space = {dimension.key: dimension.distribution for dimension in space}
        self.trials: list[Trial] = []
        self._saving = threading.Lock()  # Trials end in threads of their own.

    def exists(self) -> bool:
        return self._path.exists()

    def load(self, setting: dict[str, Any]) -> None:
        """Refuses a folder whose trials are of another `setting`, since they would not compare."""
        self._setting = setting = {"--search": repr(sorted(self._space.items())), **setting}
        claim(self._path, begins(rb'\{\s*"dopa_ext_search": \d'), "--base_dir")
        if not self.exists():
            return
        try:
            saved = json.loads(self._path.read_bytes())
            self.trials = [Trial(**trial) for trial in saved["trials"]]
            changed = [name for name, value in setting.items() if saved["setting"][name] != value]
        except (ValueError, KeyError, TypeError):
            raise ConfigError(
                f"{self._path} is damaged. Restore it, or use a new --base_dir."
            ) from None
        if changed:
            raise began_otherwise(self._path.parent, changed[0])

    def propose(self) -> Trial | None:
        """Gives None if every draw repeats a trial, as when the lists' choices are used up."""
        study, number = self._optuna(), len(self.trials)
        for draw in range(_DRAWS_FOR_A_NEW_TRIAL):
            # The trial's number is the seed, so that a resumed search draws as an unbroken one.
            seed = number * _DRAWS_FOR_A_NEW_TRIAL + draw
            tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=5, constant_liar=True)
            study.sampler = optuna.samplers.RandomSampler(seed) if draw else tpe
            values = study.ask(self._space).params
            if all(values != trial.values for trial in self.trials):
                self.trials.append(Trial(number, values))
                self._save()
                return self.trials[-1]
        return None

    def is_poor(self, trial: Trial) -> bool:
        """Says whether even its best score so far is below the complete trials' median there."""
        pruner = optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING)
        return pruner.prune(self._optuna(), self._frozen(trial))

    def best(self) -> Trial | None:
        complete = (trial for trial in self.trials if trial.state == "complete")
        return max(complete, key=lambda trial: trial.score or 0.0, default=None)

    def end(self, trial: Trial, state: str) -> None:
        trial.score = None if state == "failed" else trial.reports[-1][1]
        trial.state = state
        self._save()

    def _save(self) -> None:
        with self._saving, writing_to(self._path.parent):
            trials = [dataclasses.asdict(trial) for trial in self.trials]
            content = {"dopa_ext_search": _FORMAT, "setting": self._setting, "trials": trials}
            replace_durably(self._path, json.dumps(content).encode())

    def _optuna(self) -> optuna.Study:
        study = optuna.create_study(direction="maximize")
        study.add_trials(map(self._frozen, self.trials))
        return study

    def _frozen(self, trial: Trial) -> optuna.trial.FrozenTrial:
        state = _STATES[trial.state]
        return create_trial(
            state=state,
            value=trial.score if state == TrialState.COMPLETE else None,
            params=trial.values,
            distributions=self._space,
            intermediate_values={} if trial.state == "failed" else dict(trial.reports),
        )


def began_otherwise(base_dir: Path, what: str) -> ConfigError:
    return ConfigError(
        f"The search in {base_dir} began with another {what}, so its trials would not compare with "
        "new ones. Give the same, or use a new --base_dir."
    )
