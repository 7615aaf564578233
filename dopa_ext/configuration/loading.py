"""The configuration that this process has loaded."""

from collections.abc import Sequence

from dopa_ext.configuration.binding import Loaded, bind_all
from dopa_ext.configuration.statements import Binding, Import

_loaded = Loaded()


def load(statements: Sequence[Binding | Import]) -> None:
    global _loaded
    _loaded = bind_all(statements)


def loaded() -> Loaded:
    return _loaded
