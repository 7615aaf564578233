"""Declares the settings that gin binds under `Runner`, and how the commands treat each.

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
    """These settings decide a run's environment, length, evaluation, hardware and outputs."""

    gin_name = "Runner"

    # This function builds the agent. None means @create_agent.
    create_agent_fn: Callable[..., Any] | None = None
    # This function makes one environment, or takes `num_envs` and makes a vector environment.
    create_environment_fn: Annotated[Callable[..., Any], TASK] = create_gym_environment
    # These wrappers are applied to each environment, in this order.
    wrappers: Annotated[Sequence[Callable[[gym.Env], gym.Env]], TASK] = ()
    ignored_parts: Sequence[str] = ()  # The agent does not see these parts of the observation.
    # This says whether a Box of several axes is an image, and which axis has its channels. A
    # dictionary gives each part of the observation its own layout.
    observation_layout: ObservationLayout | dict[str, ObservationLayout] = "auto"
    # An image's values are multiplied by this number. None means 1 / the upper bound for bytes,
    # and else 1. A dictionary gives each part of the observation its own scale.
    image_scale: Positive | dict[str, Positive] | None = None
    # Every random stream derives from this seed. With None, the run draws a seed and records it.
    seed: Annotated[Natural | None, KEPT, REPEAT, LOCAL] = None
    # The run has this many iterations, each of which trains, evaluates and saves a checkpoint.
    # Raise it to extend a finished run.
    num_iterations: Annotated[Count, FREE, REPEAT] = 200
    # An iteration trains for this many steps, summed over the environments.
    training_steps: Annotated[Count, REPEAT, MEASURES] = 250_000
    # An evaluation plays this many steps, and then finishes its episode. 0 turns evaluation off.
    evaluation_steps: Annotated[Natural, REPEAT, MEASURES] = 125_000
    # An evaluation plays exactly this many episodes, in place of evaluation_steps.
    evaluation_episodes: Annotated[Natural | None, REPEAT, MEASURES] = None
    # The run evaluates once in this many iterations, and always after the last one.
    evaluation_period: Annotated[Count, REPEAT, MEASURES] = 1
    # These keys name numbers in an episode's last info. The run reports each one's mean, and how
    # many episodes gave it.
    info_keys: Annotated[Sequence[str], REPEAT, TASK] = ()
    # An episode is truncated after this many steps.
    max_steps_per_episode: Annotated[Count | None, TASK] = 27_000
    # The agent learns from rewards clipped to [-1, 1]. The reported returns are not clipped.
    clip_rewards: bool = False
    num_envs: Environments = 1  # Training steps this many environments together.
    # This many worker processes share the stepping of the environments with the main process.
    # 'auto' uses the spare cores for Atari, and has no workers elsewhere.
    num_workers: Annotated[Workers | Literal["auto"], FREE, REPEAT] = "auto"
    # A schedule of length 'run' lasts this many steps. None means the run's length at its first
    # start, so that extending the run does not change the schedule.
    schedule_steps: Annotated[Count | None, KEPT, MEASURES] = None
    # The networks run on this device. 'auto' takes a GPU if there is one.
    device: Annotated[Device, FREE, REPEAT, LOCAL, MACHINE] = "auto"
    precision: Annotated[Precision, KEPT, LOCAL] = "float32"  # Hidden layers compute in this type.
    # TensorFlow uses this many threads. 'auto' means one for each usable core.
    num_threads: Annotated[Threads | Literal["auto"], KEPT, REPEAT, LOCAL, MACHINE] = "auto"
    # This says whether XLA compiles the networks. 'auto' decides for each function.
    xla: Annotated[Xla, MACHINE] = "auto"
    deterministic: bool = True  # False allows a GPU's faster kernels, which do not repeat exactly.
    # A GPU may round the inputs of float32 matrix products to TF32's ten bits, which is faster.
    tensor_float_32: bool = True
    # Losses and networks run uncompiled, so that print and pdb work inside them.
    eager: Annotated[bool, FREE, REPEAT, MACHINE] = False
    # The run saves a checkpoint after this many seconds, even in the middle of an iteration.
    checkpoint_seconds: Annotated[Positive, FREE, REPEAT] = 900
    # The run keeps the policy of every Nth iteration, from iteration 0, beside the latest and best.
    keep_every: Annotated[Count | None, FREE, REPEAT] = None
    init_from: str | None = None  # The networks start from those of the run in this folder.
    # The agent learns from this recorded data without acting, and each step is one update. A name
    # is the folder or the id of a Minari data set, or a folder of Dopamine's replay files.
    # The data may move between starts, since a checkpoint knows it by its content.
    dataset: Annotated[str | Sequence[str] | None, FREE] = None
    # TensorBoard and the hooks get the training means once in this many steps.
    summary_period: Annotated[Count, REPEAT] = 1000
    # These subclasses of Hook watch the run, and may end it early.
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
        if self.num_workers != "auto" and self.num_workers >= self.num_envs:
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
    """Gives the keys of the settings that have this role, such as 'Runner.seed'."""
    return [f"Runner.{name}" for name in names_with(role)]


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
