"""A search's flags give each trial's runs, the check before any, and the best one's gin file."""

import itertools
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dopa_ext.configuration.files import read_statements
from dopa_ext.configuration.statements import Binding
from dopa_ext.configuration.user_code import Code, digests
from dopa_ext.core.drafts import write_files
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import begins, claim, claim_folder, is_ours
from dopa_ext.runs.run_folder import CONFIG, read_code_digests, read_config
from dopa_ext.sweeps.checking import check, signature
from dopa_ext.sweeps.plan import make_plan
from dopa_ext.sweeps.run import SEED, Run
from dopa_ext.sweeps.search_space import Dimension
from dopa_ext.sweeps.study import Study, Trial, began_otherwise

_BEST_HEADING = "# The best trial of a search by dopa_ext.tune."
_OUR_BEST = begins(_BEST_HEADING.encode())
# These belong to one run or one machine, so best.gin leaves them to be chosen anew.
_OF_ONE_RUN = (SEED, "Runner.num_threads", "Runner.device", "Runner.schedule_steps")


class SearchPlan(NamedTuple):
    base_dir: Path
    space: Sequence[Dimension]
    gin_files: Sequence[str]
    gin_bindings: Sequence[str]
    seeds: str | None
    code: Code | None = None  # `checked` fills in the user's code that the trials use.

    @property
    def best_file(self) -> Path:
        return self.base_dir / "best.gin"

    def runs_of(self, trial: Trial) -> list[Run]:
        return self._runs(self.base_dir / f"trial={trial.number}", self.space, trial.values)

    def chosen_seeds(self) -> list[int | None]:
        seeds = [run.seed for run in self._runs(self.base_dir, [], {})]
        bound = [binding.value for binding in self._given() if binding.key == SEED]
        return bound[-1:] if seeds == [None] else seeds

    def open(self, study: Study, count: int) -> None:
        """Loads the trials so far, and refuses a folder in which more would destroy something."""
        claim_folder(self.base_dir, "--base_dir")
        # A search may have any best.gin beside it, since the user may have rewritten ours.
        claim(self.best_file, lambda path: study.exists() or _OUR_BEST(path), "--base_dir")
        study.load({"--seeds": self.chosen_seeds()})
        for folder in (self.base_dir / f"trial={n}" for n in range(len(study.trials), count)):
            if folder.is_symlink() or folder.exists():
                raise ConfigError(
                    f"{folder} exists, but is no trial of this search, so it stays as it is. Move "
                    "it away, or choose another --base_dir."
                )

    def checked(self, study: Study, gpus: Sequence[str], elsewhere: bool) -> "SearchPlan":
        """Builds a run at each range's ends, and with each choice.

        It also builds an earlier trial again, which must give the configuration that it stored.
        """
        keys = [each.key for each in self.space]
        if twice := [key for key in keys if keys.count(key) > 1 or key == SEED]:
            way_out = "Give seeds in --seeds" if twice[0] == SEED else "Give it once"
            raise ConfigError(f"--search cannot take {twice[0]} like this. {way_out}.")
        probes = []
        for i in range(max(len(each.extremes()) for each in self.space)):
            values = {each.key: each.extremes()[: i + 1][-1] for each in self.space}
            probes.append(self._runs(self.base_dir, self.space, values)[0])
        firsts = (self.runs_of(trial)[0] for trial in study.trials)
        begun = [run for run in firsts if (run.folder / CONFIG).exists()]
        earlier = next(iter(begun), None)
        if earlier is None and study.best():
            raise ConfigError(
                f"{self.base_dir} has lost its trials' folders. Restore them, or use a new "
                "--base_dir."
            )
        nowhere = self.base_dir / "none" / "--search"  # A refusal begins with this name.
        probes = [run._replace(folder=nowhere) for run in filter(None, [*probes, earlier])]
        probes = check(probes, gpus, elsewhere)
        if earlier and probes[-1].signature != signature(read_config(earlier.folder)):
            raise began_otherwise(self.base_dir, "configuration")
        code = {name: source for probe in probes for name, source in (probe.code or {}).items()}
        now = digests(code)
        for run in begun:
            for file, before in read_code_digests(run.folder).items():
                if now.get(file, before) != before:
                    raise began_otherwise(self.base_dir, f"version of {file}")
        return self._replace(code=code)

    def write_best(self, study: Study, best: Trial) -> Path:
        """Writes best.gin or, where the user has edited that, the next of best-2.gin and so on."""
        complete = (trial for trial in study.trials if trial.state == "complete")
        ours = {self._gin_file(trial) for trial in complete}
        if (text := self._gin_file(best)) is None:
            raise ConfigError(f"{self.runs_of(best)[0].folder} has lost its {CONFIG}. Restore it.")
        path, numbers = self.best_file, itertools.count(2)
        while os.path.lexists(path) and not is_ours(path, lambda p: p.read_bytes() in ours):
            logging.info(f"{path} has been edited, so it stays as it is.")
            path = self.base_dir / f"best-{next(numbers)}.gin"
        write_files(self.base_dir, "best", {path.name: text})
        return path

    def _gin_file(self, trial: Trial) -> bytes | None:
        if not (path := self.runs_of(trial)[0].folder / CONFIG).exists():
            return None
        bound = ({binding.key for binding in self._given()} | trial.values.keys()) - {SEED}
        dropped = tuple(f"{key} = " for key in _OF_ONE_RUN if key not in bound)
        lines = path.read_text(encoding="utf-8-sig").splitlines()[1:]
        kept = [line for line in lines if not line.startswith(dropped)]
        return "\n".join([_BEST_HEADING, *kept, ""]).encode()

    def _given(self) -> list[Binding]:
        statements = read_statements(self.gin_files, self.gin_bindings)
        return [statement for statement in statements if isinstance(statement, Binding)]

    def _runs(self, folder: Path, space: Sequence[Dimension], values: dict[str, Any]) -> list[Run]:
        bindings = [*self.gin_bindings, *(each.binding(values[each.key]) for each in space)]
        runs = make_plan(folder, self.gin_files, bindings, [], self.seeds, False)
        return [run._replace(axes=len(space), code=self.code) for run in runs]
