"""A recipe says how a run's environments are made, wrapped and read."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.vector import VectorEnv

from dopa_ext.core.errors import ConfigError
from dopa_ext.core.seeding import derive_seed
from dopa_ext.envs.global_random import seed_globals
from dopa_ext.envs.persistent import refuse_unsavable_vector
from dopa_ext.envs.reading import Reading
from dopa_ext.envs.vector_repairs import preparing_async_processes

_FACTORY = "Runner.create_environment_fn"


class EnvironmentRecipe(NamedTuple):
    create: Callable[..., Any]
    wrappers: Sequence[Callable[[Any], Any]] = ()
    max_steps: int | None = None
    reading: Reading = Reading()
    info_keys: Sequence[str] = ()

    def make(self, seed: int) -> Any:
        """Makes one environment, which may be a VectorEnv of one."""
        size = self._size_parameter()
        needs_size = size is not None and size.default is size.empty
        env = self._create(seed, num_envs=1) if needs_size else self._create(seed)
        if isinstance(env, VectorEnv):
            if env.num_envs == 1:
                return self._wrapped_vector(env)
            env.close()
            return self.make_vector(1, seed)
        env = _checked(env, _FACTORY, gym.Env)
        for wrap in self.wrappers:
            env = _checked(wrap(env), "One of Runner.wrappers", gym.Env)
        return env

    def make_vector(self, size: int, seed: int) -> VectorEnv:
        if self._size_parameter():
            env = _checked(self._create(seed, num_envs=size), _FACTORY, VectorEnv)
            if env.num_envs == size:
                return self._wrapped_vector(env)
            env.close()
        raise ConfigError(
            f"{_FACTORY} gives a vector environment, so it must take the argument num_envs, and "
            "make that many: Runner.num_envs for training, and 1 for evaluation."
        )

    def _create(self, seed: int, **arguments: int) -> Any:
        seed_globals(seed := derive_seed(seed, "making"))
        with preparing_async_processes(seed):
            return self.create(**arguments)

    def _size_parameter(self) -> inspect.Parameter | None:
        try:
            return inspect.signature(self.create).parameters.get("num_envs")
        except ValueError:  # A compiled class may have no signature.
            return None

    def _wrapped_vector(self, env: VectorEnv) -> VectorEnv:
        for wrap in self.wrappers:
            if gym.Wrapper in getattr(wrap, "__mro__", ()):
                raise ConfigError(
                    f"Runner.wrappers has {wrap.__name__}, which wraps one environment, and this "
                    "is a vector environment. Use a VectorWrapper, as in gymnasium.wrappers.vector."
                )
            env = _checked(wrap(env), "One of Runner.wrappers", VectorEnv)
        refuse_unsavable_vector(env)
        return env


def _checked(env: Any, maker: str, kind: type) -> Any:
    if not isinstance(env, kind):
        name = "gymnasium.Env" if kind is gym.Env else "gymnasium.vector.VectorEnv"
        raise ConfigError(f"{maker} gave a {type(env).__name__}. It must give one {name}.")
    return env
