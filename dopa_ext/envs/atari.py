"""Plays Atari games on ALE's emulator, under Dopamine's protocol (Machado et al., 2018)."""

import re
from typing import Any

import cv2
import gin
import gymnasium as gym
import numpy as np

from dopa_ext.core.errors import ConfigError, suggest
from dopa_ext.core.hyperparameters import Count, Hyperparameters, Proportion
from dopa_ext.core.limits import Delay, ScreenSize
from dopa_ext.envs.outcomes import LIFE_LOST

_STICKY_PROBABILITY = 0.25
_GYMNASIUM_ID = re.compile(r"(?:ALE/)?(\w+?)(?:-v5)?|(\w+?)(NoFrameskip|Deterministic)?-(v[04])")
# These ROMs need several players, and loading one ends the process.
_MULTIPLAYER_ROMS = {"combat", "joust", "maze_craze", "warlords"}


@gin.configurable
class AtariPreprocessing(Hyperparameters):
    """These settings decide how `create_atari_environment` turns a game's frames into steps."""

    frame_skip: Count = 4  # A step repeats its action for this many frames.
    screen_size: ScreenSize = 84  # The grey frame is resized to this width and height, in pixels.
    terminal_on_life_loss: bool = False  # A lost life stops bootstrapping, but not the game.
    max_frames_per_episode: Count = 108_000  # A game is truncated after this many frames.
    max_noop_starts: Delay = 0  # A game begins with up to this many no-op frames.
    fire_on_reset: bool = False  # FIRE is pressed at the start, in games that wait for it.


@gin.configurable
def create_atari_environment(
    game_name: str = "Pong",  # This names the game. 'Pong', 'pong' and 'ALE/Pong-v5' are the same.
    # Each frame repeats the previous action with probability 0.25. None means True, except for an
    # id such as 'PongNoFrameskip-v4', which has no sticky actions.
    sticky_actions: bool | None = None,
    # An observation is blank with this probability, as in the flickering games of DRQN's paper.
    flicker_probability: Proportion = 0.0,
) -> gym.Env:
    """Makes an Atari game, whose frames are processed as `AtariPreprocessing` says."""
    try:
        import ale_py
    except ImportError:
        raise ConfigError("Atari needs the ale-py package: pip install ale-py") from None
    roms = {
        rom.title().replace("_", ""): rom
        for rom in ale_py.roms.get_all_rom_ids()
        if rom not in _MULTIPLAYER_ROMS
    }
    game = _find_game(game_name, list(roms))
    sticky_actions = _is_sticky(game_name, game, sticky_actions)
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    emulator = ale_py.ALEInterface()
    emulator.setFloat("repeat_action_probability", _STICKY_PROBABILITY * sticky_actions)
    rom_path = str(ale_py.roms.get_rom_path(roms[game]))
    env = AtariEnv(emulator, rom_path, AtariPreprocessing(), flicker_probability)
    env.spec = gym.envs.registration.EnvSpec(f"ALE/{game}-v5")
    return env


def _parse_id(name: str) -> re.Match[str] | None:
    return _GYMNASIUM_ID.fullmatch(name.strip().replace(" ", ""))


def _is_sticky(name: str, game: str, bound: bool | None) -> bool:
    """Gymnasium's older ids name a protocol: v0 has sticky actions, and v4 has none."""
    match = _parse_id(name)
    if not (match and match[4]):
        return bound is None or bound
    sticky = match[4] == "v0"
    if match[3] != "NoFrameskip":
        raise ConfigError(
            f"create_atari_environment.game_name = '{name}' names a way of skipping frames, which "
            f"AtariPreprocessing.frame_skip decides here. Write '{game}NoFrameskip-{match[4]}', "
            "or give the id to create_gym_environment."
        )
    if bound not in (None, sticky):
        raise ConfigError(
            f"'{name}' {'has' if sticky else 'has no'} sticky actions, and "
            f"create_atari_environment.sticky_actions is {bound}. Bind it to {sticky} for that "
            f"id's protocol, or write game_name = '{game}' to keep it."
        )
    return sticky


def _find_game(name: str, games: list[str]) -> str:
    match = _parse_id(name)
    wanted = (match[1] or match[2]).replace("_", "").lower() if match else ""
    for game in games:
        if match and game.lower() == wanted:
            return game
    hint = suggest(
        re.sub(r"^ALE/|NoFrameskip|Deterministic|-v\d+$", "", name),
        games,
        otherwise=f"The games are: {', '.join(games)}.",
    )
    raise ConfigError(f"create_atari_environment.game_name = '{name}' is no Atari game. {hint}")


class AtariEnv(gym.Env):
    """Repeats each action, and shows the maximum of the last two grey frames, resized."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(
        self, emulator: Any, rom_path: str, settings: AtariPreprocessing, flicker: float
    ) -> None:
        self.ale, self._rom_path = emulator, rom_path
        self._settings, self._flicker = settings, flicker
        self.ale.setInt("max_num_frames_per_episode", settings.max_frames_per_episode)
        self.ale.loadROM(rom_path)
        self._actions = self.ale.getMinimalActionSet()
        self._noop = self.ale.getLegalActionSet()[0]  # Backgammon's own first action is FIRE.
        self._screens = np.zeros((2, *self.ale.getScreenDims()), np.uint8)
        size = settings.screen_size
        self.observation_space = gym.spaces.Box(0, 255, (size, size, 1), np.uint8)
        self.action_space = gym.spaces.Discrete(len(self._actions))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.ale.setInt("random_seed", int(self.np_random.integers(2**31)))
            self.ale.loadROM(self._rom_path)  # The emulator reads its seed only here.
        self.ale.reset_game()
        if self._settings.max_noop_starts:
            for _ in range(self.np_random.integers(self._settings.max_noop_starts) + 1):
                self.ale.act(self._noop)
        self._fire()
        return self._observe(pool=False), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        ale, skip, lives = self.ale, self._settings.frame_skip, self.ale.lives()
        reward, life_lost, pool = 0.0, False, False
        for frames_left in range(skip - 1, -1, -1):
            reward += ale.act(self._actions[action])
            life_lost = self._settings.terminal_on_life_loss and ale.lives() < lives
            if life_lost or ale.game_over():
                break
            if frames_left == 1:
                ale.getScreenGrayscale(self._screens[1])
                pool = True
        if life_lost and not ale.game_over():
            reward += self._fire()
            pool = pool and not self._settings.fire_on_reset
        terminated, truncated = ale.game_over(with_truncation=False), ale.game_truncated()
        return self._observe(pool), reward, terminated, truncated, {LIFE_LOST: life_lost}

    def render(self) -> Any:
        return self.ale.getScreenRGB()

    def _fire(self) -> float:
        """Starts the games that wait for FIRE, with the two actions that Baselines presses."""
        if not self._settings.fire_on_reset or self._actions[1].name != "FIRE":
            return 0.0
        repeats = range(self._settings.frame_skip)
        return sum(self.ale.act(action) for action in self._actions[1:3] for _ in repeats)

    def _observe(self, pool: bool) -> np.ndarray:
        screen, previous = self._screens
        self.ale.getScreenGrayscale(screen)
        if pool:
            np.maximum(screen, previous, out=screen)
        size = self._settings.screen_size
        frame = cv2.resize(screen, (size, size), interpolation=cv2.INTER_AREA)
        if self._flicker and self.np_random.random() < self._flicker:
            frame.fill(0)
        return frame[..., None]
