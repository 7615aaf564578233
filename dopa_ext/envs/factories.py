"""Makes Gymnasium's and MinAtar's environments from their names."""

import importlib
import importlib.util
import re
import traceback
import warnings
from typing import Any

import gin
import gymnasium as gym
import numpy as np

from dopa_ext.core.errors import ConfigError, suggest
from dopa_ext.envs.outcomes import LIFE_LOST, SUCCESS
from dopa_ext.envs.vector_repairs import ALE_LIFE_ARGUMENTS

_MINATAR_GAMES = ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")
# For each module that may be missing, this says what pip must install.
_PACKAGES = {
    "mujoco": "'gymnasium[mujoco]'",
    "imageio": "'gymnasium[mujoco]'",
    "Box2D": "'gymnasium[box2d]'",
    "pygame": "pygame-ce",
    "ale_py": "ale-py",
    "minatar": "minatar",
    "popgym": "popgym",
    "minigrid": "minigrid",
    "gymnasium_robotics": "gymnasium-robotics",
}
# For the first word of an id, this names the package that registers it.
_FAMILIES = {"minigrid": "minigrid", "babyai": "minigrid", "popgym": "popgym"}


@gin.configurable(denylist=["num_envs"])
def create_gym_environment(
    # This is any Gymnasium id. With 'my_module:MyEnv-v0', that module is imported first.
    environment_name: str = "CartPole-v1",
    kwargs: dict[str, Any] | None = None,  # These arguments go to `gymnasium.make`.
    vectorized: bool = False,  # One call of Gymnasium's vector class steps all the environments.
    num_envs: int = 1,
) -> Any:
    """Makes an environment that is registered with Gymnasium."""
    try:
        _register_family(environment_name)
        if vectorized:
            return _make_vector(environment_name, kwargs or {}, num_envs)
        env = gym.make(environment_name, **{"disable_env_checker": True, **(kwargs or {})})
    except (ImportError, gym.error.DependencyNotInstalled) as error:
        raise ConfigError(f"'{environment_name}' cannot be made: {_install_hint(error)}") from None
    except gym.error.Error as error:
        hint = suggest(environment_name.rpartition(":")[2], gym.registry, otherwise=str(error))
        if isinstance(error, gym.error.DeprecatedEnv):
            hint = str(error)
        elif not isinstance(error, gym.error.UnregisteredEnv) and _raised_by_environment(error):
            raise
        elif ":" not in environment_name:
            package = re.split(r"[-/]", environment_name)[0].lower()
            package = _FAMILIES.get(package, "package")
            hint += f" If a package registers it, write '{package}:{environment_name}'."
        raise ConfigError(
            f"create_gym_environment.environment_name = '{environment_name}' is not "
            f"an available environment. {hint}"
        ) from None
    except TypeError as error:
        if not kwargs or "keyword argument" not in str(error):
            raise
        raise ConfigError(f"Correct create_gym_environment.kwargs: {error}") from None
    return _with_package_fixes(env)


@gin.configurable
def create_minatar_environment(
    # The game is Asterix, Breakout, Freeway, Seaquest or SpaceInvaders.
    game_name: str = "Breakout",
) -> gym.Env:
    """Makes a MinAtar game with all six actions and MinAtar's sticky actions, as in Dopamine."""
    wanted = game_name.removeprefix("MinAtar/").removesuffix("-v0").replace("_", "").lower()
    for game in _MINATAR_GAMES:
        if game.lower() == wanted:
            with warnings.catch_warnings():
                # v0 is no older than v1: it is the one with all six actions.
                warnings.filterwarnings("ignore", ".*is out of date")
                return create_gym_environment(f"MinAtar/{game}-v0", kwargs=None, vectorized=False)
    hint = suggest(wanted, _MINATAR_GAMES, f"The games are: {', '.join(_MINATAR_GAMES)}.")
    raise ConfigError(
        f"create_minatar_environment.game_name = '{game_name}' is no MinAtar game. {hint}"
    )


def _make_vector(name: str, kwargs: dict[str, Any], size: int) -> gym.vector.VectorEnv:
    module, _, plain_name = name.rpartition(":")
    if module:
        importlib.import_module(module)
    entry_point = gym.spec(plain_name).vector_entry_point
    mode = gym.VectorizeMode(kwargs.get("vectorization_mode") or "vector_entry_point")
    if entry_point is None or mode is not gym.VectorizeMode.VECTOR_ENTRY_POINT:
        kwargs = {"disable_env_checker": True, "wrappers": [_with_package_fixes], **kwargs}
    elif str(entry_point).startswith("ale_py"):
        # Returns must be the scores of whole games, whatever the agent learns from.
        whole_games = {
            "reward_clipping": False,
            **kwargs,
            **dict.fromkeys(ALE_LIFE_ARGUMENTS, False),
        }
        env = gym.make_vec(name, size, **whole_games)
        return _ReportLostLives(env) if any(map(kwargs.get, ALE_LIFE_ARGUMENTS)) else env
    return gym.make_vec(name, size, **kwargs)


def _with_package_fixes(env: gym.Env) -> gym.Env:
    package = type(env.unwrapped).__module__.partition(".")[0]
    if package == "minatar":
        return _ForgetStickyAction(env)
    return _RewardMeansSuccess(env) if package == "minigrid" else env


def _register_family(name: str) -> None:
    if name.startswith("MinAtar/") and "MinAtar/Breakout-v0" not in gym.registry:
        importlib.import_module("minatar.gym").register_envs()
    elif name.startswith("ALE/") or "NoFrameskip" in name:
        importlib.import_module("ale_py")
    elif name not in gym.registry and importlib.util.find_spec("ale_py"):
        importlib.import_module("ale_py")  # The import registers ids such as 'Pong-v4' too.


def _raised_by_environment(error: BaseException) -> bool:
    return traceback.extract_tb(error.__traceback__)[-1].filename != gym.make.__code__.co_filename


def _install_hint(error: BaseException) -> str:
    cause = error
    while getattr(cause, "name", None) is None and cause.__cause__ is not None:
        cause = cause.__cause__
    module = (getattr(cause, "name", None) or "").partition(".")[0]
    if module in _PACKAGES:
        return f"{module} is not installed. Run: pip install {_PACKAGES[module]}"
    return f"{cause}. Install it, or add its folder to PYTHONPATH."


class _RewardMeansSuccess(gym.Wrapper):
    """MiniGrid ends an episode with a reward exactly where its mission is done."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = {SUCCESS: terminated and float(reward) > 0, **info}
        return observation, reward, terminated, truncated, info


class _ReportLostLives(gym.vector.VectorWrapper):
    """Makes a lost life in ale-py's vector class end the bootstrapping, but not the game."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, info = self.env.reset(seed=seed, options=options)
        self._lives = np.array(info["lives"])
        return observations, info

    def step(self, actions: Any) -> Any:
        *outcome, info = self.env.step(actions)
        lost, self._lives = info["lives"] < self._lives, np.array(info["lives"])
        return *outcome, {**info, LIFE_LOST: lost}


class _ForgetStickyAction(gym.Wrapper):
    """MinAtar keeps its last action across a seeded reset, which would break exact resume."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)
