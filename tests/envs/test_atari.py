import subprocess
import sys
from unittest import mock

import cv2
import gymnasium as gym
import numpy as np
import pytest

import dopa_ext
from dopa_ext import ConfigError
from dopa_ext.envs.atari import create_atari_environment
from dopa_ext.envs.environments import Environments
from dopa_ext.envs.recipe import EnvironmentRecipe


@pytest.mark.parametrize("name", ["Pong", "pong", "ALE/Pong-v5", "PongNoFrameskip-v0"])
def test_names_of_one_game(name):
    env = create_atari_environment(name)
    assert (env.spec.id, env.action_space.n) == ("ALE/Pong-v5", 6)
    assert env.ale.getFloat("repeat_action_probability") == 0.25


def test_an_older_id_is_played_by_its_own_protocol_or_refused():
    env = create_atari_environment("PongNoFrameskip-v4")
    assert env.ale.getFloat("repeat_action_probability") == 0
    with pytest.raises(ConfigError, match=r"has no sticky actions, and .*sticky_actions is True"):
        create_atari_environment("PongNoFrameskip-v4", sticky_actions=True)
    with pytest.raises(ConfigError, match="Write 'PongNoFrameskip-v4'"):
        create_atari_environment("Pong-v4")


def test_gymnasiums_older_ids_are_found_in_a_new_process():
    code = "from dopa_ext.envs.factories import *; print(create_gym_environment('Pong-v4').spec.id)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "Pong-v4\n"


def test_idle_frames_press_nothing_in_a_game_whose_first_action_is_fire():
    dopa_ext.load_gin_configs([], "AtariPreprocessing.max_noop_starts = 30")
    env = create_atari_environment("Backgammon")
    env.ale = mock.Mock(wraps=env.ale)
    env.reset(seed=0)
    assert env.ale.getMinimalActionSet()[0].name == "FIRE"
    assert {call.args[0].name for call in env.ale.act.call_args_list} == {"NOOP"}


@pytest.mark.parametrize("name", ["Pongg", "ALE/PongNoFrameskip-v4"])
def test_a_wrong_name_gets_a_suggestion(name):
    with pytest.raises(ConfigError, match="Did you mean 'Pong'"):
        create_atari_environment(name)


def test_a_missing_package_gets_an_install_hint():
    with mock.patch.dict(sys.modules, ale_py=None), pytest.raises(ConfigError, match="pip install"):
        create_atari_environment("Pong")


@pytest.mark.parametrize(("skip", "steps"), [(4, 100), (2, 200)])
def test_frame_skip_and_the_frame_limit(skip, steps):
    limits = [f"frame_skip = {skip}", "max_frames_per_episode = 400"]
    dopa_ext.load_gin_configs([], [f"AtariPreprocessing.{limit}" for limit in limits])
    env = create_atari_environment("ALE/Pong-v5")
    env.reset(seed=0)
    endings = [env.step(0)[2:4] for _ in range(steps)]
    assert env.ale.getEpisodeFrameNumber() == 400
    assert endings == [(False, False)] * (steps - 1) + [(False, True)]


def test_frames_and_rewards_equal_the_protocol_on_gymnasiums_emulator():
    env = create_atari_environment("Pong", sticky_actions=False)
    plain = gym.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0, obs_type="grayscale")
    env.reset(seed=0), plain.reset(seed=0)
    rewards = []
    for action in np.random.default_rng(0).integers(6, size=150):
        screens, paid = list(zip(*(plain.step(action) for _ in range(4)), strict=True))[:2]
        frame, reward, *_ = env.step(action)
        expected = cv2.resize(np.maximum(*screens[-2:]), (84, 84), interpolation=cv2.INTER_AREA)
        np.testing.assert_array_equal(frame[..., 0], expected)
        assert reward == sum(paid)
        rewards.append(reward)
    assert any(rewards)


def test_a_lost_life_ends_bootstrapping_but_not_the_game():
    dopa_ext.load_gin_configs([], "AtariPreprocessing.terminal_on_life_loss = True")
    env = Environments(EnvironmentRecipe(lambda: create_atari_environment("Breakout")), 1, 0)
    terminations, episodes = 0, []
    while not episodes:
        transition, episodes = env.step(np.array([1]), {})
        terminations += transition.terminated[0]
    assert terminations == 5


def test_flickering_blanks_half_the_frames():
    env = create_atari_environment("Pong", flicker_probability=0.5)
    env.reset(seed=0)
    assert np.mean([env.step(0)[0].any() for _ in range(400)]) == pytest.approx(0.5, abs=0.08)
