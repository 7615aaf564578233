"""What a search runs: each trial's runs, the check before any, and the best one's gin file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dopa_ext.configuration.files import read_statements
from dopa_ext.configuration.statements import Binding
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import begins, claim, claim_folder
from dopa_ext.runs.run_folder import CONFIG
from dopa_ext.runs.state_files import replace_durably, writing_to
from dopa_ext.sweeps.checking import check
from dopa_ext.sweeps.plan import SEED, Run, make_plan
from dopa_ext.sweeps.search_space import Dimension
from dopa_ext.sweeps.study import Trial

_BEST_HEADING = "# The best trial of a search by dopa_ext.tune."
# They belong to one run, or one machine. 'auto' and None settle them anew.
_OF_ONE_RUN = (SEED, "Runner.num_threads", "Runner.device", "Runner.schedule_steps")


class SearchPlan(NamedTuple):
    base_dir: Path
    space: Sequence[Dimension]
    gin_files: Sequence[str]
    gin_bindings: Sequence[str]
    seeds: str | None

    @property
    def best_file(self) -> Path:
        return self.base_dir / "best.gin"

    def runs_of(self, trial: Trial) -> list[Run]:
        return self._runs(self.base_dir / f"trial={trial.number}", self.space, trial.values)

    def check(self, gpus: Sequence[str], elsewhere: bool) -> dict[str, Any]:
        """Builds a run at each range's ends, and with each choice. Gives what must not change."""
        keys = [each.key for each in self.space]
        if twice := [key for key in keys if keys.count(key) > 1 or key == SEED]:
            way_out = "Give seeds in --seeds" if twice[0] == SEED else "Give it once"
            raise ConfigError(f"--search cannot take {twice[0]} like this. {way_out}.")
        probes, space = [], sorted(self.space, key=lambda each: each.key)
        for i in range(max(len(each.extremes()) for each in space)):
            values = {each.key: each.extremes()[min(i, len(each.extremes()) - 1)] for each in space}
            runs = self._runs(self.base_dir, space, values)
            probes.append(runs[0]._replace(folder=self.base_dir / "trial=none" / "--search"))
        signatures = [run.signature for run in check(probes, gpus, elsewhere)]
        seeds = [run.seed for run in runs]
        if seeds == [None]:
            seeds = [binding.value for binding in self._given() if binding.key == SEED][-1:]
        return {"--seeds": seeds, "configuration": signatures}

    def claim(self) -> None:
        claim_folder(self.base_dir, "--base_dir")
        claim(self.best_file, begins(_BEST_HEADING.encode()), "--base_dir")

    def claim_trials(self, numbers: range) -> None:
        for folder in (self.base_dir / f"trial={number}" for number in numbers):
            if folder.is_symlink() or folder.exists():
                raise ConfigError(
                    f"{folder} exists, but is no trial of this search, so it stays as it is. Move "
                    "it away, or choose another --base_dir."
                )

    def write_best(self, best: Trial) -> None:
        bound = ({binding.key for binding in self._given()} | best.values.keys()) - {SEED}
        dropped = tuple(f"{key} = " for key in _OF_ONE_RUN if key not in bound)
        with writing_to(self.base_dir):
            config = (self.runs_of(best)[0].folder / CONFIG).read_text(encoding="utf-8-sig")
            lines = [line for line in config.splitlines()[1:] if not line.startswith(dropped)]
            replace_durably(self.best_file, "\n".join([_BEST_HEADING, *lines, ""]).encode())

    def _given(self) -> list[Binding]:
        statements = read_statements(self.gin_files, self.gin_bindings)
        return [statement for statement in statements if isinstance(statement, Binding)]

    def _runs(self, folder: Path, space: Sequence[Dimension], values: dict[str, Any]) -> list[Run]:
        bindings = [*self.gin_bindings, *(each.binding(values[each.key]) for each in space)]
        runs = make_plan(folder, self.gin_files, bindings, [], self.seeds, False)
        return [run._replace(axes=len(space)) for run in runs]
