"""The configuration that this process has loaded."""

from collections.abc import Sequence

from dopa_ext.configuration.binding import Configuration, bind_all
from dopa_ext.configuration.statements import Binding, Import

_loaded = Configuration()


def load(statements: Sequence[Binding | Import]) -> None:
    keep(bind_all(statements))


def keep(configuration: Configuration) -> None:
    global _loaded
    _loaded = configuration


def loaded() -> Configuration:
    return _loaded
