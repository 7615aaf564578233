"""The Runner: builds a run from the loaded configuration, checks it, and starts it."""

import contextlib
import dataclasses
import functools
import logging
import math
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import gin
import gymnasium as gym

import dopa_ext.envs.atari
import dopa_ext.envs.bit_flipping
import dopa_ext.envs.drifting
import dopa_ext.networks.fourier
import dopa_ext.networks.impala
import dopa_ext.networks.mixtures  # noqa: F401  These register their gin names.
from dopa_ext.agents.bases.protocol import Player, Setup
from dopa_ext.agents.bases.replay_agent import ReplayAgent
from dopa_ext.agents.registry import create_agent, registered_name
from dopa_ext.compute import runtime
from dopa_ext.compute.backend import tf
from dopa_ext.compute.dispatch import Xla
from dopa_ext.configuration import gin_state, loading
from dopa_ext.configuration.audit import audit, episodes_in_force, python_arguments
from dopa_ext.configuration.operative import OperativeConfig
from dopa_ext.core.errors import ConfigError, ContractError, RunError
from dopa_ext.core.hyperparameters import Count, Hyperparameters, Natural, Positive, values_of
from dopa_ext.core.limits import Environments, Threads, Workers
from dopa_ext.core.ownership import user_path
from dopa_ext.core.seeding import derive_seed
from dopa_ext.datasets.dataset import Dataset
from dopa_ext.envs import environments
from dopa_ext.envs.batch import refuse_shared
from dopa_ext.envs.factories import create_gym_environment
from dopa_ext.envs.global_random import OwnGlobals
from dopa_ext.envs.goals import Goals
from dopa_ext.envs.persistent import NORMALIZED_OUTSIDE, observation_statistics
from dopa_ext.envs.reading import ObservationLayout, Reading
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.experiment.hooks import Hook
from dopa_ext.experiment.resuming import check_changes, reuse_settled_values, with_saved_layout
from dopa_ext.experiment.rollout import Rollout
from dopa_ext.experiment.training import Plan, Training
from dopa_ext.experiment.warm_start import warm_start, warn_of_other_meaning
from dopa_ext.experiment.worker_plan import plan_workers
from dopa_ext.runs.history import Metrics
from dopa_ext.runs.run_folder import RunFolder

_TAKEN_INFO_KEYS = {"return", "episodes", "steps_per_second"}


