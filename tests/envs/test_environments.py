import sys
from unittest import mock

import gin
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from dopa_ext.envs import tracks
from dopa_ext.envs.actions import adapt_actions
from dopa_ext.envs.atari import create_atari_environment
from dopa_ext.envs.environments import Environments
from dopa_ext.envs.factories import create_gym_environment, create_minatar_environment
from dopa_ext.envs.recipe import EnvironmentRecipe
from tests.support import build, metrics, play, refusal, tiny, train
from tests.tasks import Spaces


@pytest.mark.parametrize("truncates", [False, True])
def test_the_reset_is_not_a_step(truncates):
    runner = build(*tiny(task="Counter"), "Runner.num_envs = 2", f"Counter.truncates = {truncates}")
    steps = [runner.training.step() for _ in range(6)]
    assert [episode[:2] for _, ended in steps for episode in ended] == [(3, 3)] * 4
    pairs = [(s.observation["vector"][1, 0], s.next_observation["vector"][1, 0]) for s, _ in steps]
    assert pairs == [(0, 1), (1, 2), (2, 3)] * 2
    assert (steps[2][0].terminated[0], steps[2][0].truncated[0]) == (not truncates, truncates)
    for transition, _ in steps:
        runner.agent.observe(transition)
    assert len(runner.agent.replay) == 12


def test_the_smaller_of_two_step_limits_applies():
    for limit, length in [(2, 2), (9, 3)]:
        runner = build(*tiny(task="Counter"), f"Runner.max_steps_per_episode = {limit}")
        assert [t.terminated[0] | t.truncated[0] for t in play(runner, 3)].index(True) == length - 1


def test_neighbouring_seeds_share_no_environment():
    runs = [
        build(*tiny(task=None), f"Runner.seed = {seed}", create_environment_fn=Spaces, num_envs=4)
        for seed in (0, 1)
    ]
    assert len({x for run in runs for x in run.training.env.observation["vector"].flat}) == 8


@pytest.mark.parametrize(
    "create", [create_gym_environment, create_minatar_environment, create_atari_environment]
)
def test_a_restored_environment_goes_on_exactly(create):
    first, second = (Environments(EnvironmentRecipe(create, (), 40), 2, seed) for seed in (0, 1))
    actions = np.random.default_rng(0).integers(first.adapters.spec.action.count, size=(300, 2))
    with mock.patch.object(tracks, "_STEPS_BETWEEN_SEEDS", 100):
        for action in actions[:170]:
            first.step(action, {})
        assert not second.restore(first.get_state()).any()
        for action in actions[170:]:
            np.testing.assert_equal(first.step(action, {}), second.step(action, {}))


def test_actions_cover_each_dimensions_own_range():
    box = adapt_actions(spaces.Box(np.float32([0, -10]), np.float32([1, 30])))
    decoded = [box.decode(np.full(2, value)).tolist() for value in (-1, 0, 1, 7)]
    assert decoded == [[0, -10], [0.5, 10], [1, 30], [1, 30]]


@pytest.mark.parametrize(
    ("name", "words"),
    [("CartPol-v1", "Did you mean 'CartPole-v1'"), ("no_module:Env-v0", "PYTHONPATH")],
)
def test_an_unknown_environment(name, words):
    assert words in refusal(f"create_gym_environment.environment_name = '{name}'")


def test_mujoco_without_its_package_says_what_to_install():
    with mock.patch.dict(sys.modules, mujoco=None):
        for name in [name for name in sys.modules if name.startswith("gymnasium.envs.mujoco")]:
            del sys.modules[name]
        assert "pip install 'gymnasium[mujoco]'" in refusal(files=["configs/acktr/mujoco.gin"])


@gin.configurable
class Scaled(gym.RewardWrapper):
    def __init__(self, env, factor=1):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


def test_a_wrapper_takes_its_bindings_and_its_rewards_are_reported(tmp_path, without_xla):
    own = ["Runner.wrappers = [@Scaled]", "Scaled.factor = 3", "Runner.training_steps = 5"]
    train(tmp_path, *tiny(task="Constant"), *own)
    assert metrics(tmp_path)[0]["train_return"] == 3 * 5
