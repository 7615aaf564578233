"""The files of a run that people and their tools read."""

import contextlib
import importlib.metadata
import json
import logging
import os
import pickle
import platform
import sys
from pathlib import Path

from dopa_ext.core import machine
from dopa_ext.core.errors import ConfigError
from dopa_ext.runs.checkpoints import FORMAT_VERSION, Checkpoints
from dopa_ext.runs.history import History
from dopa_ext.runs.locks import locked
from dopa_ext.runs.state_files import replace_durably

_PACKAGES = ("dopa_ext", "tensorflow", "keras", "numpy", "gymnasium", "ale-py", "gin-config")
_LOGS_KEPT = 4  # As in Dopamine.


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path)
        self._metrics, self._logs = path / "metrics.jsonl", path / "logs"

    def locked(self) -> contextlib.AbstractContextManager[None]:
        self._refuse_results_without_checkpoint()
        return locked(self.path)

    def describe(self, config: str, environment: str, devices: list[str]) -> None:
        description = {
            "format_version": FORMAT_VERSION,
            "environment": environment,
            "packages": {"python": platform.python_version()} | {p: _version(p) for p in _PACKAGES},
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
        _update(self.path / "run.json", json.dumps(description, indent=2) + "\n")
        _update(self.path / "operative_config.gin", config)

    def rewind(self, history: History) -> None:
        """Drops the results that were written after the checkpoint that `history` is from."""
        written = self._metrics.read_bytes().count(b"\n") if self._metrics.exists() else 0
        if written > len(history.rows):
            logging.warning(
                f"The checkpoint after iteration {written - 1} is missing, unfinished or damaged. "
                f"Going on from iteration {len(history.rows)}."
            )
        self.write(history)

    def write(self, history: History) -> None:
        _update(self._metrics, "".join(json.dumps(row) + "\n" for row in history.rows))
        newest = len(history.rows) - 1
        if history.rows:
            self._logs.mkdir(exist_ok=True)
            replace_durably(self._logs / f"log_{newest}", pickle.dumps(history.dopamine_log(), 4))
        for path in self._logs.glob("log_*"):
            number = path.name.removeprefix("log_")
            if number.isdigit() and not 0 <= newest - int(number) < _LOGS_KEPT:
                path.unlink()

    def _refuse_results_without_checkpoint(self) -> None:
        has_metrics = self._metrics.is_file() and self._metrics.stat().st_size > 0
        if (has_metrics or any(self._logs.glob("log_*"))) and not self.checkpoints.exist():
            raise ConfigError(
                f"{self.path} holds a run's results, but no checkpoint of dopa_ext to resume "
                "from. Restore its checkpoints folder, or use another --base_dir."
            )

    def _warn_of_other_arithmetic(self, now: dict) -> None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            before = json.loads((self.path / "run.json").read_text())
            keys = [("packages", "tensorflow"), ("hardware", "processor"), ("hardware", "onednn")]
            if changed := [key for group, key in keys if before[group][key] != now[group][key]]:
                logging.warning(
                    f"This run began with another {' and '.join(changed)}. It goes on, but its "
                    "last bits may differ from those of an unbroken run."
                )


def _update(path: Path, text: str) -> None:
    if not path.exists() or path.read_bytes() != text.encode():
        replace_durably(path, text.encode())


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
