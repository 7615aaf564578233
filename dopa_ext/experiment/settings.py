"""What gin binds under the name `Runner`, and what each setting counts for.

Reports and sweeps read these declarations, so this module needs no TensorFlow.
"""

import copy
import dataclasses
import enum
import math
import os
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import gin
import gymnasium as gym

from dopa_ext.configuration.statements import map_leaves
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import Count, Hyperparameters, Natural, Positive, freeze, markers
from dopa_ext.core.limits import Environments, Threads, Workers
from dopa_ext.core.machine import Device, Precision, Xla
from dopa_ext.envs.factories import create_gym_environment
from dopa_ext.envs.reading import ObservationLayout

_TAKEN_INFO_KEYS = {"return", "episodes", "steps_per_second"}


class Role(enum.Enum):
    """A role says how the commands treat a setting. One without a role is part of the algorithm."""

    KEPT = "Where it is None or 'auto', the first start chooses it, and later starts reuse that."
    FREE = "It may change between two starts of a run."
    REPEAT = "A report counts runs that differ only in it as repeats of one setting."
    MEASURES = "It decides at which steps returns are measured, or what is scheduled there."
    LOCAL = "Chance or the machine may choose it, so a sweep does not know a setting by it."
    TASK = "`evaluate` takes the run's value, and may bind another."
    MACHINE = "`evaluate` takes the default, and may bind another."


KEPT, FREE, REPEAT, MEASURES, LOCAL, TASK, MACHINE = Role


@gin.configurable("Runner", module="dopa_ext.experiment.runner")
class RunSettings(Hyperparameters):
    """These are the settings of a run that are neither the agent's nor the environment's."""

    gin_name = "Runner"

    create_agent_fn: Callable[..., Any] | None = None  # Builds the agent. None is @create_agent.
    # Makes one environment, or a vector environment of `num_envs`.
    create_environment_fn: Annotated[Callable[..., Any], TASK] = create_gym_environment
    # Applied to each environment, in order.
    wrappers: Annotated[Sequence[Callable[[gym.Env], gym.Env]], TASK] = ()
    ignored_parts: Sequence[str] = ()  # Parts of the observation that the agent does not see.
    # Whether a Box of several axes is an image, and which axis has its channels. Also by part.
    observation_layout: ObservationLayout | dict[str, ObservationLayout] = "auto"
    # Multiplies an image's values. None is 1 / high for bytes, and else 1. Also by part.
    image_scale: Positive | dict[str, Positive] | None = None
    # Every random stream derives from it. None draws one.
    seed: Annotated[Natural | None, KEPT, REPEAT, LOCAL] = None
    # Each iteration trains, evaluates and saves. Raising the number extends a run.
    num_iterations: Annotated[Count, FREE, REPEAT] = 200
    # The training steps of an iteration, summed over the environments.
    training_steps: Annotated[Count, REPEAT, MEASURES] = 250_000
    # An evaluation plays so many steps, and then finishes its episode. 0 turns evaluation off.
    evaluation_steps: Annotated[Natural, REPEAT, MEASURES] = 125_000
    # An evaluation plays exactly so many episodes, in place of evaluation_steps.
    evaluation_episodes: Annotated[Natural | None, REPEAT, MEASURES] = None
    # Iterations between two evaluations. The last always has one.
    evaluation_period: Annotated[Count, REPEAT, MEASURES] = 1
    # Numbers in an episode's last info. Each one's mean is reported, with its count of episodes.
    info_keys: Annotated[Sequence[str], REPEAT, TASK] = ()
    # Truncates episodes that last longer.
    max_steps_per_episode: Annotated[Count | None, TASK] = 27_000
    clip_rewards: bool = False  # Learns from rewards clipped to [-1, 1].
    num_envs: Environments = 1  # Training environments stepped together.
    # Processes that step environments beside the main one.
    num_workers: Annotated[Workers, FREE, REPEAT] = 0
    # The length of a 'run' schedule. None is the run's length at its first start.
    schedule_steps: Annotated[Count | None, KEPT, MEASURES] = None
    device: Annotated[Device, FREE, REPEAT, LOCAL, MACHINE] = "auto"  # Where the networks run.
    precision: Annotated[Precision, KEPT, LOCAL] = "float32"  # Of the hidden layers' arithmetic.
    # TensorFlow's threads. 'auto' is all usable cores.
    num_threads: Annotated[Threads | Literal["auto"], KEPT, REPEAT, LOCAL, MACHINE] = "auto"
    # Whether XLA compiles the networks. 'auto' decides for each function.
    xla: Annotated[Xla, MACHINE] = "auto"
    deterministic: bool = True  # False allows a GPU's faster kernels, which do not repeat exactly.
    tensor_float_32: bool = True  # Lets a GPU round float32 products' inputs to TF32's ten bits.
    # Runs losses and networks uncompiled, for print and pdb.
    eager: Annotated[bool, FREE, REPEAT, MACHINE] = False
    # The longest time between two saves.
    checkpoint_seconds: Annotated[Positive, FREE, REPEAT] = 900
    # Keeps the policy of every Nth iteration, from iteration 0.
    keep_every: Annotated[Count | None, FREE, REPEAT] = None
    init_from: str | None = None  # A run whose networks this one starts from.
    # Minari data sets' folders or ids, or Dopamine's replay files. Steps then count updates.
    # The data may move between starts, since a checkpoint knows it by its content.
    dataset: Annotated[str | Sequence[str] | None, FREE] = None
    summary_period: Annotated[Count, REPEAT] = 1000  # Steps between two points in TensorBoard.
    # Subclasses of Hook, which watch the run and may end it early.
    hooks: Annotated[Sequence[Callable[..., Any]], FREE, REPEAT] = ()

    def __post_init__(self) -> None:
        self.init_from, self.dataset = map_leaves(_as_text, (self.init_from, self.dataset))
        super().__post_init__()
        freeze(self)
        for key in _TAKEN_INFO_KEYS.intersection(self.info_keys):
            raise ConfigError(
                f"Runner.info_keys has '{key}', and train_{key} is a metric of the Runner's. Give "
                "it another name in the environment's info."
            )
        if self.num_workers >= self.num_envs:
            raise ConfigError(
                f"Runner.num_workers = {self.num_workers} needs Runner.num_envs of "
                f"{self.num_workers + 1} or more, since this process steps a share too."
            )

    def replace(self, **changes: Any) -> "RunSettings":
        """Gives a changed copy. `dataclasses.replace` would go through gin again."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    @property
    def iteration_steps(self) -> int:
        return math.ceil(self.training_steps / self.num_envs) * self.num_envs

    @property
    def last_step(self) -> int:
        return self.num_iterations * self.iteration_steps

    @property
    def evaluates(self) -> bool:
        episodes = self.evaluation_episodes
        return bool(self.evaluation_steps if episodes is None else episodes)


def names_with(role: Role) -> list[str]:
    fields = dataclasses.fields(RunSettings)
    return [field.name for field in fields if role in markers(field.type, Role)]


def keys_with(role: Role) -> list[str]:
    """Gives keys such as 'Runner.seed'."""
    return [f"Runner.{name}" for name in names_with(role)]


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
