"""The policies of chosen iterations, which no later checkpoint replaces."""

import re
import zipfile
from pathlib import Path

from dopa_ext.core.errors import ConfigError, RunError
from dopa_ext.core.ownership import begins, claim, claim_folder
from dopa_ext.core.state import State
from dopa_ext.runs import migrations, state_files


class KeptPolicies:
    def __init__(self, base_dir: Path) -> None:
        self._folder = base_dir / "policies"

    def claim(self) -> None:
        claim_folder(self._folder, "--base_dir")
        for iteration in self._iterations():
            claim(self._path(iteration), begins(state_files.SIGNATURE), "--base_dir")

    def keep(self, iteration: int, policy: State) -> None:
        with state_files.writing_to(self._folder):
            self._folder.mkdir(exist_ok=True)
            state_files.replace_durably(self._path(iteration), state_files.encode(policy))

    def load(self, iteration: int) -> State:
        kept = self._iterations()
        if iteration not in kept:
            shown = kept if len(kept) <= 10 else [*kept[:5], "...", *kept[-2:]]
            way_out = f"It has those of {', '.join(map(str, shown))}, and 'latest' and 'best'."
            raise ConfigError(
                f"{self._folder.parent} has not kept the policy of iteration {iteration}. "
                + (way_out if kept else "Ask for 'latest' or 'best', or bind Runner.keep_every.")
            )
        try:
            return migrations.upgrade_policy(state_files.decode(self._path(iteration).read_bytes()))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise RunError(
                f"{self._path(iteration)} is damaged. Restore it, or ask for another iteration."
            ) from None

    def _path(self, iteration: int) -> Path:
        return self._folder / f"iteration_{iteration}.npz"

    def _iterations(self) -> list[int]:
        names = (
            re.fullmatch(r"iteration_(0|[1-9]\d*)\.npz", p.name) for p in self._folder.glob("*")
        )
        return sorted(int(name[1]) for name in names if name)
