"""What a run's later starts take from its earlier ones, and what they may not change."""

import logging
from collections.abc import Sequence
from typing import Any

from dopa_ext.configuration.operative import OperativeConfig
from dopa_ext.core.errors import ConfigError
from dopa_ext.envs.reading import Reading
from dopa_ext.experiment.hooks import Hook
from dopa_ext.runs.run_folder import RunFolder

# Settled at a run's first start, and reused at every later one.
_OPEN_VALUES = {"seed": None, "schedule_steps": None, "num_threads": "auto", "precision": "auto"}
# These change no maths, so they may differ between two starts.
_FREE_TO_CHANGE = {"num_iterations", "checkpoint_seconds", "hooks", "num_workers", "eager"}
_FREE_TO_CHANGE |= {"keep_every", "device"}  # A new device gets the warning of a new processor.
_FREE_TO_CHANGE |= {"dataset"}  # It may move. A checkpoint knows it by its content.


def reuse_settled_values(runner: Any, folder: RunFolder | None) -> None:
    if saved := folder and folder.checkpoints.saved_config():
        values = OperativeConfig.from_text(saved).values
        for name, open_value in _OPEN_VALUES.items():
            if getattr(runner, name) == open_value:
                setattr(runner, name, values.get(f"Runner.{name}", open_value))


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
    """Whether any hyperparameter differs from the saved run's."""
    saved = folder.checkpoints.saved_config()
    changes = config.changes_since(OperativeConfig.from_text(saved)) if saved else {}
    free = {f"Runner.{name}" for name in _FREE_TO_CHANGE}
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
    if lines:
        logging.warning(f"Going on with changed hyperparameters:{lines}")
    return bool(lines)
