"""Decides what a resumed run takes from its earlier starts, and what it may not change."""

import logging
from collections.abc import Sequence

from dopa_ext.configuration import user_code
from dopa_ext.configuration.operative import OperativeConfig
from dopa_ext.configuration.syntax import config_values
from dopa_ext.core.errors import ConfigError
from dopa_ext.envs.reading import Reading
from dopa_ext.experiment.former_values import former_values
from dopa_ext.experiment.hooks import Hook
from dopa_ext.experiment.settings import FREE, KEPT, RunSettings, keys_with, names_with
from dopa_ext.runs.run_folder import RunFolder


def with_kept_values(settings: RunSettings, folder: RunFolder | None) -> RunSettings:
    """Fills what the bindings leave open with what the run's first start chose."""
    if not (saved := folder and folder.checkpoints.saved_config()):
        return settings
    values = config_values(saved)
    left_open = [name for name in names_with(KEPT) if getattr(settings, name) in (None, "auto")]
    return settings.replace(**{name: values[f"Runner.{name}"] for name in left_open})


def with_saved_layout(reading: Reading, folder: RunFolder | None) -> Reading:
    """Where the bindings leave a part's layout open, a run goes on with its checkpoint's."""
    if not (spaces := folder and folder.checkpoints.saved_spaces()):
        return reading
    bound, saved = reading.observation_layout, spaces["reading"]["observation_layout"]
    if isinstance(bound, dict) and isinstance(saved, dict):
        return reading._replace(observation_layout=saved | bound)
    return reading._replace(observation_layout=saved) if bound == "auto" else reading


def check_changes(
    config: OperativeConfig, hooks: Sequence[Hook], folder: RunFolder, allowed: bool
) -> bool:
    """Says whether a hyperparameter or the user's code differs from the saved run's.

    Such a change is refused unless it is `allowed`.
    """
    if not (text := folder.checkpoints.saved_config()):
        return False
    saved = config_values(text)
    for (owner, parameter), value in former_values(text).items():
        saved.setdefault(f"{owner.name}.{parameter}", value)
    changes = config.changes_since(saved)
    free = keys_with(FREE)
    of_hooks = {type(hook).__name__ for hook in hooks}
    lines = "".join(
        f"\n  {line}"
        for key, line in changes.items()
        if key not in free and key.rpartition("/")[2].split(".")[-2] not in of_hooks
    )
    if lines and not allowed:
        raise ConfigError(
            f"{folder.path} was trained with other hyperparameters:{lines}\nBind the old "
            "values, use a new --base_dir, or pass --allow_changed_config to go on anyway. "
            "If a gin file has changed since, as a shipped one may in a new release, resume "
            f"with --gin_files {folder.path / 'operative_config.gin'}."
        )
    before, now = user_code.read_digests(text), user_code.digests(config.code)
    edited = ", ".join(name for name in now if before.get(name, now[name]) != now[name])
    if edited and not allowed:
        raise ConfigError(
            f"{folder.path} was trained with another version of {edited}. Use a new --base_dir, "
            f"or restore the code from {folder.path / user_code.COPIES}. If the edit only mends "
            "a crash, pass --allow_changed_config to go on."
        )
    if lines:
        logging.warning(f"Going on with changed hyperparameters:{lines}")
    if edited:
        logging.warning(f"Going on with another version of {edited}.")
    return bool(lines or edited)
