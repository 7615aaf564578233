"""The text of `explain`."""

import itertools
import textwrap
from pathlib import Path

from dopa_ext.configuration.declarations import Parameter, declarations
from dopa_ext.configuration.files import SHIPPED_ROOT
from dopa_ext.core.errors import ConfigError, suggest

_WIDTH = 100


def overview() -> str:
    agents = {
        each.agent_names[0]: name for name, each in declarations().items() if each.agent_names
    }
    lines = ["Agents, for create_agent.agent_name, and their files in configs/AGENT/:"]
    for agent, name in sorted(agents.items()):
        files = ", ".join(path.stem for path in _files(agent))
        lines += [f"\n{agent} ({name})", _indented(declarations()[name].summary), _indented(files)]
    lines.append("\nOverlays, to give after an agent's file:")
    for path in _files(""):
        lines += [f"\nconfigs/{path.name}", _indented(_first_comment(path))]
    others = ", ".join(sorted(declarations().keys() - agents.values(), key=str.lower))
    lines += ["\nOther names that gin can bind:", _indented(others)]
    return "\n".join([*lines, "\nFor hyperparameters: python -m dopa_ext.explain NAME"])


def explain(text: str) -> str:
    """An agent's name, a configurable, a parameter, or a binding with or without its value."""
    words = text.partition("=")[0].strip().rpartition("/")[2].removeprefix("@").split(".")
    known = declarations()
    owners = {alias.lower(): name for name, d in known.items() for alias in (name, *d.agent_names)}
    if name := owners.get(words[-1].lower()):
        entries = [_entry(f"{name}.{key}", each) for key, each in known[name].parameters.items()]
        files = [
            f"configs/{agent}/{path.name}\n{_indented(_first_comment(path))}"
            for agent in known[name].agent_names
            for path in _files(agent)
        ]
        return "\n\n".join([f"{name}: {known[name].summary}".rstrip(": "), *entries, *files])
    if len(words) > 1 and (name := owners.get(words[-2].lower())):
        if words[-1] not in (parameters := known[name].parameters):
            hint = suggest(words[-1], parameters, f"It has: {', '.join(parameters)}.")
            raise ConfigError(f"{name} has no parameter '{words[-1]}'. {hint}")
        return _entry(f"{name}.{words[-1]}", parameters[words[-1]])
    having = [name for name in known if len(words) == 1 and words[0] in known[name].parameters]
    if not having:
        wanted, names = words[-2:][0], [*known, *(n for d in known.values() for n in d.agent_names)]
        names += [key for each in known.values() for key in each.parameters]
        hint = suggest(wanted, names, "Without a name, this command lists them.")
        raise ConfigError(f"nothing that dopa_ext ships is named '{wanted}'. {hint}")
    return "\n\n".join(explain(f"{name}.{words[0]}") for name in having)


def _entry(key: str, parameter: Parameter) -> str:
    allowed = _indented(f"Allowed: {parameter.allowed}.")
    return f"{key} = {parameter.default}\n{_indented(parameter.meaning)}\n{allowed}"


def _files(agent: str) -> list[Path]:
    return sorted((SHIPPED_ROOT / "configs" / agent).glob("*.gin"))


def _first_comment(path: Path) -> str:
    lines = path.read_text(encoding="utf-8").splitlines()
    return " ".join(line[2:] for line in itertools.takewhile(lambda x: x.startswith("# "), lines))


def _indented(text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent="    ", subsequent_indent="    ")
