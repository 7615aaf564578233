"""Checks statements against what exists, and hands them to gin."""

import collections.abc
import dataclasses
import filecmp
import importlib
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import PathFinder
from typing import Any, get_args, get_origin

from dopa_ext.agents.bases.base import Agent
from dopa_ext.agents.registry import DEFAULT_AGENT, agent_class
from dopa_ext.configuration import gin_state, user_code
from dopa_ext.configuration.gin_state import EXTERNAL, Configurable, register_path
from dopa_ext.configuration.statements import (
    ARGUMENT,
    FROM_PYTHON,
    Binding,
    Import,
    Macro,
    Place,
    Reference,
    leaves,
    map_leaves,
    referenced,
)
from dopa_ext.core.errors import ConfigError, suggest
from dopa_ext.core.hyperparameters import MAY_BE_SCHEDULED, checked

# Dopamine's users write `atari_lib.create_atari_environment`.
_DOPAMINE_MODULES = {
    "atari_lib",
    "gym_lib",
    "minatar_env",
    "run_experiment",
    "replay_buffer",
    "dqn_agent",
    "rainbow_agent",
    "implicit_quantile_agent",
    "fqf_agent",
    "ppo_agent",
    "recycled_dqn_agents",
    "weight_recyclers",
}
_MAX_MACRO_LEAVES = 100_000
_UNKNOWN_NAME = "`import` its module first. Unless it is @gin.configurable, write module.Name."


@dataclasses.dataclass(frozen=True)
class Configuration:
    """A configuration is what the user wrote, with the order and the places that gin forgets."""

    imports: tuple[str, ...] = ()
    bindings: tuple[Binding, ...] = ()  # Each selector has its whole module path.

    def with_arguments(self, target: Any, arguments: Mapping[str, Any]) -> "Configuration":
        """Adds the arguments that Python passes to a configurable, which override every binding."""
        owner = gin_state.configurable_of(target)
        assert owner is not None
        passed = [
            Binding("", owner.selector, name, gin_state.from_gin(value), ARGUMENT)
            for name, value in arguments.items()
        ]
        return dataclasses.replace(self, bindings=(*self.bindings, *passed))


def bind_all(statements: Sequence[Binding | Import]) -> Configuration:
    """Replaces gin's configuration. Of several bindings of one setting, the last wins."""
    imports = [statement for statement in statements if isinstance(statement, Import)]
    for statement in imports:
        import_module(statement)
    written = expand_macros([s for s in statements if isinstance(s, Binding)])
    bindings = [b._replace(selector=resolve(b.selector, b.place).selector) for b in written]
    running = running_agent(bindings)
    bindings = [_for_running_agent(binding, running) for binding in bindings]
    final = [_checked(binding) for binding in {b.key: b for b in bindings}.values()]
    gin_state.clear()
    for binding in final:
        try:
            gin_state.bind(binding.scope, binding.selector, binding.parameter, binding.value)
        except ValueError as error:
            raise binding.place.error(str(error)) from None
    # A later process can follow a third party's path only once its package is imported.
    paths = referenced([binding.value for binding in final])
    packages = [path.partition(".")[0] for path in paths if path in EXTERNAL]
    modules = [*(statement.module for statement in imports), *packages]
    used = [*(b.selector for b in final), *(resolve(path, FROM_PYTHON).selector for path in paths)]
    for selector in filter(gin_state.hides_ours, dict.fromkeys(used)):
        logging.warning(f"{selector} is used in place of dopa_ext's configurable of that name.")
    gin_state.restore_signatures()
    return Configuration(tuple(dict.fromkeys(modules)), tuple(bindings))


