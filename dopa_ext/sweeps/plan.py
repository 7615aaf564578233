"""The runs of a sweep: each one's folder and command."""

import collections
import hashlib
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dopa_ext.configuration.files import read_statements
from dopa_ext.configuration.statements import Binding, Reference
from dopa_ext.configuration.syntax import parse
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import begins, claim, user_path
from dopa_ext.runs.run_folder import RunFolder
from dopa_ext.runs.state_files import replace_durably, writing_to

MAX_RUNS = 100_000
_MAX_NAME_BYTES = 200
SEED = "Runner.seed"
STARTING = "Starting dopa_ext.train."  # Each start's first line in a run's log.
# The logs of released sweeps lack that line.
_OUR_LINE = re.compile(
    re.escape(STARTING.encode())
    + rb"|iteration \d+.*: step |(Saved|Resuming|This run is finished,) at step "
    + rb"|error: |warning: |Traceback |Ray could not"
)


class Run(NamedTuple):
    folder: Path
    gin_files: Sequence[str]
    bindings: tuple[str, ...]  # Without the seed's, which the runs of one setting differ in.
    seed: int | None
    allow_changed_config: bool
    axes: int  # So many of the last bindings are the grid's.
    signature: str = ""  # Of its checked configuration.

    @property
    def log(self) -> Path:
        return self.folder / "train.log"

    @property
    def _mark(self) -> Path:
        return self.folder / ".finished"

    def claim(self) -> None:
        """Refuses a folder in which the sweep would destroy something."""
        if os.path.lexists(self.folder):
            claim(self._mark, begins(rb"[0-9a-f]{64}\Z", or_is_empty=True), "--base_dir")
            claim(self.log, _is_our_log, "--base_dir")
            if not self._mark.exists():  # A finished run may have lost its checkpoints.
                RunFolder(self.folder).claim()

    def varied(self) -> list[str]:
        """The bindings that its folder is named after."""
        return self.all_bindings()[len(self.bindings) - self.axes :]

    def all_bindings(self) -> list[str]:
        return [*self.bindings, *([] if self.seed is None else [f"{SEED} = {self.seed}"])]

    def arguments(self) -> list[str]:
        """Python's, to train it."""
        flags = [("--base_dir", str(self.folder))]
        flags += [("--gin_files", name) for name in self.gin_files]
        flags += [("--gin_bindings", binding) for binding in self.all_bindings()]
        consent = ["--allow_changed_config"] if self.allow_changed_config else []
        return ["-m", "dopa_ext.train", *itertools.chain(*flags), *consent]

    def finished(self) -> bool:
        """Whether it has trained to its end, with the configuration that it has now."""
        return self._mark.is_file() and self._mark.read_text() == self.signature

    def mark_finished(self) -> None:
        with writing_to(self.folder):
            replace_durably(self._mark, self.signature.encode())


def make_plan(
    base_dir: Path,
    gin_files: Sequence[str],
    bindings: Sequence[str],
    grid: Sequence[str],
    seeds: str | None,
    allow_changed_config: bool,
    variants: Sequence[str] = (),
) -> list[Run]:
    """Seed by seed, so that a sweep cut short has covered every setting."""
    axes: dict[str, list[Any]] = {}
    for axis in map(_axis, grid):
        axes[axis.key] = list(axis.value)  # As with bindings, the last one wins.
    if seeds is not None and SEED in axes:
        raise ConfigError(f"--seeds and --grid both set {SEED}. Keep one.")
    files_by_name: dict[Any, list[str]] = {None: list(gin_files)}
    if variants:
        files_by_name = {
            name: [*gin_files, file] for name, file in _variant_names(variants).items()
        }
    seeded = {
        name: SEED
        in [*axes, *(s.key for s in read_statements(files, bindings) if type(s) is Binding)]
        for name, files in files_by_name.items()
    }
    chosen: Sequence[int | None] = [None] if seeds is None else _seeds(seeds)
    combinations = itertools.product(chosen, files_by_name, *axes.values())
    runs, labels = [], _labels(list(axes))
    for seed, variant, *values in itertools.islice(combinations, MAX_RUNS + 1):
        seed = 0 if seed is None and not seeded[variant] else seed
        varied = [f"{key} = {value!r}" for key, value in zip(axes, values, strict=True)]
        named = [("gin", variant)] * bool(variants) + list(zip(labels, values, strict=True))
        folder, own = base_dir / _name(dict(named), seed), (*bindings, *varied)
        runs.append(Run(folder, files_by_name[variant], own, seed, allow_changed_config, len(axes)))
    if len(runs) > MAX_RUNS:
        raise ConfigError(f"This sweep has over {MAX_RUNS:,} runs. Give it fewer values.")
    name, count = collections.Counter(run.folder.name for run in runs).most_common(1)[0]
    if count > 1:
        raise ConfigError(f"Two runs would share the folder {name}. Remove the repeated value.")
    return runs


def _variant_names(files: Sequence[str]) -> dict[str, str]:
    """From a file's own name and its folder's, so that adding a variant renames no other."""
    paths = {file: user_path(file).resolve() for file in files}
    names = {f"{path.parent.name}-{path.stem}": file for file, path in paths.items()}
    if len(names) < len(files):
        raise ConfigError(
            f"--variants {','.join(files)} needs gin files that differ in their name or their "
            "folder's. Remove or rename one."
        )
    return names


def _is_our_log(path: Path) -> bool:
    with path.open("rb") as log:
        return not path.stat().st_size or any(map(_OUR_LINE.match, log))


def _axis(text: str) -> Binding:
    match parse(text, f"--grid {text!r}", command_line=True):
        case [Binding(value=[_, *_]) as axis] if axis.parameter:
            return axis
    raise ConfigError(f"--grid {text!r} is no axis. Write 'Name.parameter = [first, second]'.")


def _seeds(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() for word in words):
        raise ConfigError(f"--seeds {text!r} is unclear. Give whole numbers, as in 0,1,2.")
    return [int(word) for word in words]


def _labels(keys: list[str]) -> list[str]:
    short = [key.rpartition(".")[2] for key in keys]
    return [name if short.count(name) == 1 else key for key, name in zip(keys, short, strict=True)]


def _name(values: dict[str, Any], seed: int | None) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, list | tuple):
            return "x".join(map(shown, value)) or "[]"
        return value.name if isinstance(value, Reference) else str(value)

    exact = ",".join(f"{label}={shown(value)}" for label, value in values.items())
    name = re.sub(r"[^\w.,=+-]+", "_", exact, flags=re.ASCII)[:_MAX_NAME_BYTES]
    if name != exact:  # What was lost might have told two runs apart.
        name += "-" + hashlib.sha256(repr(values).encode()).hexdigest()[:6]
    return ",".join(filter(None, [name, None if seed is None else f"seed={seed}"])) or "run"
