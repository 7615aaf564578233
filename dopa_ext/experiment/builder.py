"""Builds the parts of a run from its settings, and checks that they fit together."""

import contextlib
import functools
import logging
from typing import NamedTuple

import dopa_ext.envs.atari
import dopa_ext.envs.bit_flipping
import dopa_ext.envs.drifting
import dopa_ext.networks.fourier
import dopa_ext.networks.impala
import dopa_ext.networks.mixtures  # noqa: F401  These register their gin names.
from dopa_ext.agents.bases.protocol import Player, Setup
from dopa_ext.agents.bases.replay_agent import ReplayAgent
from dopa_ext.agents.registry import create_agent
from dopa_ext.compute.runtime import Runtime
from dopa_ext.configuration.audit import audit
from dopa_ext.configuration.binding import Configuration
from dopa_ext.configuration.operative import OperativeConfig
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.hyperparameters import values_of
from dopa_ext.core.ownership import user_path
from dopa_ext.core.seeding import derive_seed
from dopa_ext.core.state import State
from dopa_ext.datasets.dataset import Dataset
from dopa_ext.envs.batch import refuse_shared
from dopa_ext.envs.environments import Environments
from dopa_ext.envs.global_random import OwnGlobals
from dopa_ext.envs.goals import Goals
from dopa_ext.envs.normalization import describe_normalizer
from dopa_ext.envs.persistent import observation_statistics
from dopa_ext.envs.reading import Reading
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.experiment.code_in_use import code_in_use
from dopa_ext.experiment.hooks import Hook
from dopa_ext.experiment.resuming import with_saved_layout
from dopa_ext.experiment.rollout import Rollout
from dopa_ext.experiment.settings import RunSettings
from dopa_ext.experiment.warm_start import check_same_meaning, warm_start
from dopa_ext.experiment.worker_plan import plan_workers, worker_count
from dopa_ext.runs.run_folder import RunFolder


class Parts(NamedTuple):
    """The training loop works with these parts. Each 'auto' in the settings has been decided."""

    settings: RunSettings
    config: OperativeConfig
    runtime: Runtime
    agent: Player
    training: Rollout
    evaluation: Rollout | None
    evaluation_globals: OwnGlobals
    dataset: Dataset | None
    hooks: list[Hook]
    normalizer: State | None  # This describes a NormalizeObservation wrapper, for a saved policy.

    @property
    def seed(self) -> int:
        return self.agent.setup.seed


def build_parts(
    settings: RunSettings,
    configuration: Configuration,
    runtime: Runtime,
    folder: RunFolder | None,
    resources: contextlib.ExitStack,
) -> Parts:
    """Builds and checks a run, and writes nothing. Whatever must be closed goes on `resources`."""
    reading = Reading(settings.ignored_parts, settings.observation_layout, settings.image_scale)
    task = (settings.create_environment_fn, settings.wrappers, settings.max_steps_per_episode)
    recipe = EnvironmentRecipe(*task, with_saved_layout(reading, folder), settings.info_keys)
    num_workers = worker_count(settings, runtime.num_threads)
    workers = plan_workers(num_workers, recipe, configuration.imports)
    seed = settings.seed
    assert seed is not None
    env = Environments(recipe, settings.num_envs, derive_seed(seed, "train"), workers)
    resources.callback(env.close)
    dataset = _open_dataset(settings, env)

    def schedule_steps() -> int:
        """Gives the length of a 'run' schedule. Only a run that asks for it records it."""
        nonlocal settings
        length = settings.schedule_steps or settings.last_step
        settings = settings.replace(schedule_steps=length)
        return length

    setup = Setup(
        env.adapters.spec,
        seed,
        settings.num_envs,
        runtime.precision,
        schedule_steps,
        env.adapters,
        folder.path if folder else None,
        runtime.num_threads > 1 + num_workers,
        functools.partial(Goals, env, settings.clip_rewards),
        dataset.steps if dataset else None,
    )
    create = settings.create_agent_fn or create_agent
    agent = create(setup)
    _prepare_agent(agent, settings, env)
    source_config = None
    if settings.init_from and not (folder and folder.checkpoints.exist()):
        source_config = warm_start(agent, env, user_path(settings.init_from))
    training = Rollout(agent, env, seed, training=True)

    evaluation, evaluation_globals = None, OwnGlobals()
    if settings.evaluates:
        with evaluation_globals:
            own = Environments(recipe, 1, derive_seed(seed, "eval"), warn=env.warn)
        resources.callback(own.close)
        refuse_shared([*env.local_envs, own.env])
        evaluation = Rollout(agent, own, seed, training=False)
    hooks = [create_hook() for create_hook in settings.hooks]
    for hook in hooks:
        resources.callback(hook.close)

    audit(configuration, agent)
    settings = settings.replace(create_agent_fn=create)
    # Gin has not seen the values that were chosen at this start, or passed from Python.
    chosen = {RunSettings: values_of(settings), type(agent): values_of(agent)}
    config = OperativeConfig.collect(configuration, agent, chosen)
    config.code = code_in_use(config, settings, agent, env.env, hooks)
    if source_config:
        check_same_meaning(config, source_config)
    rollouts, normalizer = (training, evaluation, evaluation_globals), _normalizer(recipe, env)
    return Parts(settings, config, runtime, agent, *rollouts, dataset, hooks, normalizer)


def _normalizer(recipe: EnvironmentRecipe, env: Environments) -> State | None:
    if not observation_statistics(env.persistent.statistics()):
        return None
    normalizer = describe_normalizer(recipe)
    if not normalizer["is_last"]:
        logging.warning(
            "A wrapper changes the observations after NormalizeObservation. Training and "
            "`evaluate` are right, but load_policy and export will refuse this run."
        )
    return normalizer


def _prepare_agent(agent: Player, settings: RunSettings, env: Environments) -> None:
    if settings.dataset and not isinstance(agent, ReplayAgent):
        raise ConfigError(
            f"Runner.dataset needs an agent that learns from replay, and "
            f"{type(agent).__name__} does not. Use bc, td3_bc, iql, cql or, say, dqn."
        )
    agent.prepare_training({name: part[0] for name, part in env.observation.items()})
    for name in ("init_from", "keep_every"):
        if getattr(settings, name) and not agent.weights.variables:
            raise ConfigError(
                f"Runner.{name} needs an agent whose networks dopa_ext holds, and this one "
                "keeps its own, as an adapted Dopamine agent does. Remove it."
            )


def _open_dataset(settings: RunSettings, env: Environments) -> Dataset | None:
    if settings.dataset is None:
        return None
    names = [settings.dataset] if isinstance(settings.dataset, str) else settings.dataset
    if settings.num_envs > 1 or not all(names) or not names:
        raise ConfigError(
            "Runner.dataset takes one or more names, and Runner.num_envs = 1: the environment "
            "only evaluates."
        )
    if observation_statistics(env.persistent.statistics()) and not settings.init_from:
        raise ConfigError(
            "With Runner.dataset nothing plays, so NormalizeObservation would have no "
            "statistics. Leave it out, or take them from a run with Runner.init_from."
        )
    return Dataset(names, env.adapters, settings.clip_rewards, settings.max_steps_per_episode)
