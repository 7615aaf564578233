"""Gin's registry and tables. They are private, which is why setup.py pins its version."""

import contextlib
import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import gin
from gin import config as _gin

from dopa_ext.configuration.statements import Macro, Reference, leaves, map_leaves
from dopa_ext.core.gin_names import EXTERNAL, registry_entry
from dopa_ext.core.hyperparameters import Hyperparameters

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_TABLES = (_gin._CONFIG, _gin._OPERATIVE_CONFIG, _gin._SINGLETONS)


class Configurable(NamedTuple):
    selector: str  # With its whole module path.
    target: Any

    @property
    def name(self) -> str:
        """The shortest selector that is not ambiguous, or a third party's whole path."""
        return _name(self.selector)

    @property
    def declares_ranges(self) -> bool:
        """Whether its annotations are ranges to enforce."""
        if isinstance(self.target, type):
            return issubclass(self.target, Hyperparameters)
        return self.selector.startswith("dopa_ext.")

    def parameters(self) -> dict[str, inspect.Parameter]:
        """What gin can bind, also in the base classes that `**kwargs` passes on to."""
        found: dict[str, inspect.Parameter] = {}
        for signature in self._signatures():
            for name, parameter in signature.parameters.items():
                if parameter.kind not in _VARIADIC and name != "self":
                    found.setdefault(name, parameter)
            if not _takes_any_keyword(signature):
                break
        if dataclasses.is_dataclass(self.target) and self.declares_ranges:
            for field in dataclasses.fields(self.target):
                if not field.kw_only:  # Its maker passes these.
                    found.pop(field.name, None)
        elif self.declares_ranges:
            found = {name: p for name, p in found.items() if p.default is not p.empty}
        return found

    def takes_any_keyword(self) -> bool:
        return all(_takes_any_keyword(signature) for signature in self._signatures())

    def _signatures(self) -> list[inspect.Signature]:
        if not isinstance(self.target, type):
            return [inspect.signature(self.target)]
        classes = [cls for cls in self.target.__mro__[:-1] if "__init__" in vars(cls)]
        return [inspect.signature(vars(cls)["__init__"]) for cls in classes]


def _takes_any_keyword(signature: inspect.Signature) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())


def matching(selector: str) -> list[Configurable]:
    found = _gin._REGISTRY.get_all_matches(selector)
    found = [c for c in found if c.selector == selector or c.selector not in EXTERNAL]
    return [Configurable(c.selector, c.wrapped) for c in found]


def configurable_of(target: Any) -> Configurable | None:
    entry = registry_entry(target)
    return entry and Configurable(entry.selector, entry.wrapped)


def all_names() -> list[str]:
    entries = (entry for selector, entry in _gin._REGISTRY.items() if selector not in EXTERNAL)
    return [entry.name for entry in entries if entry.module != "gin"]


def is_constant(name: str) -> bool:
    return bool(_gin._CONSTANTS.matching_selectors(name))


def bind(scope: str, selector: str, parameter: str, value: Any) -> None:
    def to_gin(leaf: Any) -> Any:
        return _gin.parse_value(repr(leaf)) if isinstance(leaf, Reference | Macro) else leaf

    gin.bind_parameter((scope, selector, parameter), map_leaves(to_gin, value))


def bound() -> dict[tuple[str, str], dict[str, Any]]:
    """The bound values by (scope, selector), then by parameter."""
    return _without_gins_own(_gin._CONFIG)


def called() -> dict[tuple[str, str], dict[str, Any]]:
    """For each (scope, selector) that was called, the values that its caller left to gin."""
    return _without_gins_own(_gin._OPERATIVE_CONFIG)


def clear() -> None:
    """Unlike `gin.clear_config`, this works where one constant's name ends another's."""
    _gin._set_config_is_locked(False)
    for table in _TABLES:
        table.clear()


def forget_calls(keep: Any) -> None:
    """Forgets what an earlier run in this process used.

    The calls that made the arguments of `keep` stay, and those that made a singleton.
    """
    kept = {s for s, entry in _gin._REGISTRY.items() if entry.wrapped is keep} | {"gin.singleton"}
    waiting = list(kept)
    while waiting:
        owner = waiting.pop()
        for leaf in leaves([values for key, values in _gin._CONFIG.items() if key[1] == owner]):
            is_reference = isinstance(leaf, _gin.ConfigurableReference)
            was_called = is_reference and (leaf.evaluate or owner == "gin.singleton")
            if was_called and leaf.configurable.selector not in kept:
                kept.add(leaf.configurable.selector)
                waiting.append(leaf.configurable.selector)
    for key in [key for key in _gin._OPERATIVE_CONFIG if key[1] not in kept]:
        del _gin._OPERATIVE_CONFIG[key]


def from_gin(value: Any) -> Any:
    """`value` with references, functions and classes as Reference and Macro."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, _gin.ConfigurableReference):
            selector = leaf.configurable.selector
            if selector == "gin.macro":
                return from_gin(_gin._CONFIG["/".join(leaf.scopes), selector]["value"])
            if selector == "gin.constant":
                return Macro("/".join(leaf.scopes))
            return Reference("/".join([*leaf.scopes, _name(selector)]), leaf.evaluate)
        known = configurable_of(leaf) if callable(leaf) else None
        return Reference(known.name) if known else leaf

    return map_leaves(convert, value)


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Gives the block an empty configuration, and then puts the caller's back."""
    copies = [dict(table) for table in _TABLES]
    for table in _TABLES:
        table.clear()
    try:
        with gin.unlock_config(), gin.config_scope(None):
            yield
    finally:
        for table, copy in zip(_TABLES, copies, strict=True):
            table.clear()
            table.update(copy)


def _without_gins_own(table: dict[Any, Any]) -> dict[tuple[str, str], dict[str, Any]]:
    own = ("gin.macro", "gin.constant")  # Their values stand in the bindings that use them.
    return {key: dict(values) for key, values in table.items() if key[1] not in own}


def _name(selector: str) -> str:
    if selector in EXTERNAL:
        return selector
    plain = selector.rpartition(".")[2]
    alone = _gin._REGISTRY.matching_selectors(plain) == [selector]
    return plain if alone else _gin._REGISTRY.minimal_selector(selector)
