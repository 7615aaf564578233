"""Dopamine's runners and environments in our names."""

import re
from typing import Literal

import gymnasium as gym

from dopa_ext.compat.offline import of_the_lab
from dopa_ext.compat.source import Source, named
from dopa_ext.configuration import gin_state
from dopa_ext.configuration.statements import Reference

_RUNNERS = ("Runner", "TrainRunner")
_CREATORS = ("create_runner", "create_runner_recycled", "create_continuous_runner")
_CONTINUOUS_DEFAULTS = {
    "num_iterations": 200,
    "training_steps": 250_000,
    "max_steps_per_episode": 1000,
    "clip_rewards": False,
}
_ATARI, _GYM = "create_atari_environment", "create_gym_environment"
_PARAMETERS = {
    _ATARI: ("game_name", "sticky_actions", "use_legacy_gym", "use_ppo_preprocessing"),
    _GYM: ("environment_name", "version", "use_legacy_gym", "use_ppo_preprocessing"),
}
_PPO_PREPROCESSING = {"max_noop_starts": 30, "fire_on_reset": True, "terminal_on_life_loss": True}


def translate(source: Source, continuous: bool) -> None:
    schedules = Literal["continuous_train_and_eval", "continuous_train"]
    own = "ContinuousRunner" if continuous else "Runner"
    if of_the_lab(source):  # The offline lab makes its own runner, which always evaluates.
        source.drop(source.take(_CREATORS, "schedule"))
    elif source.value(_CREATORS, "schedule", None, schedules) == "continuous_train":
        source.drop(source.take(own, "evaluation_steps"))
        source.put("Runner.evaluation_steps", 0)
    elif continuous:
        source.carry(own, "evaluation_steps", "Runner.evaluation_steps", 125_000)
    if kept := source.take("Checkpointer", "keep_every"):
        source.put("Runner.keep_every", kept.value, kept)
    if continuous:
        for name, default in _CONTINUOUS_DEFAULTS.items():
            source.carry(own, name, f"Runner.{name}", default)
    else:
        source.put("Runner.clip_rewards", True)

    runners = [f"Continuous{name}" for name in _RUNNERS] if continuous else _RUNNERS
    chosen = source.take(runners, "create_environment_fn")
    factory = chosen.value if chosen else Reference(_GYM if continuous else _ATARI)
    if named(factory) == _ATARI:
        factory = _atari(source)
    elif named(factory) == _GYM:
        factory = _gym(source, continuous)
    elif named(factory) == "create_minatar_env":
        factory = Reference("create_minatar_environment")
        source.carry("create_minatar_env", "game_name", f"{factory.name}.game_name", "Breakout")
    elif chosen and isinstance(factory, Reference) and not gin_state.matching(named(factory)):
        source.refuse_fork(chosen, factory.name)
    source.put("Runner.create_environment_fn", factory, chosen)
    for owner, parameters in _PARAMETERS.items():
        for parameter in parameters if owner != named(factory) else ():
            source.drop(source.take(owner, parameter))


def _atari(source: Source) -> Reference:
    source.require(_ATARI, "continuous_action_threshold", None, "continuous Atari actions")
    source.drop(source.take(_ATARI, "use_legacy_gym"))
    owners = (_ATARI, "Runner")  # Dopamine 1 had these two on its Runner.
    source.carry(owners, "game_name", f"{_ATARI}.game_name", "Pong")
    if source.bound("Runner", "runtype"):  # The FQF reference's Runner overrides the binding.
        source.drop(source.take(_ATARI, "sticky_actions"))
        to = f"{_ATARI}.sticky_actions"
        source.carry("Runner", "runtype", to, "", str, lambda runtype: "sticky" in runtype)
    else:
        source.carry(owners, "sticky_actions", f"{_ATARI}.sticky_actions", True)
    if source.value(_ATARI, "use_ppo_preprocessing", False, bool):
        for name, value in _PPO_PREPROCESSING.items():
            source.put(f"AtariPreprocessing.{name}", value)
    return Reference(_ATARI)


def _gym(source: Source, continuous: bool) -> Reference:
    legacy = source.value(_GYM, "use_legacy_gym", False, bool)
    if not (legacy and source.value(_GYM, "use_ppo_preprocessing", False, bool)):
        for idle in ("use_legacy_gym", "use_ppo_preprocessing"):
            source.drop(source.take(_GYM, idle))
    elif source.value("create_continuous_agent", "agent_name", None) == "ppo":
        origin = source.take(_GYM, "use_ppo_preprocessing")
        for part in ("observations", "rewards"):
            source.put(f"PPOAgent.normalize_{part}", True, origin)
    else:
        source.require(_GYM, "use_ppo_preprocessing", False, "PPO's normalisers in another agent")
    version = source.value(_GYM, "version", "v0", str)

    def whole_id(name: str) -> str:
        if re.search(r"-v\d+$", name):
            return name
        _refuse_retired(source, name, version)
        return f"{name}-{version}"

    source.carry(_GYM, "environment_name", f"{_GYM}.environment_name", "CartPole", str, whole_id)
    kwargs = source.value(_GYM, "kwargs", None, dict | None) or {}
    # Runner.max_steps_per_episode replaces the environment's own limit. Without either, Dopamine
    # would never end a HalfCheetah episode.
    if not continuous or source.value("ContinuousRunner", "max_steps_per_episode", 1000):
        kwargs = {"max_episode_steps": -1, **kwargs}
    source.put(f"{_GYM}.kwargs", kwargs or None)
    return Reference(_GYM)


def _refuse_retired(source: Source, name: str, version: str) -> None:
    # Gymnasium keeps the ids of MuJoCo's v2 and v3, with a function that only raises.
    specs = [spec for spec in gym.registry.values() if spec.name == name and not spec.namespace]
    live = [f"v{spec.version}" for spec in specs if "_raise" not in str(spec.entry_point)]
    if not specs and (chosen := source.take(_GYM, "environment_name")) and ":" not in name:
        source.refuse_fork(chosen, name)
    if live and version not in live:
        raise source.error(
            _GYM,
            "version",
            f"Gymnasium no longer has {name}-{version}, but {name}-{live[-1]}. Add "
            f"--gin_bindings \"{_GYM}.version = '{live[-1]}'\".",
        )
