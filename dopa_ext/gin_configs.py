"""Loads a user's gin files and bindings."""

import os
from collections.abc import Sequence

import dopa_ext.compat.agent_adapter
import dopa_ext.experiment.runner  # noqa: F401  These register all that a gin file can name.
from dopa_ext.compat.translation import is_dopamine, translate
from dopa_ext.configuration import loading
from dopa_ext.configuration.binding import bind_all
from dopa_ext.configuration.files import read_statements
from dopa_ext.configuration.statements import SAVED_HEADING, Statement
from dopa_ext.core.ownership import Paths
from dopa_ext.experiment.former_values import bind_former_values
from dopa_ext.runs.migrations import parse_config


def load_gin_configs(
    gin_files: Paths | None = (), gin_bindings: str | Sequence[str] | None = ()
) -> None:
    """Replaces gin's configuration by `gin_files`, in order, and then `gin_bindings`.

    Where several bind one hyperparameter, the last wins. A wrong name or value is a ConfigError.
    """
    files = [gin_files] if isinstance(gin_files, str | os.PathLike) else gin_files or ()
    bindings = [gin_bindings] if isinstance(gin_bindings, str) else gin_bindings or ()
    stored: list[str] = []  # These are the texts of the files that a run wrote.

    def parse_file(text: str, name: str) -> list[Statement]:
        if text.startswith(SAVED_HEADING):
            stored.append(text)
        return parse_config(text, name)

    statements = read_statements(files, bindings, parse_file)
    configuration = bind_all(translate(statements) if is_dopamine(statements) else statements)
    loading.keep(bind_former_values(configuration, "".join(stored)))
