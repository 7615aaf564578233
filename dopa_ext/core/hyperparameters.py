"""Hyperparameters: each is declared once, as a field whose type is also its range."""

import collections.abc
import dataclasses
import inspect
import math
import numbers
import types
from collections.abc import Callable, Iterable
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
)

from dopa_ext.core.errors import ConfigError, RunError, suggest


class Range(NamedTuple):
    description: str
    contains: Callable[[Any], bool]


Count = Annotated[int, Range("a whole number of 1 or more", lambda x: x >= 1)]
Natural = Annotated[int, Range("a whole number of 0 or more", lambda x: x >= 0)]
Positive = Annotated[float, Range("a number above 0", lambda x: x > 0)]
NonNegative = Annotated[float, Range("a number of 0 or more", lambda x: x >= 0)]
Proportion = Annotated[float, Range("a number from 0 to 1", lambda x: 0 <= x <= 1)]
AtLeastOne = Annotated[float, Range("a number of 1 or more", lambda x: x >= 1)]
Decay = Annotated[float, Range("a number from 0 to below 1", lambda x: 0 <= x < 1)]

MAY_BE_SCHEDULED = "or a schedule such as @Linear"  # This marks a type, and ends its description.


class Idle(NamedTuple):
    """Says in a hyperparameter's type when it has no effect. A binding of it is then refused."""

    cause: str | None  # This names the hyperparameter that turns the marked one off, if one does.
    when: Callable[[Any], Any] = lambda owner: True


def only_with(switch: str, value: Any = True) -> Idle:
    """Marks a hyperparameter that has an effect only while `switch` has this value."""
    return Idle(switch, lambda owner: getattr(owner, switch) != value)


def only_without(switch: str) -> Idle:
    """Marks a hyperparameter that has an effect only while `switch` is False or None."""
    return Idle(switch, lambda owner: getattr(owner, switch))


def needs(other: str) -> Idle:
    """Marks a hyperparameter that has no effect while `other` is None."""
    return Idle(other, lambda owner: getattr(owner, other) is None)


class Selects(NamedTuple):
    """Says in a hyperparameter's type that it decides whether these configurables are used."""

    names: tuple[str, ...]


class FrozenError(RunError, AttributeError):
    """Code assigned to a number that is already a part of the networks or the compiled updates."""


_DESCRIPTIONS: dict[Any, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a finite number",
    str: "text in quotes",
    dict: "a dictionary such as {'name': 1}",
    type(None): "None",
    collections.abc.Callable: "a reference such as @Name, without brackets",
}


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Hyperparameters:
    """Makes each subclass a keyword-only dataclass whose fields are checked."""

    gin_name: ClassVar[str | None] = None  # Messages use this in place of the class's own name.
    _frozen: frozenset[str] = frozenset()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _declare_changed_defaults(cls)
        own_init = "__init__" in vars(cls)
        dataclasses.dataclass(cls, init=not own_init, kw_only=True, eq=False, repr=False)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            name = f"{self.gin_name or type(self).__name__}.{field.name}"
            setattr(self, field.name, checked(name, getattr(self, field.name), field.type))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._frozen:
            raise FrozenError(
                f"{self.gin_name or type(self).__name__}.{name} is fixed once the agent is built, "
                "since the networks and the compiled updates would go on with the old value. Bind "
                "it in gin, to a schedule such as @Linear if it takes one. Keep a number that your "
                "own code changes in a tf.Variable."
            )
        object.__setattr__(self, name, value)


def freeze(owner: Hyperparameters, names: Iterable[str] | None = None) -> None:
    """Makes an assignment to these attributes, or else to any hyperparameter, an error."""
    owner._frozen = owner._frozen.union(values_of(owner) if names is None else names)


def thaw(owner: Hyperparameters) -> None:
    owner._frozen = owner._frozen.difference(values_of(owner))


def markers(annotation: Any, kind: type) -> list[Any]:
    """Gives the markers of one kind in an `Annotated` type."""
    return [each for each in getattr(annotation, "__metadata__", ()) if isinstance(each, kind)]