@gin.configurable
class Runner(Hyperparameters):
    """Making one checks everything and writes nothing. docs/configuration.md has the fields."""

    base_dir: str | os.PathLike[str] | None = dataclasses.field(kw_only=False)
    create_agent_fn: Callable[[Setup], Player] = create_agent  # Builds the agent.
    # Makes one environment, or a vector environment of `num_envs`.
    create_environment_fn: Callable[..., Any] = create_gym_environment
    wrappers: Sequence[Callable[[gym.Env], gym.Env]] = ()  # Applied to each environment, in order.
    ignored_parts: Sequence[str] = ()  # Parts of the observation that the agent does not see.
    # Whether a Box of several axes is an image, and which axis has its channels. Also by part.
    observation_layout: ObservationLayout | dict[str, ObservationLayout] = "auto"
    # Multiplies an image's values. None is 1 / high for bytes, and else 1. Also by part.
    image_scale: Positive | dict[str, Positive] | None = None
    seed: Natural | None = None  # Every random stream derives from it. None draws one.
    num_iterations: Count = 200  # Each trains, evaluates and saves. Raising it extends a run.
    training_steps: Count = 250_000  # An iteration's, over all environments.
    evaluation_steps: Natural = 125_000  # An evaluation's, before its last episode ends. 0 is none.
    evaluation_episodes: Natural | None = None  # Exactly so many, in place of evaluation_steps.
    evaluation_period: Count = 1  # Iterations between two evaluations. The last always has one.
    info_keys: Sequence[str] = ()  # Numbers in an episode's last info, whose means are reported.
    max_steps_per_episode: Count | None = 27_000  # Truncates episodes that last longer.
    clip_rewards: bool = False  # Learns from rewards clipped to [-1, 1].
    num_envs: Environments = 1  # Training environments stepped together.
    num_workers: Workers = 0  # Processes that step environments beside the main one.
    schedule_steps: Count | None = None  # A 'run' schedule's length. None is the first start's.
    device: runtime.Device = "auto"  # Where the networks run.
    precision: runtime.Precision = "float32"  # Of the hidden layers' arithmetic.
    num_threads: Threads | Literal["auto"] = "auto"  # TensorFlow's. 'auto' is all usable cores.
    xla: Xla = "auto"  # Whether XLA compiles the networks. 'auto' decides for each function.
    deterministic: bool = True  # False allows a GPU's faster kernels, which do not repeat exactly.
    tensor_float_32: bool = True  # Lets a GPU round float32 products' inputs to TF32's ten bits.
    eager: bool = False  # Runs losses and networks uncompiled, for print and pdb.
    checkpoint_seconds: Positive = 900  # The longest time between two saves.
    keep_every: Count | None = None  # Keeps the policy of every Nth iteration, from iteration 0.
    init_from: str | None = None  # A run whose networks this one starts from.
    # Minari data sets' folders or ids, or Dopamine's replay files. Steps then count updates.
    dataset: str | Sequence[str] | None = None
    summary_period: Count = 1000  # Steps between two points in TensorBoard.
    hooks: Sequence[Callable[[], Hook]] = ()  # They watch the run, and may end it early.

    def __post_init__(self) -> None:
        self._folder = None if self.base_dir is None else RunFolder(user_path(self.base_dir))
        arguments = python_arguments(self)
        self.init_from, self.dataset = tf.nest.map_structure(
            _as_text, (self.init_from, self.dataset)
        )
        super().__post_init__()
        gin_state.forget_calls(keep=Runner)
        reuse_settled_values(self, self._folder)
        self.evaluation_episodes = episodes_in_force(
            self.evaluation_episodes, [*loading.loaded().bindings, *arguments]
        )
        self.run_seed = self.seed = secrets.randbelow(2**31) if self.seed is None else self.seed
        self.runtime = runtime.configure(
            self.device, self.precision, self.num_threads, self.deterministic, self.tensor_float_32
        )
        self.device, self.precision, self.num_threads, _ = self.runtime
        self.iteration_steps = math.ceil(self.training_steps / self.num_envs) * self.num_envs
        self._resources, self._globals = contextlib.ExitStack(), OwnGlobals()
        with self._scope(), self._resources:  # Closed here only by a failure.
            self._build()
            audit(loading.loaded(), self.agent, arguments=arguments)
            self._warn_of_pitfalls()
            self._resources = self._resources.pop_all()
        # Gin has not seen the values that were chosen here, or passed from Python.
        settled = {
            type(self): values_of(self),
            type(self.agent): values_of(self.agent),
        }
        self.config = OperativeConfig.collect(loading.loaded(), self.agent, settled)
        if self._source_config:
            warn_of_other_meaning(self.config, self._source_config)

    def run_experiment(
        self, allow_changed_config: bool = False, skip_damaged_replay: bool = False
    ) -> list[Metrics]:
        """Trains, from the newest checkpoint if there is one, and gives the rows of metrics.jsonl.

        A Runner runs once.
        """
        folder, self._folder = self._folder, None
        if folder is None:
            raise ConfigError("To train, make a new Runner with a base_dir.")
        with self._scope(), self._resources:
            self.runtime.check_threads()
            self._claim(folder)
            self._load_dataset()
            self._resources.enter_context(folder.locked())
            logging.info(self.runtime.explain())
            training = Training(self._plan(), folder)
            if folder.checkpoints.exist():
                changed = check_changes(self.config, self.live_hooks, folder, allow_changed_config)
                training.restore(skip_damaged_replay)
                if changed and training.finished():
                    raise ConfigError(
                        f"{folder.path} is finished, so the changed hyperparameters would train "
                        "no step. Raise Runner.num_iterations, or use a new --base_dir."
                    )
            training.run()
        return training.rows

    def dry_run(
        self, allow_changed_config: bool = False, skip_damaged_replay: bool = False
    ) -> dict[str, Any]:
        """In place of `run_experiment`: what `train --dry_run` prints."""
        folder = self._folder
        report = self._check(allow_changed_config, with_data=True)
        if folder is not None and folder.checkpoints.exist():
            folder.checkpoints.load(skip_damaged_replay)
        return report

    def _check(self, allow_changed_config: bool, with_data: bool = False) -> dict[str, Any]:
        """A dry run that reads no replay, for a sweep."""
        folder, self._folder = self._folder, None
        with self._scope(), self._resources:
            if folder is not None:
                self._claim(folder)
                check_changes(self.config, self.live_hooks, folder, allow_changed_config)
            if with_data:
                self._load_dataset()
            try:
                self.training.rehearse()
            except ContractError as error:
                raise ConfigError(error.message) from None
        return {
            "agent": registered_name(self.agent),
            "environment": self.training.env.name,
            "observation": self.training.env.adapters.explain(),
            "parameters": self.agent.parameter_count(),
            "bindings": self.config.as_json(),
        }

    def _claim(self, folder: RunFolder) -> None:
        folder.claim()
        if self.keep_every:
            folder.kept_policies.claim()

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        try:
            with self._globals, self.runtime.scope(self.eager, self.xla):
                yield
        except tf.errors.ResourceExhaustedError:
            raise RunError(
                "The networks or an update do not fit in memory. Lower the batch size, the "
                "layers' widths, the number of atoms or taus, or Runner.num_envs."
            ) from None

    def _build(self) -> None:
        task = (self.create_environment_fn, self.wrappers, self.max_steps_per_episode)
        reading = Reading(self.ignored_parts, self.observation_layout, self.image_scale)
        recipe = EnvironmentRecipe(*task, with_saved_layout(reading, self._folder), self.info_keys)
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
        workers = plan_workers(self.num_workers, recipe, Runner) if self.num_workers else None
        seed = derive_seed(self.run_seed, "train")
        env = environments.Environments(recipe, self.num_envs, seed, workers)
        self._resources.callback(env.close)
        self._schedule_used, self.recorded = False, self._open_dataset(env)
        self.agent = self.create_agent_fn(
            Setup(
                env.adapters.spec,
                self.run_seed,
                self.num_envs,
                self.precision,
                self._run_steps,
                env.adapters,
                self._folder.path if self._folder else None,
                self.runtime.num_threads > 1 + self.num_workers,
                functools.partial(Goals, env, self.clip_rewards),
                self.recorded.steps if self.recorded else None,
            )
        )
        if self.recorded and not isinstance(self.agent, ReplayAgent):
            raise ConfigError(
                f"Runner.dataset needs an agent that learns from replay, and "
                f"{type(self.agent).__name__} does not. Use bc, td3_bc, iql, cql or, say, dqn."
            )
        self.agent.prepare_training({name: part[0] for name, part in env.observation.items()})
        for name in ("init_from", "keep_every"):
            if getattr(self, name) and not self.agent.weights.variables:
                raise ConfigError(
                    f"Runner.{name} needs an agent whose networks dopa_ext holds, and this one "
                    "keeps its own, as an adapted Dopamine agent does. Remove it."
                )
        self._source_config = None
        if self.init_from and not (self._folder and self._folder.checkpoints.exist()):
            self._source_config = warm_start(self.agent, env, user_path(self.init_from))
        self.training = Rollout(self.agent, env, self.run_seed, training=True)
        self.evaluation, self.evaluation_globals = None, OwnGlobals()
        if self.evaluation_steps if self.evaluation_episodes is None else self.evaluation_episodes:
            with self.evaluation_globals:
                seed = derive_seed(self.run_seed, "eval")
                own = environments.Environments(recipe, 1, seed, warn=env.warn)
            self._resources.callback(own.close)
            refuse_shared([*env.local_envs, own.env])
            self.evaluation = Rollout(self.agent, own, self.run_seed, training=False)
        self.live_hooks = [create() for create in self.hooks]
        for hook in self.live_hooks:
            self._resources.callback(hook.close)

    def _open_dataset(self, env: environments.Environments) -> Dataset | None:
        if self.dataset is None:
            return None
        names = [self.dataset] if isinstance(self.dataset, str) else self.dataset
        if self.num_envs > 1 or not all(names) or not names:
            raise ConfigError(
                "Runner.dataset takes one or more names, and Runner.num_envs = 1: the environment "
                "only evaluates."
            )
        if observation_statistics(env.persistent.statistics()) and not self.init_from:
            raise ConfigError(
                "With Runner.dataset nothing plays, so NormalizeObservation would have no "
                "statistics. Leave it out, or take them from a run with Runner.init_from."
            )
        return Dataset(names, env.adapters, self.clip_rewards)

    def _load_dataset(self) -> None:
        if self.recorded is not None and isinstance(self.agent, ReplayAgent):
            self.agent.load(self.recorded)

    def _warn_of_pitfalls(self) -> None:
        length = self.num_iterations * self.iteration_steps
        if (due := self.agent.first_update_due()) and due[1] > length:
            logging.warning(
                f"This run ends at step {length:,} without an update, since "
                f"{type(self.agent).__name__}.{due[0]} puts the first at step {due[1]:,}. "
                "Lower it, or raise Runner.num_iterations."
            )
        if observation_statistics(self.training.env.persistent.statistics()):
            logging.warning(NORMALIZED_OUTSIDE)

    def _run_steps(self) -> int:
        length = self.num_iterations * self.iteration_steps
        self.schedule_steps = self.schedule_steps or length
        if length > self.schedule_steps and not self._schedule_used:
            logging.warning(
                f"This run's schedules end at step {self.schedule_steps:,}, and it goes on to "
                f"{length:,}; an annealed learning rate is 0 from there. Bind "
                "Runner.schedule_steps, with --allow_changed_config, to stretch them."
            )
        self._schedule_used = True
        return self.schedule_steps

    def _plan(self) -> Plan:
        return Plan(**{name: getattr(self, name) for name in Plan._fields})


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
