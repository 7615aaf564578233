"""A search's trials: kept in one file, with Optuna to propose them and to prune them."""

import dataclasses
import json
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
_TRIALS_BEFORE_PRUNING = 3  # Complete ones, whose median a trial must reach.
_DRAWS_FOR_A_NEW_TRIAL = 200
_STATES = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


@dataclasses.dataclass
class Trial:
    number: int
    values: dict[str, Any]
    state: str = "running"
    score: float | None = None
    # Its score so far, after each iteration of each seed: [place, score].
    reports: list[tuple[int, float]] = dataclasses.field(default_factory=list)


class Study:
    """Every change is saved at once, so a kill loses and repeats no trial."""

    def __init__(self, base_dir: Path, space: Sequence[Dimension]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._path = base_dir / "trials.json"
        self._space = {dimension.key: dimension.distribution for dimension in space}
        self.trials: list[Trial] = []

    def load(self, setting: dict[str, Any]) -> None:
        """Refuses a folder whose trials are of another `setting`, since they would not compare."""
        self._setting = setting = {"--search": repr(sorted(self._space.items())), **setting}
        claim(self._path, begins(rb'\{\s*"dopa_ext_search": \d'), "--base_dir")
        if not self._path.exists():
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
            raise ConfigError(
                f"The search in {self._path.parent} began with another {changed[0]}, so its trials "
                "would not compare with new ones. Give the same, or use a new --base_dir."
            )

    def propose(self) -> Trial | None:
        """None where every draw repeats a trial, as when all the choices of lists are used up."""
        study, number = self._optuna(), len(self.trials)
        for draw in range(_DRAWS_FOR_A_NEW_TRIAL):
            # Seeded by the trial's number, so that a resumed search draws as an unbroken one.
            seed = number * _DRAWS_FOR_A_NEW_TRIAL + draw
            tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=5, constant_liar=True)
            study.sampler = optuna.samplers.RandomSampler(seed) if draw else tpe
            values = study.ask(self._space).params
            if all(values != trial.values for trial in self.trials):
                self.trials.append(Trial(number, values))
                self.save()
                return self.trials[-1]
        return None

    def is_poor(self, trial: Trial) -> bool:
        """Whether even its best score so far is below the complete trials' median at its place."""
        pruner = optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING)
        return pruner.prune(self._optuna(), self._frozen(trial))

    def best(self) -> Trial | None:
        complete = (trial for trial in self.trials if trial.state == "complete")
        return max(complete, key=lambda trial: trial.score or 0.0, default=None)

    def save(self) -> None:
        trials = [dataclasses.asdict(trial) for trial in self.trials]
        content = {"dopa_ext_search": _FORMAT, "setting": self._setting, "trials": trials}
        with writing_to(self._path.parent):
            replace_durably(self._path, json.dumps(content).encode())

    def _optuna(self) -> optuna.Study:
        study = optuna.create_study(direction="maximize")
        study.add_trials(map(self._frozen, self.trials))
        return study

    def _frozen(self, trial: Trial) -> optuna.trial.FrozenTrial:
        return create_trial(
            state=_STATES[trial.state],
            value=trial.score if trial.state == "complete" else None,
            params=trial.values,
            distributions=self._space,
            intermediate_values=dict(trial.reports),
        )
