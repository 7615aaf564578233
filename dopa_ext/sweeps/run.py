"""A run of a sweep or a search has a folder, a `train` command and a log."""

import itertools
import os
import tokenize
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dopa_ext.configuration.user_code import Code, digest, file_name
from dopa_ext.core.ownership import begins, claim
from dopa_ext.runs.run_folder import RunFolder
from dopa_ext.runs.state_files import replace_durably, writing_to

SEED = "Runner.seed"
_STARTING = "Starting dopa_ext.train."  # Each start begins with this line in the log.
_OUR_LOG = begins(_STARTING.encode(), or_is_empty=True)
_OUR_MARK = begins(rb"[0-9a-f]{64}\Z", or_is_empty=True)
_TAIL_BYTES = 2000


class Run(NamedTuple):
    folder: Path
    gin_files: Sequence[str]
    bindings: tuple[str, ...]  # The seed is not among them, so a setting's runs have the same.
    seed: int | None
    allow_changed_config: bool
    axes: int  # This many of the last bindings come from the grid or the search space.
    # `checking.check` fills in a digest of the configuration, and the user's code that it uses.
    signature: str = ""
    code: Code | None = None

    @property
    def name(self) -> str:
        """Messages call the run by its folder's name and, in a search, by its trial's too."""
        parent = self.folder.parent.name
        return f"{parent}/{self.folder.name}" if parent.startswith("trial=") else self.folder.name

    @property
    def log(self) -> Path:
        return self.folder / "train.log"

    @property
    def _mark(self) -> Path:
        return self.folder / ".finished"

    def claim(self) -> None:
        """Refuses a folder in which the sweep would destroy something."""
        if os.path.lexists(self.folder):
            folder = RunFolder(self.folder)
            claim(self._mark, _OUR_MARK, "--base_dir")
            # A log is only appended to, so the one beside a run may have begun in any way.
            claim(self.log, lambda log: folder.is_described() or _OUR_LOG(log), "--base_dir")
            if not self._mark.exists():  # A finished run may have lost its checkpoints.
                folder.claim()

    def edited_file(self) -> str | None:
        """Names a file of the user's whose code has changed since the check."""
        for name, source in (self.code or {}).items():
            if source["path"] and os.path.isfile(source["path"]):
                with tokenize.open(source["path"]) as file:
                    if digest(file.read()) != digest(source["text"]):
                        return file_name(name, source)
        return None

    def varied(self) -> list[str]:
        """Gives the bindings that the folder is named after."""
        return self.all_bindings()[len(self.bindings) - self.axes :]

    def all_bindings(self) -> list[str]:
        return [*self.bindings, *([] if self.seed is None else [f"{SEED} = {self.seed}"])]

    def arguments(self) -> list[str]:
        """Gives the arguments with which Python trains this run."""
        flags = [("--base_dir", str(self.folder))]
        flags += [("--gin_files", name) for name in self.gin_files]
        flags += [("--gin_bindings", binding) for binding in self.all_bindings()]
        consent = ["--allow_changed_config"] if self.allow_changed_config else []
        return ["-m", "dopa_ext.train", *itertools.chain(*flags), *consent]

    def finished(self) -> bool:
        """Says whether the run has trained to its end, with the configuration that it has now."""
        return self._mark.is_file() and self._mark.read_text() == self.signature

    def mark_finished(self) -> None:
        """Only the run's own process calls this, since an exit status of 0 proves nothing."""
        with writing_to(self.folder):
            replace_durably(self._mark, self.signature.encode())

    def begin_log(self) -> None:
        """Prepares the log for the output of one more start."""
        self.add_to_log(_STARTING)

    def add_to_log(self, line: str) -> None:
        with writing_to(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            with self.log.open("a") as log:
                print(line, file=log)

    def log_tail(self) -> str:
        """Gives the end of what the newest start has logged."""
        try:
            with self.log.open("rb") as log:
                log.seek(max(0, self.log.stat().st_size - _TAIL_BYTES))
                return log.read().decode(errors="replace").rpartition(_STARTING)[2].strip()
        except OSError:
            return ""

    def last_line(self) -> str:
        return "".join(filter(str.isprintable, (self.log_tail() or "starting").splitlines()[-1]))
