"""Holds the configuration that this process has loaded."""

from dopa_ext.configuration.binding import Configuration

_loaded = Configuration()


def keep(configuration: Configuration) -> None:
    global _loaded
    _loaded = configuration


def loaded() -> Configuration:
    return _loaded
