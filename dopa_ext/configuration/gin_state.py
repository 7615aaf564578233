"""Only this module uses gin's private registry and tables, for which setup.py pins gin."""

import contextlib
import dataclasses
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gin
from gin import config as _gin

from dopa_ext.configuration.statements import Macro, Reference, map_leaves
from dopa_ext.core.hyperparameters import Hyperparameters

EXTERNAL: set[str] = set()  # `register_path` has given these dotted paths to gin.
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_TABLES = (_gin._CONFIG, _gin._OPERATIVE_CONFIG, _gin._SINGLETONS)


class Configurable(NamedTuple):
    selector: str  # The selector has its whole module path.
    target: Any

    @property
    def name(self) -> str:
        """Gives the shortest selector that is not ambiguous, or a third party's whole path."""
        return _name(self.selector)

    @property
    def declares_ranges(self) -> bool:
        """Says whether the target's annotations are ranges that a bound value must lie in."""
        if isinstance(self.target, type):
            return issubclass(self.target, Hyperparameters)
        return self.selector.startswith("dopa_ext.")

    def parameters(self) -> dict[str, inspect.Parameter]:
        """Gives the parameters that gin can bind, with those of base classes behind `**kwargs`."""
        found: dict[str, inspect.Parameter] = {}
        for signature in self._signatures():
            for name, parameter in signature.parameters.items():
                if parameter.kind not in _VARIADIC and name != "self":
                    found.setdefault(name, parameter)
            if not _takes_any_keyword(signature):
                break
        if dataclasses.is_dataclass(self.target) and self.declares_ranges:
            for field in dataclasses.fields(self.target):
                if not field.kw_only:  # The code that makes the object passes these fields.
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


def _matching_selectors(partial: str) -> list[str]:
    """A user's configurable wins over ours of the same name, and a third party's needs its path."""
    found = type(_gin._REGISTRY).matching_selectors(_gin._REGISTRY, partial)
    found = [selector for selector in found if selector == partial or selector not in EXTERNAL]
    return [selector for selector in found if not selector.startswith("dopa_ext.")] or found


# Gin's own method is replaced, so that `gin.bind_parameter` follows the same rule.
_gin._REGISTRY.matching_selectors = _matching_selectors


def matching(selector: str) -> list[Configurable]:
    return [Configurable(c.selector, c.wrapped) for c in _gin._REGISTRY.get_all_matches(selector)]


def hides_ours(selector: str) -> bool:
    """Says whether this is a user's configurable that has the name of one of ours."""
    found = type(_gin._REGISTRY).matching_selectors(_gin._REGISTRY, selector.rpartition(".")[2])
    ours = [each for each in found if each.startswith("dopa_ext.")]
    return bool(ours) and selector not in (*ours, *EXTERNAL)


def configurable_of(target: Any) -> Configurable | None:
    entries = (e for _, e in _gin._REGISTRY.items() if target is e.wrapped or target is e.wrapper)
    return next((Configurable(entry.selector, entry.wrapped) for entry in entries), None)


def register_path(path: str) -> str | None:
    """Gives the selector of the function or class at `path`, in a package that is imported."""
    module, _, name = path.rpartition(".")
    if path.partition(".")[0] not in sys.modules or not module:
        return None
    try:
        target = pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return None
    if not callable(target):
        return None
    if known := configurable_of(target):
        return known.selector
    gin.register(name, module=module)(target)
    EXTERNAL.add(path)
    return path


def defining_modules() -> set[str]:
    """Gives the modules that define a configurable."""
    return {_module_of(entry) for _, entry in _gin._REGISTRY.items()}


@contextlib.contextmanager
def replacing(is_replaced: Callable[[str], bool]) -> Iterator[None]:
    """Lets some modules run again and register other objects, for the length of the block."""
    entries, constants = dict(_gin._REGISTRY.items()), dict(_gin._CONSTANTS.items())
    _drop(lambda entry: is_replaced(_module_of(entry)))
    try:
        with gin.config.interactive_mode(), gin.unlock_config():
            yield
    finally:
        _drop(lambda entry: is_replaced(_module_of(entry)))
        for table, items in ((_gin._REGISTRY, entries), (_gin._CONSTANTS, constants)):
            for selector, item in items.items():
                table[selector] = item


def drop_namesakes(is_wanted: Callable[[str], bool]) -> None:
    """Drops the user's other configurables that have the name of one from a wanted module."""
    names = {entry.name for _, entry in _gin._REGISTRY.items() if is_wanted(_module_of(entry))}
    _drop(
        lambda entry: (
            entry.name in names
            and not (is_wanted(_module_of(entry)) or entry.selector.startswith("dopa_ext."))
        )
    )


def _drop(is_dropped: Callable[[Any], bool]) -> None:
    for selector in [selector for selector, entry in _gin._REGISTRY.items() if is_dropped(entry)]:
        _gin._REGISTRY.pop(selector)


def _module_of(entry: Any) -> str:
    return getattr(entry.wrapped, "__module__", None) or ""


def all_names() -> list[str]:
    entries = (entry for selector, entry in _gin._REGISTRY.items() if selector not in EXTERNAL)
    return [entry.name for entry in entries if entry.module != "gin"]


def is_constant(name: str) -> bool:
    return bool(_gin._CONSTANTS.matching_selectors(name))


def bind(scope: str, selector: str, parameter: str, value: Any) -> None:
    def to_gin(leaf: Any) -> Any:
        return _gin.parse_value(repr(leaf)) if isinstance(leaf, Reference | Macro) else leaf

    with gin.unlock_config():
        gin.bind_parameter((scope, selector, parameter), map_leaves(to_gin, value))


def unbind(selector: str, parameter: str) -> None:
    del _gin._CONFIG["", selector][parameter]


def bound() -> dict[tuple[str, str], dict[str, Any]]:
    """Gives the bound values by (scope, selector), and then by parameter."""
    return _without_gins_own(_gin._CONFIG)


def called() -> dict[tuple[str, str], dict[str, Any]]:
    """Gives the values that gin supplied to each (scope, selector) that was called."""
    return _without_gins_own(_gin._OPERATIVE_CONFIG)


def clear() -> None:
    """Clears all bindings. `gin.clear_config` fails where one constant's name ends another's."""
    _gin._set_config_is_locked(False)
    for table in _TABLES:
        table.clear()


def begin_run() -> None:
    """Forgets what an earlier run in this process used or shared."""
    _gin._OPERATIVE_CONFIG.clear()
    _gin._SINGLETONS.clear()
    restore_signatures()


def restore_signatures() -> None:
    """Shows each class's arguments again. Gin's wrapper hides them, which breaks a Keras layer."""
    for _, entry in _gin._REGISTRY.items():
        is_class = inspect.isclass(entry.wrapped)
        constructor: Any = vars(entry.wrapped).get("__init__") if is_class else None
        if hasattr(constructor, "__wrapped__") and not hasattr(constructor, "__signature__"):
            constructor.__signature__ = inspect.signature(constructor)


def from_gin(value: Any) -> Any:
    """Gives `value` with gin's references and registered functions as our Reference and Macro."""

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
