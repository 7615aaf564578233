"""Reads run folders, and decides which runs count and what their settings are."""

import dataclasses
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dopa_ext.configuration.statements import Reference, map_leaves, shared_name
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import user_path
from dopa_ext.envs.outcomes import SUCCESS
from dopa_ext.experiment.settings import MEASURES, REPEAT, keys_with
from dopa_ext.runs.migrations import comparable
from dopa_ext.runs.run_folder import CONFIG, read_code_digests, read_config, read_rows

# Runs that differ only in these are repeats of one setting, or the same setting on another task.
_TASK_NAME = r"create_(\w+)_environment\.(?:game|environment)_name"
_INCIDENTAL = re.compile("|".join([*keys_with(REPEAT), r"StopAtReturn\..*", _TASK_NAME]))
# Text that reads like another value, such as 'None' or '1', keeps its quotes.
_LIKE_ANOTHER_VALUE = re.compile(r"""None|True|False|-?inf|nan|-|-?[\d.][\d.e+-]*|[@%(\[{'"].*""")
_SCHEDULE = "Runner.schedule_steps"
_SIGNS_OF_A_RUN = {CONFIG, "metrics.jsonl", "run.json"}
LABEL = "--label"


class Trace(NamedTuple):
    """A trace holds one run's values of one metric, from the iterations that have one."""

    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray


@dataclasses.dataclass
class Run:
    name: str
    environment: str
    values: dict[str, Any]  # This is its whole configuration.
    rows: list[dict[str, Any]]
    code: dict[str, str]  # These are the digests of the user's files.
    finished: bool  # Its record says so. That of an older run says nothing.

    def __post_init__(self) -> None:
        self.settings = {
            shared_name(key): _as_text(value)
            for key, value in comparable(self.values).items()
            if not _INCIDENTAL.fullmatch(key)
        }
        evaluated = any(row["eval_return"] is not None for row in self.rows)
        self.score_by("eval_return" if evaluated else "train_return")
        target = self.values.get("StopAtReturn.target_return", np.inf)
        self.reached_target = any(self.returns.values[-1:] >= target)
        planned = self.values["Runner.num_iterations"]
        self.finished = self.finished or self.reached_target or len(self.rows) >= planned

    def score_by(self, measure: str) -> None:
        self.measure, self.returns = measure, self.trace(measure)

    def trace(self, column: str, smooth: int = 1) -> Trace:
        """Each value is the mean of the last `smooth`, or of as many as there are."""
        rows = [(row["steps"], row["elapsed_seconds"], row.get(column)) for row in self.rows]
        table = np.array(rows, float).reshape(-1, 3)
        steps, seconds, values = table[np.isfinite(table[:, 2])].T
        if len(values) and smooth > 1:
            window, ones = np.ones(min(smooth, len(values))), np.ones(len(values))
            values = (np.convolve(values, window) / np.convolve(ones, window))[: len(values)]
        return Trace(steps, seconds, values)

    def repeats(self, other: "Run") -> bool:
        """Says whether two runs of one setting and seed are the same training, as a copy is."""
        if any(self.values.get(key) != other.values.get(key) for key in keys_with(MEASURES)):
            return True
        pairs = zip(self.rows, other.rows, strict=False)
        return all(a[key] == b[key] for a, b in pairs for key in ("train_return", "eval_return"))

    def is_scheduled_over_its_length(self) -> bool:
        envs = self.values.get("Runner.num_envs", 1)
        iteration = math.ceil(self.values.get("Runner.training_steps", 0) / envs) * envs
        length = self.values["Runner.num_iterations"] * iteration
        return self.values.get(_SCHEDULE) in (None, length)


