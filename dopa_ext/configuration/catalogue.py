"""Writes the text that the `explain` command prints."""

import itertools
import textwrap
from pathlib import Path

from dopa_ext.configuration.declarations import (
    Parameter,
    agent_names,
    configurables,
    declaration,
    declarations,
)
from dopa_ext.configuration.files import SHIPPED_ROOT
from dopa_ext.core.errors import ConfigError, suggest

_WIDTH = 100


def overview() -> str:
    shipped = declarations()
    agents = {each.agent_names[0]: name for name, each in shipped.items() if each.agent_names}
    lines = ["Agents, for create_agent.agent_name, and their files in configs/AGENT/:"]
    for agent, name in sorted(agents.items()):
        files = ", ".join(path.stem for path in shipped_files(agent))
        lines += [f"\n{agent} ({name})", _indented(shipped[name].summary), _indented(files)]
    lines.append("\nOverlays, to give after an agent's file:")
    for path in shipped_files(""):
        lines += [f"\nconfigs/{path.name}", _indented(first_comment(path))]
    others = ", ".join(sorted(shipped.keys() - agents.values(), key=str.lower))
    lines += ["\nOther names that gin can bind:", _indented(others)]
    return "\n".join([*lines, "\nFor hyperparameters: python -m dopa_ext.explain NAME"])


def explain(text: str) -> str:
    """Explains an agent, a configurable, a parameter, or a binding with or without its value."""
    words = text.partition("=")[0].strip().rpartition("/")[2].removeprefix("@").split(".")
    known = configurables()
    owners = {alias.lower(): each for each in known for alias in (each.name, *agent_names(each))}
    if owner := owners.get(words[-1].lower()):
        summary, names, parameters = declaration(owner)
        entries = [_entry(f"{owner.name}.{key}", each) for key, each in parameters.items()]
        files = [
            f"configs/{agent}/{path.name}\n{_indented(first_comment(path))}"
            for agent in names
            for path in shipped_files(agent)
        ]
        return "\n\n".join([f"{owner.name}: {summary}".rstrip(": "), *entries, *files])
    if len(words) > 1 and (owner := owners.get(words[-2].lower())):
        if words[-1] not in (parameters := declaration(owner).parameters):
            hint = suggest(words[-1], parameters, f"It has: {', '.join(parameters)}.")
            raise ConfigError(f"{owner.name} has no parameter '{words[-1]}'. {hint}")
        return _entry(f"{owner.name}.{words[-1]}", parameters[words[-1]])
    having = [
        _entry(f"{each.name}.{words[0]}", parameter)
        for each in known
        if len(words) == 1 and words[0] in each.parameters()
        if (parameter := declaration(each).parameters.get(words[0]))
    ]
    if not having:
        names = [name for each in known for name in (each.name, *agent_names(each))]
        names += [name for each in known for name in each.parameters()]
        wanted = words[-2:][0]
        hint = suggest(wanted, names, "Without a name, this command lists them.")
        raise ConfigError(f"nothing is named '{wanted}'. {hint} For your own, add --gin_files.")
    return "\n\n".join(having)


def _entry(key: str, parameter: Parameter) -> str:
    lines = [parameter.meaning, parameter.allowed and f"Allowed: {parameter.allowed}."]
    return "\n".join([f"{key} = {parameter.default}", *map(_indented, filter(None, lines))])


def shipped_files(agent: str) -> list[Path]:
    return sorted((SHIPPED_ROOT / "configs" / agent).glob("*.gin"))


def first_comment(path: Path) -> str:
    lines = path.read_text(encoding="utf-8").splitlines()
    return " ".join(line[2:] for line in itertools.takewhile(lambda x: x.startswith("# "), lines))


def _indented(text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent="    ", subsequent_indent="    ")
