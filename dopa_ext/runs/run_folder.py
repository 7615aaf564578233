"""A run writes these files for people and their tools to read."""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import logging
import os
import pickle
import platform
import re
import sys
from pathlib import Path
from typing import Any

from dopa_ext.configuration import user_code
from dopa_ext.configuration.statements import SAVED_HEADING
from dopa_ext.configuration.syntax import config_values
from dopa_ext.core import machine
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.locks import locked
from dopa_ext.core.ownership import begins, claim, claim_folder, is_ours
from dopa_ext.runs.checkpoints import FORMAT_VERSION, Checkpoints
from dopa_ext.runs.events import has_events
from dopa_ext.runs.history import History, Metrics
from dopa_ext.runs.kept_policies import KeptPolicies
from dopa_ext.runs.state_files import replace_durably, writing_to

CONFIG = "operative_config.gin"
_PACKAGES = ("dopa_ext", "tensorflow", "keras", "numpy", "gymnasium", "ale-py", "gin-config")
_LOGS_KEPT = 4  # Dopamine keeps as many.
_PROOFS = {
    "run.json": begins(rb'\{\s*"format_version": \d+,\s*"environment": '),
    CONFIG: begins(re.escape(SAVED_HEADING).encode()),
    "metrics.jsonl": begins(rb'\{"iteration": 0, "steps": \d+, "train_return"', or_is_empty=True),
}
# The heading has two lines, so that Python ignores an encoding that the original declares.
_COPY_HEADING = "# dopa_ext keeps this copy of the code that the run last trained with.\n#\n"
# Dopamine's own pickle has these keys in another order.
_OUR_LOG = begins(rb"\x80\x04.{10,14}iteration_0.{4,8}train_average_steps_per_second")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path)
        self.kept_policies = KeptPolicies(path)
        self._metrics, self._logs = path / "metrics.jsonl", path / "logs"

    def claim(self) -> None:
        """Refuses a folder in which training would destroy something. It changes nothing."""
        claim_folder(self.path, "--base_dir")
        claim_folder(self._logs, "--base_dir")
        for name, proof in _PROOFS.items():
            claim(self.path / name, proof, "--base_dir")
        self.checkpoints.claim()
        has_metrics = self._metrics.is_file() and self._metrics.stat().st_size > 0
        has_results = has_metrics or self._log_paths() or has_events(self.path)
        if has_results and not self.checkpoints.exist():
            raise ConfigError(
                f"{self.path} holds a run's results, but no checkpoint of dopa_ext to resume "
                "from. Restore its checkpoints folder, or use another --base_dir."
            )
        for path in self._log_paths().values():
            claim(path, _OUR_LOG, "--base_dir")

    def claim_copies(self, code: user_code.Code) -> None:
        for path in self._copies(code):
            for parent in path.relative_to(self.path).parents:
                claim_folder(self.path / parent, "--base_dir")
            claim(path, begins(_COPY_HEADING.partition("\n")[0].encode()), "--base_dir")

    def keep_copies(self, code: user_code.Code) -> None:
        """Copies the user's code for people and operative_config.gin. A policy holds its own."""
        for path, text in self._copies(code).items():
            with writing_to(self.path):
                path.parent.mkdir(parents=True, exist_ok=True)
            self._update(path, _COPY_HEADING + text.removeprefix(_COPY_HEADING))

    def _copies(self, code: user_code.Code) -> dict[Path, str]:
        folder = self.path / user_code.COPIES
        return {
            folder / (user_code.file_name(name, source) + ("" if source["path"] else ".txt")): (
                source["text"]
            )
            for name, source in code.items()
        }

    def is_described(self) -> bool:
        """Says whether a run has begun here, and so has written its run.json."""
        return is_ours(self.path / "run.json", _PROOFS["run.json"])

    def locked(self) -> contextlib.AbstractContextManager[None]:
        self.claim()
        return locked(self.path)

    def describe(self, config: str, environment: str, devices: list[str]) -> None:
        description = {
            "format_version": FORMAT_VERSION,
            "environment": environment,
            "packages": {"python": platform.python_version()} | {p: _version(p) for p in _PACKAGES},
            "source_sha256": _source_digest(),
            "command_line": sys.orig_argv,
            "hardware": {
                "processor": machine.processor_name(),
                "cores": machine.usable_cores(),
                "memory_bytes": machine.usable_memory(),
                "gpus": devices,
                "onednn": os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1",
            },
        }
        self._warn_of_other_arithmetic(description)
        self._update(self.path / "run.json", json.dumps(description, indent=2) + "\n")
        self._update(self.path / CONFIG, config)

    def mark_finished(self) -> None:
        """Records that the run is finished. Its metrics cannot tell, as a hook may end it early."""
        description = json.loads((path := self.path / "run.json").read_text(encoding="utf-8"))
        self._update(path, json.dumps({**description, "finished": True}, indent=2) + "\n")

    def rewind(self, history: History) -> None:
        """Drops the results that were written after the checkpoint that `history` is from."""
        written = self._metrics.read_bytes().count(b"\n") if self._metrics.exists() else 0
        if written > len(history.rows):
            logging.warning(
                f"The checkpoint after iteration {written - 1} is missing, unfinished or damaged. "
                f"Going on from iteration {len(history.rows)}."
            )
        self._update(self._metrics, "".join(map(_line, history.rows)))
        if max(self._log_paths(), default=-1) != len(history.rows) - 1:
            self.write_dopamine_log(history)

    def add_metrics(self, history: History) -> None:
        """Writes the newest row, and all others if the file was deleted."""
        rows = history.rows[-1:] if self._metrics.exists() else history.rows
        with writing_to(self.path), self._metrics.open("a") as file:
            file.writelines(map(_line, rows))
            file.flush()
            os.fsync(file.fileno())

    def write_dopamine_log(self, history: History) -> None:
        """Dopamine's log holds every iteration, so it costs too much to write after each."""
        newest, paths = len(history.rows) - 1, self._log_paths()
        with writing_to(self._logs):
            if history.rows and newest not in paths:
                self._logs.mkdir(exist_ok=True)
                paths[newest] = self._logs / f"log_{newest}"
                replace_durably(paths[newest], pickle.dumps(history.dopamine_log(), 4))
            kept = sorted(number for number in paths if number <= newest)[-_LOGS_KEPT:]
            for number, path in paths.items():
                if number not in kept and is_ours(path, _OUR_LOG):
                    path.unlink()

    def _log_paths(self) -> dict[int, Path]:
        """Gives the paths of Dopamine's logs, by iteration."""
        paths = (p for p in self._logs.glob("log_*") if re.fullmatch(r"log_(0|[1-9]\d*)", p.name))
        return {int(path.name.removeprefix("log_")): path for path in paths}

    def _update(self, path: Path, text: str) -> None:
        with writing_to(self.path):
            if not path.exists() or path.read_bytes() != text.encode():
                replace_durably(path, text.encode())

    def _warn_of_other_arithmetic(self, now: dict) -> None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            before = _arithmetic(json.loads((self.path / "run.json").read_text()))
            if changed := [
                key for key, value in before.items() if _arithmetic(now).get(key) != value
            ]:
                logging.warning(
                    f"This run began with another {' and '.join(changed)}. It goes on, but its "
                    "results may differ from those of an unbroken run."
                )