def read_runs(
    folders: Sequence[Path], labels: Mapping[Path, str] | None = None
) -> tuple[list[Run], list[str]]:
    """Gives the runs that count, and a sentence on each one that is left out."""
    found = dict.fromkeys(run.resolve() for folder in folders for run in _find(folder))
    top = os.path.commonpath([folder.parent for folder in found])
    by_folder, notes = {}, []
    for folder in found:
        name = str(folder.relative_to(top))
        try:
            by_folder[folder] = _read(folder, name)
        except (OSError, ValueError, KeyError, TypeError, ConfigError) as error:
            notes.append(f"{name} is left out, since it cannot be read: {error}")
    _tell_tasks_apart(list(by_folder.values()))
    _count_failures(list(by_folder.values()))
    runs = _with_returns(list(by_folder.values()), notes)
    if all(run.is_scheduled_over_its_length() for run in runs):
        for run in runs:
            run.settings.pop(_SCHEDULE, None)
    notes += _tell_code_apart(runs)
    _attach_labels(by_folder, labels or {})
    counted = [run for same in _by_setting(runs) for run in _comparable_seeds(same, notes)]
    if not counted:
        lines = "".join(f"\n  {note}" for note in notes)
        raise ConfigError(
            f"None of these runs has a return yet. Let them finish an iteration.{lines}"
        )
    return counted, notes


