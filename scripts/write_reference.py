"""Writes docs/reference/ from the package's declarations, docstrings and flags.

python -m scripts.write_reference [FOLDER]
"""

import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dopa_ext
import dopa_ext.gin_configs  # It registers every name.
from dopa_ext import cli
from dopa_ext.configuration.catalogue import first_comment
from dopa_ext.configuration.declarations import Declaration, configurables, declarations
from dopa_ext.core.specs import Transition
from dopa_ext.optim.recycling import HiddenLayer
from dopa_ext.policies.policy import Policy
from dopa_ext.replay.buffer import Batch
from dopa_ext.replay.rollouts import RolloutBatch

ROOT = Path(__file__).parent.parent
NOTICE = "<!-- `python -m scripts.write_reference` writes this page from the source. -->"
# Users are given objects of these classes, but never make one, so the package exports none.
HANDED_OUT = (Policy, Transition, Batch, RolloutBatch, HiddenLayer)
# The Runner and the base classes call these methods on each other. They may change.
INTERNAL = {"add_curvature", "advance", "compile_update", "first_update_due", "load", "probe"}
INTERNAL |= {"memory_shortage", "has_annealed_to_zero", "learn_with_actor", "measure_kl"}
INTERNAL |= {"probe_sample", "standalone", "truncate", "watch", "unroll"}
INTERNAL |= {"can_probe", "prepare", "probe_batch", "probe_update", "recycle"}


def main(folder: Path) -> None:
    for write in (commands, bindings, files, python):
        text = "\n\n".join([NOTICE, *filter(None, write())]) + "\n"
        (folder / f"{write.__name__}.md").write_text(text, encoding="utf-8")


def commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "Every command writes logs to stderr and results to stdout. It exits with 0 when it has "
        "finished, with 2 for wrong input (nothing on disk has changed), with 1 for a failure at "
        "run time, and with 128 + N after signal N."
    )
    for path in sorted(ROOT.glob("dopa_ext/*.py")):
        if "cli.run(" in path.read_text(encoding="utf-8"):
            module = importlib.import_module(f"dopa_ext.{path.stem}")
            yield f"## {path.stem}"
            for part in (module.__doc__ or "").strip().split("\n\n"):
                yield f"```bash\n{part}\n```" if part.startswith("python -m") else part
            flags = [module._FLAGS[name] for name in module._FLAGS]
            rows = [(f"`--{f.name}`", _default(f), cli.meaning(f)) for f in flags]
            yield _table(("Flag", "Default", "Meaning"), rows)


def bindings() -> Iterator[str]:
    yield "# Bindings"
    yield (
        "This page lists every name that a gin file can bind. A class lists the hyperparameters "
        "that it adds and the defaults that it changes, and links to the class that it gets the "
        "others from. `python -m dopa_ext.explain NAME` prints them all in one list."
    )
    declared = declarations()
    names = {each.target: each.name for each in configurables() if each.name in declared}
    for target, name in sorted(names.items(), key=lambda item: item[1].lower()):
        ancestors = [names[cls] for cls in getattr(target, "__mro__", ())[1:] if cls in names]
        yield f"## {name}"
        yield declared[name].summary
        if agents := declared[name].agent_names:
            yield f"`create_agent.agent_name = '{agents[0]}'` chooses it."
        if ancestors:
            links = ", ".join(f"[{each}](#{each.lower()})" for each in ancestors)
            yield f"It also has the hyperparameters of {links}."
        yield _parameters(declared[name], [declared[each] for each in ancestors])


def files() -> Iterator[str]:
    yield "# Shipped gin files"
    yield "`--gin_files` and `include` find these files from any folder."
    for folder in sorted({path.parent for path in ROOT.glob("configs/**/*.gin")}):
        yield f"## {folder.relative_to(ROOT).as_posix()}/"
        paths = sorted(folder.glob("*.gin"))
        yield _table(("File", "Content"), [(f"`{p.name}`", first_comment(p)) for p in paths])


def python() -> Iterator[str]:
    yield "# Python names"
    yield (
        "These names are the public interface, together with the commands' flags and the gin "
        "names. A class lists the methods that it defines itself."
    )
    for name in sorted(dopa_ext.__all__, key=str.lower):
        yield from _describe(getattr(dopa_ext, name), f"dopa_ext.{name}", "##")
    for cls in HANDED_OUT:
        yield from _describe(cls, cls.__name__, "##")


def _describe(item: Any, name: str, level: str) -> Iterator[str]:
    yield f"{level} {name}"
    if inspect.ismodule(item):
        yield _docstring(item)
        for member in item.__all__:
            yield from _describe(getattr(item, member), f"{name}.{member}", "###")
    elif not inspect.isclass(item):
        yield f"```python\n{name.rpartition('.')[2]}{_signature(item)}\n```"
        yield _docstring(item)
    else:
        bases = [cls.__name__ for cls in item.__bases__ if cls.__name__ in dopa_ext.__all__]
        if bases:
            links = " and ".join(f"[{base}](#dopa_ext{base.lower()})" for base in bases)
            yield f"It derives from {links}."
        if item is dopa_ext.Runner:
            yield f"```python\nRunner{_signature(item.__init__)}\n```"
        yield _docstring(item)
        if issubclass(item, tuple):
            fields = re.findall(r"^    (\w+): .*?(?:  # (.*))?$", inspect.getsource(item), re.M)
            yield _table(("Field", "Meaning"), [(f"`{field}`", text) for field, text in fields])
        yield "\n".join(_members(item))


def _members(cls: type) -> Iterator[str]:
    """A public class also lists what it gets from private ancestors."""
    public = [getattr(dopa_ext, name) for name in dopa_ext.__all__]
    inherited = {each for base in cls.__mro__[1:] if base in public for each in base.__mro__}
    owners = [c for c in cls.__mro__ if c not in inherited and c.__module__.startswith("dopa_ext")]
    members = {name: member for owner in reversed(owners) for name, member in vars(owner).items()}
    for name, member in members.items():
        is_property = isinstance(member, property)
        is_public = name[0] != "_" and name not in INTERNAL
        if (is_property or inspect.isfunction(member)) and is_public and member.__doc__:
            shown = name if is_property else name + _signature(member)
            yield f"- `{shown}`: {' '.join(_docstring(member).split())}"


def _signature(function: Any) -> str:
    """Gives the signature without annotations, most of which are private aliases."""
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(plain))


def _docstring(item: Any) -> str:
    text = inspect.cleandoc(item.__doc__ or "")
    return "" if text.startswith(f"{getattr(item, '__name__', '')}(") else text  # It is generated.


def _parameters(own: Declaration, ancestors: list[Declaration]) -> str:
    inherited = {k: v for each in reversed(ancestors) for k, v in each.parameters.items()}
    rows = [
        (f"`{name}`", f"`{each.default}`", each.meaning, each.allowed)
        for name, each in own.parameters.items()
        if inherited.get(name) != each
    ]
    return _table(("Name", "Default", "Meaning", "Allowed"), rows) if rows else ""


def _default(flag: Any) -> str:
    return cli.shown_default(flag) and f"`{cli.shown_default(flag)}`"


def _table(heading: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    cells = [heading, ("---",) * len(heading), *rows]
    lines = (" | ".join(" ".join(c.split()).replace("|", "&#124;") for c in row) for row in cells)
    return "\n".join(f"| {line} |" for line in lines)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs/reference")