def idle_names(owner: Hyperparameters) -> dict[str, str | None]:
    """Gives the names that are declared to have no effect now, each with its cause."""
    idle: dict[str, str | None] = {}
    for field in dataclasses.fields(owner):  # type: ignore[arg-type]
        for marker in markers(field.type, Idle):
            if marker.when(owner):
                idle[field.name] = marker.cause
        idle |= {name: field.name for each in markers(field.type, Selects) for name in each.names}
    return idle


def values_of(instance: Any) -> dict[str, Any]:
    """Gives the hyperparameters as they were bound, by name, without the positional arguments."""
    fields = (field for field in dataclasses.fields(instance) if field.kw_only)
    return {field.name: vars(instance)[field.name] for field in fields}


def _declare_changed_defaults(cls: type) -> None:
    """Makes a field of each default that the class or a mixin changes without an annotation.

    A dataclass would ignore a plain `gamma = 0.9`.
    """
    annotations = dict(inspect.get_annotations(cls))
    for base in cls.__mro__[1:]:
        for field in dataclasses.fields(base) if dataclasses.is_dataclass(base) else ():
            value = getattr(cls, field.name, field.default)
            if field.name not in annotations and value is not field.default:
                annotations[field.name] = field.type
                setattr(cls, field.name, value)
    for name in annotations:
        if isinstance(value := vars(cls).get(name), list) and "ClassVar" not in str(
            annotations[name]
        ):
            setattr(cls, name, tuple(value))  # A dataclass refuses a list as a default.
    cls.__annotations__ = annotations


def checked(name: str, value: Any, annotation: Any) -> Any:
    """Gives `value` in the form that `annotation` asks for (1e6 becomes a count), or raises."""
    try:
        return _convert(value, annotation)
    except ValueError:
        hint = suggest(value, _words(annotation)) if isinstance(value, str) else ""
        raise ConfigError(
            f"{name} = {value!r} is not allowed: give {describe(annotation)}. {hint}".strip()
        ) from None


def _convert(value: Any, annotation: Any) -> Any:
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, types.UnionType):
        for option in arguments:
            try:
                return _convert(value, option)
            except ValueError:
                continue
        raise ValueError
    if kind is Annotated:
        if MAY_BE_SCHEDULED in arguments and callable(value):
            return value
        value = _convert(value, arguments[0])
        _require(all(r.contains(value) for r in arguments[1:] if isinstance(r, Range)))
    elif kind is Literal:
        _require(value in arguments)
    elif kind is collections.abc.Sequence:
        _require(isinstance(value, list | tuple))
        return tuple(_convert(item, arguments[0]) for item in value)
    elif kind is dict and arguments:
        _require(isinstance(value, dict))
        return {_convert(k, arguments[0]): _convert(v, arguments[1]) for k, v in value.items()}
    elif kind in (int, float):
        _require(isinstance(value, numbers.Real) and not isinstance(value, bool))
        _require(math.isfinite(value) and (kind is float or value == int(value)))
        return kind(value)
    elif kind is bool:
        _require(value in (0, 1))
        return bool(value)
    elif kind in _DESCRIPTIONS:
        _require(isinstance(value, kind))
    return value


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def describe(annotation: Any) -> str:
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, types.UnionType):
        return ", or ".join(map(describe, arguments))
    if kind is Annotated:
        own = getattr(arguments[1], "description", describe(arguments[0]))
        return f"{own}, {MAY_BE_SCHEDULED}" if MAY_BE_SCHEDULED in arguments else own
    if kind is Literal:
        return " or ".join(map(repr, arguments))
    if kind is collections.abc.Sequence:
        return f"a list in which each item is {describe(arguments[0])}"
    if kind is dict and arguments and arguments[1] is not Any:
        return "a dictionary of such values"
    return _DESCRIPTIONS.get(kind, str(kind))


def _words(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [word for argument in get_args(annotation) for word in _words(argument)]
