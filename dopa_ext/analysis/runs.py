"""Reads run folders, and groups them by the bindings in which they differ."""

import dataclasses
import json
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dopa_ext.configuration.statements import Binding
from dopa_ext.configuration.syntax import parse
from dopa_ext.core.errors import ConfigError
from dopa_ext.runs.migrations import comparable

_CONFIG = "operative_config.gin"
_AGENT = "create_agent.agent_name"
# Runs that differ only in these are repeats of one setting.
_INCIDENTAL = re.compile(
    r"Runner\.(seed|num_threads|device|num_workers|num_iterations|checkpoint_seconds"
    r"|summary_period|hooks|eager)|StopAtReturn\..*|create_\w+_environment\.(game|environment)_name"
)
_ABSENT = "-"


@dataclasses.dataclass
class Run:
    folder: Path
    environment: str
    settings: dict[str, str]
    phase: str  # Whose returns these are: 'eval' or, without evaluation, 'train'.
    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray
    finished: bool


@dataclasses.dataclass
class Group:
    label: str
    settings: dict[str, str]  # All in which any two groups differ.
    runs: dict[str, list[Run]]  # By environment.


def read_runs(folders: Sequence[Path]) -> tuple[list[Run], list[str]]:
    """The runs that have a return, and a sentence on each other one."""
    found = dict.fromkeys(run.resolve() for folder in folders for run in _find(folder))
    runs, notes = [], []
    for folder in found:
        try:
            run = _read(folder)
        except (OSError, ValueError, KeyError, TypeError, ConfigError) as error:
            notes.append(f"{folder.name} is left out, since it cannot be read: {error}")
            continue
        if len(run.returns):
            runs.append(run)
        else:
            notes.append(f"{folder.name} is left out, since it has no return yet.")
    for note in notes:
        logging.warning(note)
    if not runs:
        raise ConfigError("None of these runs has a return yet. Let them finish an iteration.")
    return runs, notes


def group_runs(runs: Sequence[Run]) -> list[Group]:
    keys = sorted({key for run in runs for key in run.settings}, key=lambda k: (k != _AGENT, k))
    keys = [key for key in keys if len({run.settings.get(key) for run in runs}) > 1]
    members: dict[tuple[str, ...], dict[str, list[Run]]] = {}
    for run in runs:
        values = tuple(run.settings.get(key, _ABSENT) for key in keys)
        members.setdefault(values, {}).setdefault(run.environment, []).append(run)
    settings = [dict(zip(keys, values, strict=True)) for values in members]
    labels = _labels(settings) if keys else [runs[0].settings.get(_AGENT, "all runs")]
    groups = map(Group, labels, settings, members.values())
    return sorted(groups, key=lambda group: group.label)


def _labels(settings: list[dict[str, str]]) -> list[str]:
    """From few keys that tell all apart: two agents differ in dozens."""

    def distinct(keys: list[str]) -> int:
        return len({tuple(each[key] for key in keys) for each in settings})

    chosen = [_AGENT] if _AGENT in settings[0] else []
    always = {key: all(each[key] != _ABSENT for each in settings) for key in settings[0]}
    while distinct(chosen) < len(settings):
        chosen.append(max(always, key=lambda key: (distinct([*chosen, key]), always[key])))
    short = [key.rpartition(".")[2] for key in chosen]
    prefixes = {
        key: "" if key == _AGENT else f"{name if short.count(name) == 1 else key}="
        for key, name in zip(chosen, short, strict=True)
    }
    return [
        ", ".join(prefixes[key] + each[key] for key in chosen if each[key] != _ABSENT) or "others"
        for each in settings
    ]


def _find(folder: Path) -> Iterator[Path]:
    count, seen = 0, set()
    for parent, children, files in os.walk(folder, followlinks=True):
        children.sort()
        if (real := os.path.realpath(parent)) in seen:
            children.clear()
        elif _CONFIG in files:
            children.clear()
            count += 1
            yield Path(parent)
        seen.add(real)
    if not count:
        raise ConfigError(f"{folder} holds no run. Name the --base_dir of a run or a sweep.")


def _read(folder: Path) -> Run:
    statements = parse(_text(folder / _CONFIG), str(folder / _CONFIG))
    values = {s.key: s.value for s in statements if isinstance(s, Binding)}
    rows = _rows(folder / "metrics.jsonl")
    phase = "eval" if any(row["eval_return"] is not None for row in rows) else "train"
    scored = [row for row in rows if row[f"{phase}_return"] is not None]
    columns = ("steps", "elapsed_seconds", f"{phase}_return")
    steps, seconds, returns = (np.array([row[name] for row in scored], float) for name in columns)
    reached = len(returns) and returns[-1] >= values.get("StopAtReturn.target_return", np.inf)
    settings = {
        # So that different agents' shared parameters compare.
        re.sub(r"^\w+Agent\.", "Agent.", key): value if isinstance(value, str) else repr(value)
        for key, value in comparable(values).items()
        if not _INCIDENTAL.fullmatch(key)
    }
    environment = str(json.loads(_text(folder / "run.json"))["environment"])
    finished = bool(reached) or len(rows) >= values["Runner.num_iterations"]
    return Run(folder, environment, settings, phase, steps, seconds, returns, finished)


def _rows(path: Path) -> list[dict[str, Any]]:
    lines = [line for line in _text(path).splitlines() if line.strip()] if path.exists() else []
    if lines and not lines[-1].rstrip().endswith("}"):
        lines.pop()  # A copy made while the file was being written.
    return json.loads(f"[{','.join(lines)}]")


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")