def read_metrics(folder: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Gives a dictionary of metrics for each iteration of a run, ready for `pandas.DataFrame`.

    If `folder` is a sweep's, it gives the rows of all its runs. Each then also has 'run',
    'environment', 'seed', and every binding in which the runs differ.
    """
    top = user_path(folder)
    found = [path for path in _find(top) if (path / CONFIG).exists()]
    if top in found:
        return read_rows(top)
    runs = [_read(path, str(path.relative_to(top))) for path in found]
    _tell_code_apart(runs)
    _tell_tasks_apart(runs)
    keys, rows = differing(runs), []
    for run in runs:
        values = {shared_name(key): value for key, value in run.values.items()}
        values |= {_code_key(file): digest for file, digest in run.code.items()}
        own = {"run": run.name, "environment": run.environment, "seed": values.get("Runner.seed")}
        own |= {key: map_leaves(_plain, values.get(key)) for key in keys}
        rows += [{**own, **row} for row in run.rows]
    return rows


def differing(runs: Sequence[Run]) -> list[str]:
    keys = sorted({key for run in runs for key in run.settings})
    return [key for key in keys if len({run.settings.get(key) for run in runs}) > 1]


def _plain(leaf: Any) -> Any:
    return repr(leaf) if isinstance(leaf, Reference) else leaf


def _as_text(value: Any) -> str:
    is_plain_text = isinstance(value, str) and not _LIKE_ANOTHER_VALUE.fullmatch(value)
    return value if is_plain_text else repr(value)


def _tell_tasks_apart(runs: Sequence[Run]) -> None:
    """Where several games have one class, and so one name, each gets its game's name too."""
    games: dict[str, list[tuple[Run, str]]] = {}
    for run in runs:
        # Our own functions take several spellings of a game, and give each game its own id.
        spelled = ("gym", "atari", "minatar") if re.search(r"-v\d+$", run.environment) else ()
        keys = (re.fullmatch(_TASK_NAME, key) for key in run.values)
        if names := [run.values[key[0]] for key in keys if key and key[1] not in spelled]:
            games.setdefault(run.environment, []).append((run, ", ".join(map(_as_text, names))))
    for namesakes in games.values():
        if len({game for _, game in namesakes}) > 1:
            for run, game in namesakes:
                run.environment += f" ({game})"


def _count_failures(runs: Sequence[Run]) -> None:
    """A task may give is_success only where it succeeds, so a run lacks it until its first time."""
    telling = {run.environment for run in runs if f"train_{SUCCESS}" in (run.rows or [{}])[-1]}
    for row in (row for run in runs if run.environment in telling for row in run.rows):
        for phase in ("train", "eval"):
            row.setdefault(f"{phase}_{SUCCESS}", None if row[f"{phase}_return"] is None else 0)


def _tell_code_apart(runs: Sequence[Run]) -> list[str]:
    """Makes a setting of each of the user's files of which the runs have several versions."""
    notes = []
    for file in sorted({file for run in runs for file in run.code}):
        having = [run for run in runs if file in run.code]
        if (count := len({run.code[file] for run in having})) > 1:
            notes.append(f"The runs used {count} versions of {file}, which are kept apart.")
            for run in having:
                run.settings[_code_key(file)] = run.code[file]
    return notes


def _code_key(file: str) -> str:
    return f"code of {file}"


def _attach_labels(runs: dict[Path, Run], labels: Mapping[Path, str]) -> None:
    """A label is a setting, since it may tell of what no binding does, such as new data."""
    given: dict[Path, str] = {}
    for folder in sorted(labels, key=lambda folder: len(folder.parts)):  # The innermost wins.
        inside = [path for path in runs if path.is_relative_to(folder)]
        if not inside:
            raise ConfigError(f"--label names {folder}, which holds none of this report's runs.")
        if folder in runs:  # One run of a sweep stands for its setting's other seeds and tasks.
            same = (p for p in runs if runs[p].settings == runs[folder].settings)
            inside += [p for p in same if p.parent == folder.parent and p not in labels]
        given |= dict.fromkeys(inside, labels[folder])
    for path, label in given.items():
        runs[path].settings[LABEL] = label


def _with_returns(runs: list[Run], notes: list[str]) -> list[Run]:
    empty = [run for run in runs if not run.returns.values.size]
    notes += [f"{run.name} is left out, since it has no return yet." for run in empty]
    return [run for run in runs if run.returns.values.size]


def _by_setting(runs: list[Run]) -> Iterable[list[Run]]:
    same: dict[tuple, list[Run]] = {}
    for run in runs:
        same.setdefault((run.environment, *sorted(run.settings.items())), []).append(run)
    return same.values()


def _comparable_seeds(runs: list[Run], notes: list[str]) -> list[Run]:
    """Keeps each training of one setting once, and scores all by the same kind of return."""
    by_seed: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda r: (-r.rows[-1]["steps"], r.measure, len(r.name))):
        others = by_seed.setdefault(repr(run.values.get("Runner.seed", run.name)), [])
        if original := next(filter(run.repeats, others), None):
            notes.append(
                f"{run.name} is left out, since it has the settings and seed of {original.name}."
            )
        else:
            others.append(run)
    kept = {run.name for others in by_seed.values() for run in others}
    runs = [run for run in runs if run.name in kept]
    if len({run.measure for run in runs}) > 1:
        name = next(run.name for run in runs if run.measure == "train_return")
        notes.append(f"{name} has no evaluation, so its whole group shows training returns.")
        for run in runs:
            run.score_by("train_return")
    if len({run.values.get(_SCHEDULE) for run in runs}) > 1:
        notes.append(
            f"The runs of {runs[0].name}'s group differ in length, and so in the pace of their "
            f"schedules. Bind one {_SCHEDULE} for them to be true repeats."
        )
    return _with_returns(runs, notes)


def _find(folder: Path) -> Iterator[Path]:
    count, seen = 0, set()
    for parent, children, files in os.walk(folder, followlinks=True):
        children.sort()
        if (real := os.path.realpath(parent)) in seen:
            children.clear()
        elif _SIGNS_OF_A_RUN.intersection(files):
            count += 1
            yield Path(parent)
        seen.add(real)
    if not count:
        raise ConfigError(f"{folder} holds no run. Name the --base_dir of a run or a sweep.")


def _read(folder: Path, name: str) -> Run:
    description = json.loads((folder / "run.json").read_text(encoding="utf-8-sig"))
    contents = read_config(folder), read_rows(folder), read_code_digests(folder)
    return Run(name, str(description["environment"]), *contents, bool(description.get("finished")))