def read_config(folder: Path) -> dict[str, Any]:
    return config_values((folder / CONFIG).read_text(encoding="utf-8-sig"), str(folder / CONFIG))


def read_code_digests(folder: Path) -> dict[str, str]:
    """Gives a digest for each of the user's files that the run depends on."""
    return user_code.read_digests((folder / CONFIG).read_text(encoding="utf-8-sig"))


def read_rows(folder: Path, start: int = 0) -> list[Metrics]:
    """Gives the rows of metrics.jsonl from number `start` on, while the run may be writing it."""
    path = folder / "metrics.jsonl"
    text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    lines = [line for line in text.splitlines() if line.strip()]
    if lines and not lines[-1].rstrip().endswith("}"):
        lines.pop()
    return json.loads(f"[{','.join(lines[start:])}]")


def _arithmetic(description: dict) -> dict[str, object]:
    """Gives all that a result depends on, apart from the configuration."""
    packages, hardware = description["packages"], description["hardware"]
    return {
        "version of dopa_ext": (packages["dopa_ext"], description.get("source_sha256")),
        "version of TensorFlow": packages["tensorflow"],
        "processor": hardware["processor"],
        f"device ({', '.join(hardware['gpus']) or 'the CPU'})": True,
        "oneDNN setting": hardware["onednn"],
    }


def _line(row: Metrics) -> str:
    return json.dumps(row) + "\n"


@functools.cache
def _source_digest() -> str:
    """A clone's version number stays the same through a `git pull` or an edit."""
    paths = sorted(Path(__file__).parent.parent.rglob("[!.]*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