def import_module(statement: Import) -> None:
    """Imports a module from Python's path, the working folder, or the gin file's folder.

    The last resort is the folder of copies that lies beside a run's operative_config.gin.
    """
    beside = os.path.dirname(os.path.abspath(statement.place.source))
    others = (statement.folder, os.path.join(beside, user_code.COPIES))
    folders = [os.getcwd(), beside, *(each for each in others if each and os.path.isdir(each))]
    sys.path += [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    importlib.invalidate_caches()
    try:
        importlib.import_module(statement.module)
    except (ImportError, SyntaxError) as error:
        raise statement.place.error(
            f"cannot import {statement.module}: {error}. Install or correct it, or add its "
            "folder to PYTHONPATH."
        ) from None
    user_code.read_module(statement.module)  # The file may be edited before a Runner is made.
    if os.path.isfile(statement.place.source):
        _refuse_namesake(statement, beside)


def _refuse_namesake(statement: Import, beside: str) -> None:
    """Refuses a gin file whose neighbour is hidden by a different module of the same name."""
    name = statement.module.partition(".")[0]
    neighbour = getattr(PathFinder.find_spec(name, [beside]), "origin", None)
    imported = getattr(sys.modules[name], "__file__", None)
    if neighbour and imported and not filecmp.cmp(neighbour, imported, shallow=False):
        raise statement.place.error(
            f"`import {statement.module}` finds {imported}, but {neighbour} lies beside this "
            "file. Rename the one that you do not mean."
        )


def resolve(selector: str, place: Place) -> Configurable:
    *modules, name = selector.split(".")
    found = gin_state.matching(selector)
    if not found and modules and (modules[-1] in _DOPAMINE_MODULES or modules[0] == "dopa_ext"):
        found = gin_state.matching(name)
    if not found and (registered := register_path(selector)):
        found = gin_state.matching(registered)
    if len(found) > 1:
        choices = " or ".join(configurable.name for configurable in found)
        raise place.error(f"'{selector}' is ambiguous. Write {choices}.")
    if not found:
        hint = suggest(name, gin_state.all_names(), _UNKNOWN_NAME)
        if name.startswith(("Jax", "Wrapped", "OutOfGraph")) or "train" in modules:
            hint = "To have Dopamine's names translated, add the line `import dopamine`."
        raise place.error(f"nothing configurable is named '{selector}'. {hint}")
    return found[0]


def expand_macros(bindings: Sequence[Binding]) -> list[Binding]:
    """Gives the bindings with each macro's last value in its place, and without the definitions."""
    macros = {binding.key: binding for binding in bindings if not binding.parameter}
    values: dict[str, Any] = {}

    def expand(value: Any, place: Place, chain: tuple[str, ...]) -> Any:
        def leaf(item: Any) -> Any:
            if not isinstance(item, Macro):
                return item
            if item.name in chain or len(chain) > 20:
                raise place.error(f"{item} is defined through itself. Give it a value.")
            if item.name not in macros:
                if gin_state.is_constant(item.name):
                    return item
                hint = suggest(item.name, macros, f"Add `{item.name} = ...`.")
                raise place.error(f"the macro {item} has no value. {hint}")
            if item.name not in values:
                values[item.name] = expand(macros[item.name].value, place, (*chain, item.name))
                if len(leaves(values[item.name])) > _MAX_MACRO_LEAVES:
                    raise place.error(f"{item} has over {_MAX_MACRO_LEAVES:,} items. Use fewer.")
            return values[item.name]

        return map_leaves(leaf, value)

    expanded = [b._replace(value=expand(b.value, b.place, ())) for b in bindings if b.parameter]
    for name in sorted(macros.keys() - values.keys()):
        raise macros[name].place.error(
            f"`{name} = ...` defines a macro that nothing uses. To set a hyperparameter, "
            f"name its owner, as in `Runner.seed = 1`."
        )
    return expanded


def running_agent(bindings: Sequence[Binding]) -> Configurable | None:
    """Gives the agent that the bindings choose, or None where the user's factory hides it."""
    last = {(b.selector.rpartition(".")[2], b.parameter): b for b in bindings}
    factory = last.get(("Runner", "create_agent_fn"))
    if factory and factory.value != Reference("create_agent"):
        return None
    chosen = last.get(("create_agent", "agent_name"))
    if chosen is None:
        return gin_state.configurable_of(agent_class(DEFAULT_AGENT))
    try:
        return gin_state.configurable_of(agent_class(checked(chosen.key, chosen.value, str)))
    except ConfigError as error:
        raise chosen.place.error(error.message) from None


def _for_running_agent(binding: Binding, running: Configurable | None) -> Binding:
    """Checks the parameter's name, and moves an ancestor's binding to the running agent."""
    owner = resolve(binding.selector, binding.place)
    is_agent = isinstance(owner.target, type) and issubclass(owner.target, Agent)
    if is_agent and running and not issubclass(running.target, owner.target):
        raise binding.place.error(
            f"{owner.name}.{binding.parameter} has no effect, because the agent is "
            f"{running.name}, which does not derive from {owner.name}. "
            f"{_how_to_reach(running, owner, binding.parameter)}, or change "
            "create_agent.agent_name."
        )
    if binding.parameter not in owner.parameters() and not owner.takes_any_keyword():
        names = sorted(owner.parameters())
        hint = suggest(binding.parameter, names, f"It has: {', '.join(names)}.")
        raise binding.place.error(f"{owner.name} has no parameter '{binding.parameter}'. {hint}")
    return binding._replace(selector=running.selector) if is_agent and running else binding


def _how_to_reach(running: Configurable, named: Configurable, parameter: str) -> str:
    if parameter not in running.parameters():
        return "Remove it"
    shared = next(cls for cls in running.target.__mro__ if issubclass(named.target, cls))
    both = f" ({shared.__name__}.{parameter} reaches both)" * hasattr(shared, parameter)
    return f"Write {running.name}.{parameter}{both}"


def _checked(binding: Binding) -> Binding:
    owner, place = resolve(binding.selector, binding.place), binding.place
    parameter = owner.parameters().get(binding.parameter)
    annotation = parameter.annotation if parameter and owner.declares_ranges else Any

    def canonical(leaf: Any) -> Any:
        if not isinstance(leaf, Reference):
            return leaf
        *scopes, selector = leaf.name.split("/")
        target = resolve(selector, place)
        # Dopamine's files write `optimizer = @Adam()`; ours are called by whoever needs them.
        called = leaf.called and not (target.declares_ranges and _wants_callable(annotation))
        return Reference("/".join([*scopes, target.name]), called)

    value = map_leaves(canonical, binding.value)
    if any(isinstance(x, Macro) or (isinstance(x, Reference) and x.called) for x in leaves(value)):
        return binding._replace(value=value)  # The class that receives the value checks it.
    try:
        value = checked(f"{owner.name}.{binding.parameter}", value, annotation)
    except ConfigError as error:
        raise place.error(error.message) from None
    return binding._replace(value=value)


def _wants_callable(annotation: Any) -> bool:
    if get_origin(annotation) is collections.abc.Callable or annotation is MAY_BE_SCHEDULED:
        return True
    return any(_wants_callable(argument) for argument in get_args(annotation))
