"""Reads Dopamine's bindings as its own code would, and collects ours as they are made."""

import collections
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from dopa_ext.configuration import gin_state
from dopa_ext.configuration.binding import expand_macros
from dopa_ext.configuration.statements import (
    IMPLIED,
    Binding,
    Macro,
    Reference,
    binding,
    map_leaves,
)
from dopa_ext.core.errors import ConfigError, suggest
from dopa_ext.core.hyperparameters import checked

_BOUNDS = {
    "CARTPOLE": ((-2.4, -5.0, -math.pi / 12, -2 * math.pi), (2.4, 5.0, math.pi / 12, 2 * math.pi)),
    "ACROBOT": ((-1.0, -1.0, -1.0, -1.0, -5.0, -5.0), (1.0, 1.0, 1.0, 1.0, 5.0, 5.0)),
    "MOUNTAINCAR": ((-1.2, -0.07), (0.6, 0.07)),
}
CONSTANTS = {
    **{f"{task}_MIN_VALS": low for task, (low, _) in _BOUNDS.items()},
    **{f"{task}_MAX_VALS": high for task, (_, high) in _BOUNDS.items()},
    **{f"{task}_STACK_SIZE": 1 for task in (*_BOUNDS, "LUNAR")},
}
# These come from the FQF reference's templates.
_PLACEHOLDERS = ("GAME", "RUNTYPE", "FQFFACTOR", "FQFENT")

Owners = str | Sequence[str]  # Owners are selectors without their modules.


class Source:
    def __init__(self, bindings: Sequence[Binding], files: set[str], of_a_fork: list[str]) -> None:
        """`files` import Dopamine. `of_a_fork` are imports under its name that it does not have."""
        self.files, self._of_a_fork = files, of_a_fork
        self.dropped: list[str] = []
        self._bindings = expand_macros([b._replace(value=_constants(b.value)) for b in bindings])
        self._taken: set[int] = set()
        self._asked: dict[str, set[str]] = collections.defaultdict(set)
        self._made: list[tuple[int, Binding]] = []

    def bound(self, owners: Owners, parameter: str) -> list[Binding]:
        names = [owners] if isinstance(owners, str) else owners
        return [
            b
            for b in self._bindings
            if b.parameter == parameter and not b.scope and b.selector.rpartition(".")[2] in names
        ]

    def take(self, owners: Owners, parameter: str) -> Binding | None:
        """Gives the binding in force, if there is one, which the caller must then translate."""
        for name in [owners] if isinstance(owners, str) else owners:
            self._asked[name].add(parameter)
        found = self.bound(owners, parameter)
        self._taken.update(map(id, found))
        if found and found[-1].value in _PLACEHOLDERS and parameter != "runtype":
            self.refuse_placeholder(found[-1])
        return found[-1] if found else None

    def value(self, owners: Owners, parameter: str, default: Any, kind: Any = Any) -> Any:
        found = self.take(owners, parameter)
        try:
            return default if found is None else checked(found.key, found.value, kind)
        except ConfigError as error:
            raise self.error(owners, parameter, error.message) from None

    def carry(
        self,
        owners: Owners,
        parameter: str,
        to: str,
        default: Any,
        kind: Any = Any,
        convert: Callable[[Any], Any] = lambda value: value,
    ) -> Any:
        """Binds our key `to` from Dopamine's binding, or else from Dopamine's default."""
        value = convert(self.value(owners, parameter, default, kind))
        self.put(to, value, self.take(owners, parameter))
        return value

    def put(self, key: str, value: Any, origin: Binding | None = None) -> None:
        """Binds `key` at the position of `origin`, so that a setting's last binding still wins."""
        place = origin.place._replace(translated=True) if origin else IMPLIED
        self._made.append((self._turn(origin), binding(key, value, place)))

    def keep(self, own: Binding) -> None:
        """Passes on a binding that is in our names."""
        self._taken.add(id(own))
        self._made.append((self._turn(own), own))

    def drop(self, idle: Binding | None) -> None:
        if idle is not None:
            self.dropped.append(idle.key)

    def require(self, owners: Owners, parameter: str, only: Any, lacking: str) -> None:
        """Refuses any value but `only`."""
        if (value := self.value(owners, parameter, only)) != only:
            raise self.error(
                owners,
                parameter,
                f"{parameter} = {value!r} needs {lacking}, which dopa_ext lacks. Bind {only!r}.",
            )

    def error(self, owners: Owners, parameter: str, message: str) -> ConfigError:
        found = self.bound(owners, parameter)
        return (found[-1].place if found else IMPLIED).error(message)

    def refuse_placeholder(self, found: Binding) -> None:
        raise found.place.error(
            f"{found.key} = {found.value!r} is a template's placeholder. Bind a real value."
        )

    def refuse_fork(self, found: Binding, unknown: str) -> None:
        if self._of_a_fork:
            raise found.place.error(
                f"{unknown} is unknown, and the module {' or '.join(self._of_a_fork)} is missing: "
                "dopa_ext imports nothing under `dopamine`. Move that module of yours out of the "
                "package, and import it by its new name."
            )

    def refuse_unknown_parameter(self, found: Binding, harmless: Iterable[str]) -> None:
        """Refuses a parameter that no rule asked for, on a class that this run reads.

        The binding would otherwise be lost.
        """
        asked = self._asked.get(found.selector.rpartition(".")[2])
        if asked and found.parameter not in harmless:
            hint = suggest(found.parameter, asked, "Remove it.")
            raise found.place.error(f"dopa_ext has nothing like {found.key}. {hint}")

    def untaken(self) -> list[Binding]:
        return [b for b in self._bindings if id(b) not in self._taken]

    def result(self) -> list[Binding]:
        return [made for _, made in sorted(self._made, key=lambda item: item[0])]

    def _turn(self, origin: Binding | None) -> int:
        return next((i for i, b in enumerate(self._bindings) if b is origin), -1)


def named(value: Any) -> Any:
    """Gives a reference's name without its modules, and any other value as it is."""
    return value.name.rpartition(".")[2] if isinstance(value, Reference) else value


def _constants(value: Any) -> Any:
    def replace(leaf: Any) -> Any:
        if not isinstance(leaf, Macro) or gin_state.is_constant(leaf.name):
            return leaf
        name = leaf.name.rpartition(".")[2]
        if name in CONSTANTS:
            return CONSTANTS[name]
        # Shapes and types come from the environment here, so their values are not needed.
        return leaf.name if name.endswith(("_SHAPE", "DTYPE")) and "." in leaf.name else leaf

    return map_leaves(replace, value)
