"""Groups runs by the bindings in which they differ, and names each group."""

import dataclasses
from collections.abc import Sequence

from dopa_ext.analysis.runs import LABEL, Run, differing
from dopa_ext.core.errors import ConfigError

_AGENT = "create_agent.agent_name"
_ABSENT = "-"


@dataclasses.dataclass
class Group:
    label: str
    settings: dict[str, str]  # These are the bindings in which any two groups differ.
    runs: dict[str, list[Run]]  # The keys are the environments.


def group_runs(runs: Sequence[Run]) -> list[Group]:
    keys = sorted(differing(runs), key=lambda key: key != _AGENT)
    members: dict[tuple[str, ...], dict[str, list[Run]]] = {}
    for run in runs:
        values = tuple(run.settings.get(key, _ABSENT) for key in keys)
        members.setdefault(values, {}).setdefault(run.environment, []).append(run)
    settings = [dict(zip(keys, values, strict=True)) for values in members]
    firsts = [next(iter(by_environment.values()))[0] for by_environment in members.values()]
    labels = [""] * len(settings)
    for given in {run.settings.get(LABEL) for run in firsts}:
        places = [i for i, run in enumerate(firsts) if run.settings.get(LABEL) == given]
        if given and len(places) == 1:
            own = [given]
        elif len(places) == 1:
            own = [firsts[places[0]].settings.get(_AGENT, "others" if keys else "all runs")]
        else:
            own = [f"{given}: {x}" if given else x for x in _labels([settings[i] for i in places])]
        for i, label in zip(places, own, strict=True):
            labels[i] = label
    if len(set(labels)) < len(labels):
        twice = next(label for label in labels if labels.count(label) > 1)
        raise ConfigError(f"Two groups of runs would be named {twice!r}. Give another --label.")
    groups = map(Group, labels, settings, members.values())
    return sorted(groups, key=lambda group: group.label)


def _labels(settings: list[dict[str, str]]) -> list[str]:
    """A label shows only the few keys that tell the groups apart. Two agents differ in dozens."""

    def distinct(keys: list[str]) -> int:
        return len({tuple(each[key] for key in keys) for each in settings})

    chosen = [_AGENT] if _AGENT in settings[0] and distinct([_AGENT]) > 1 else []
    always = {key: all(each[key] != _ABSENT for each in settings) for key in settings[0]}
    while distinct(chosen) < len(settings):
        chosen.append(max(always, key=lambda key: (distinct([*chosen, key]), always[key])))
    short = [key if " " in key else key.rpartition(".")[2] for key in chosen]
    prefixes = {
        key: "" if key == _AGENT else f"{name if short.count(name) == 1 else key}="
        for key, name in zip(chosen, short, strict=True)
    }
    return [
        ", ".join(prefixes[key] + each[key] for key in chosen if each[key] != _ABSENT) or "others"
        for each in settings
    ]
