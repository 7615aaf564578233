"""Dopamine's runners and environments in our names."""

import re
from typing import Literal

from dopa_ext.compat.source import Source, named
from dopa_ext.configuration.statements import Reference

_RUNNERS = ("Runner", "TrainRunner")
_CREATORS = ("create_runner", "create_runner_recycled")
_ATARI, _GYM = "create_atari_environment", "create_gym_environment"
_PARAMETERS = {
    _ATARI: ("game_name", "sticky_actions", "use_legacy_gym", "use_ppo_preprocessing"),
    _GYM: ("environment_name", "version", "use_legacy_gym", "use_ppo_preprocessing"),
}
_PPO_PREPROCESSING = {"max_noop_starts": 30, "fire_on_reset": True, "terminal_on_life_loss": True}


def translate(source: Source) -> None:
    schedules = Literal["continuous_train_and_eval", "continuous_train"]
    if source.value(_CREATORS, "schedule", None, schedules) == "continuous_train":
        source.drop(source.take("Runner", "evaluation_steps"))
        source.put("Runner.evaluation_steps", 0)
    source.require(_CREATORS, "max_episode_eval", False, "MaxEpisodeEvalRunner")
    source.put("Runner.clip_rewards", True)

    chosen = source.take(_RUNNERS, "create_environment_fn")
    factory = chosen.value if chosen else Reference(_ATARI)
    if named(factory) == _ATARI:
        factory = _atari(source)
    elif named(factory) == _GYM:
        factory = _gym(source)
    elif named(factory) == "create_minatar_env":
        factory = Reference("create_minatar_environment")
        source.carry("create_minatar_env", "game_name", f"{factory.name}.game_name", "Breakout")
    source.put("Runner.create_environment_fn", factory, chosen)
    for owner, parameters in _PARAMETERS.items():
        for parameter in parameters if owner != named(factory) else ():
            source.drop(source.take(owner, parameter))


def _atari(source: Source) -> Reference:
    source.require(_ATARI, "continuous_action_threshold", None, "continuous Atari actions")
    source.drop(source.take(_ATARI, "use_legacy_gym"))
    source.carry(_ATARI, "game_name", f"{_ATARI}.game_name", "Pong")
    if source.bound("Runner", "runtype"):  # The FQF reference's Runner overrides the binding.
        source.drop(source.take(_ATARI, "sticky_actions"))
        to = f"{_ATARI}.sticky_actions"
        source.carry("Runner", "runtype", to, "", str, lambda runtype: "sticky" in runtype)
    else:
        source.carry(_ATARI, "sticky_actions", f"{_ATARI}.sticky_actions", True)
    if source.value(_ATARI, "use_ppo_preprocessing", False, bool):
        for name, value in _PPO_PREPROCESSING.items():
            source.put(f"AtariPreprocessing.{name}", value)
    return Reference(_ATARI)


def _gym(source: Source) -> Reference:
    source.require(_GYM, "use_ppo_preprocessing", False, "Dopamine's continuous PPO")
    source.drop(source.take(_GYM, "use_legacy_gym"))
    version = source.value(_GYM, "version", "v0", str)

    def whole_id(name: str) -> str:
        return name if re.search(r"-v\d+$", name) else f"{name}-{version}"

    source.carry(_GYM, "environment_name", f"{_GYM}.environment_name", "CartPole", str, whole_id)
    # Runner.max_steps_per_episode replaces the environment's own limit.
    kwargs = source.value(_GYM, "kwargs", None, dict | None) or {}
    source.put(f"{_GYM}.kwargs", {"max_episode_steps": -1, **kwargs})
    return Reference(_GYM)
