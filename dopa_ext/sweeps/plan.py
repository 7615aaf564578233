"""A sweep's grid, variants and seeds give a list of runs, each with a folder of its own."""

import collections
import hashlib
import itertools
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dopa_ext.configuration.files import read_statements
from dopa_ext.configuration.statements import Binding, Reference
from dopa_ext.configuration.syntax import parse
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import user_path
from dopa_ext.sweeps.run import SEED, Run

MAX_RUNS = 100_000
_MAX_NAME_BYTES = 200


def make_plan(
    base_dir: Path,
    gin_files: Sequence[str],
    bindings: Sequence[str],
    grid: Sequence[str],
    seeds: str | None,
    allow_changed_config: bool,
    variants: Sequence[str] = (),
) -> list[Run]:
    """The runs come seed by seed, so that a sweep cut short has covered every setting."""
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
    chosen: Sequence[int | None] = [None] if seeds is None else parse_seeds(seeds)
    factors = (chosen, files_by_name, *axes.values())
    if math.prod(map(len, factors)) > MAX_RUNS:
        raise ConfigError(f"This sweep has over {MAX_RUNS:,} runs. Give it fewer values.")
    runs, labels = [], _labels(list(axes))
    for seed, variant, *values in itertools.product(*factors):
        seed = 0 if seed is None and not seeded[variant] else seed
        varied = [f"{key} = {value!r}" for key, value in zip(axes, values, strict=True)]
        named = [("gin", variant)] * bool(variants) + list(zip(labels, values, strict=True))
        folder, own = base_dir / _name(dict(named), seed), (*bindings, *varied)
        runs.append(Run(folder, files_by_name[variant], own, seed, allow_changed_config, len(axes)))
    as_stored = str.lower if sys.platform == "darwin" else str  # A Mac's disk ignores case.
    name, count = collections.Counter(as_stored(run.folder.name) for run in runs).most_common(1)[0]
    if count > 1:
        raise ConfigError(f"Two runs would share the folder {name}. Remove the repeated value.")
    return runs


def _variant_names(files: Sequence[str]) -> dict[str, str]:
    """A variant is named after its file and folder, so that adding one renames no other."""
    paths = {file: user_path(file).resolve() for file in files}
    names = {f"{path.parent.name}-{path.stem}": file for file, path in paths.items()}
    if len(names) < len(files):
        raise ConfigError(
            f"--variants {','.join(files)} needs gin files that differ in their name or their "
            "folder's. Remove or rename one."
        )
    return names


def _axis(text: str) -> Binding:
    match parse(text, f"--grid {text!r}", command_line=True):
        case [Binding(value=[_, *_]) as axis] if axis.parameter:
            return axis
    raise ConfigError(f"--grid {text!r} is no axis. Write 'Name.parameter = [first, second]'.")


def parse_seeds(text: str) -> list[int]:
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
