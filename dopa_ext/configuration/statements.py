"""These types are the statements of a gin file, and the references and macros in their values."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from dopa_ext.core.errors import ConfigError

SAVED_HEADING = "# Every value in force. Training from this file"  # A run's own file begins so.


class Place(NamedTuple):
    source: str  # The source is a file, or one command-line binding.
    line: int | None = None
    translated: bool = False  # A file from Dopamine may bind much that has no effect here.

    def __str__(self) -> str:
        return f"{self.source}, line {self.line}" if self.line else self.source

    def error(self, message: str) -> ConfigError:
        return ConfigError(f"{self}: {message}")


IMPLIED = Place("Dopamine's defaults", translated=True)
FROM_PYTHON = Place("gin.bind_parameter")
STORED = Place("the stored run", translated=True)  # A stored value may have no effect either.
ARGUMENT = Place("an argument in Python")


@dataclasses.dataclass(frozen=True)
class Reference:
    name: str  # The name includes its scope, if it has one.
    called: bool = False

    def __repr__(self) -> str:
        return f"@{self.name}()" if self.called else f"@{self.name}"

    def __call__(self) -> None:
        """Lets a reference pass a range check as the function that it names."""
        raise TypeError(f"{self} was never bound.")


@dataclasses.dataclass(frozen=True)
class Macro:
    name: str

    def __repr__(self) -> str:
        return f"%{self.name}"


class Binding(NamedTuple):
    """A binding is `scope/selector.parameter = value`. Without a parameter, it defines a macro."""

    scope: str
    selector: str
    parameter: str
    value: Any
    place: Place

    @property
    def key(self) -> str:
        name = f"{self.selector}.{self.parameter}" if self.parameter else self.selector
        return f"{self.scope}/{name}" if self.scope else name


class Import(NamedTuple):
    module: str
    place: Place
    folder: str | None = None  # Python also looks for the module in this folder.


class Include(NamedTuple):
    path: str
    place: Place


Statement = Binding | Import | Include


def binding(key: str, value: Any, place: Place) -> Binding:
    scope, _, name = key.rpartition("/")
    selector, _, parameter = name.rpartition(".") if "." in name else (name, "", "")
    return Binding(scope, selector, parameter, value, place)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {map_leaves(function, k): map_leaves(function, v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        items = [map_leaves(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


def referenced(value: Any) -> list[str]:
    """Gives the selector of each reference in a value, without its scope."""
    return [leaf.name.rpartition("/")[2] for leaf in leaves(value) if isinstance(leaf, Reference)]


def selectors_in(values: Mapping[str, Any]) -> list[str]:
    """Gives the selectors that keys such as 'Adam.beta_1' bind, or that their values refer to."""
    owners = [key.rpartition("/")[2].rpartition(".")[0] for key in values]
    return sorted({*owners, *referenced(list(values.values()))})


def shared_name(key: str) -> str:
    """Gives different agents' shared parameters one name, so that they compare."""
    return re.sub(r"^\w+Agent\.", "Agent.", key)


def is_writable(value: Any) -> bool:
    """Says whether the value's `repr` is gin's text for it."""
    kinds = (bool, int, float, str, bytes, type(None), Reference, Macro)
    return all(type(leaf) in kinds for leaf in leaves(value))
