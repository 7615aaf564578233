"""Prints Stable-Baselines3's training steps a second, or SBX's for a case named 'sbx:CASE'.

speed.py runs it in their environment.
"""

import importlib
import sys
import time

import ale_py
import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack

gym.register_envs(ale_py)
# Epsilon is at its final value from the start, since random steps skip the network.
DQN_SETTINGS = {"learning_starts": 1000, "train_freq": 4, "exploration_initial_eps": 0.01}
DQN_SETTINGS["exploration_final_eps"] = 0.01


def pong(count: int) -> VecFrameStack:
    return VecFrameStack(make_atari_env("PongNoFrameskip-v4", count, seed=0), 4)


class FewPixels(BaseFeaturesExtractor):
    """Reads every 21st pixel of each frame, as our convolution of that stride does."""

    def __init__(self, space):
        super().__init__(space, 4 * 4 * 4)

    def forward(self, frames):
        return frames[..., ::21, ::21].flatten(1)


def model_of(library, case: str):
    small = {"policy_kwargs": {"net_arch": [64, 64]}}
    if case == "dqn_cartpole":
        sizes = {"batch_size": 64, "buffer_size": 50_000, "target_update_interval": 100}
        return library.DQN("MlpPolicy", "CartPole-v1", 1e-3, **small, **sizes, **DQN_SETTINGS)
    if case == "ppo_cartpole":
        sizes = {"n_steps": 128, "batch_size": 512, "n_epochs": 4}
        return library.PPO("MlpPolicy", make_vec_env("CartPole-v1", 16), **small, **sizes)
    if case.startswith("dqn_pong"):
        sizes = {"batch_size": 32, "buffer_size": 20_000, "target_update_interval": 8000}
        host = {"features_extractor_class": FewPixels, "net_arch": []} if "host" in case else None
        return library.DQN("CnnPolicy", pong(1), policy_kwargs=host, **sizes, **DQN_SETTINGS)
    if case.endswith("hopper"):
        sizes = {"batch_size": 256, "policy_kwargs": {"net_arch": [256, 256]}}
        sizes["learning_starts"] = 1000
        if case == "sac_hopper":
            return library.SAC("MlpPolicy", "Hopper-v5", **sizes)
        noise = NormalActionNoise(np.zeros(3), np.full(3, 0.1))
        return library.TD3("MlpPolicy", "Hopper-v5", action_noise=noise, **sizes)
    rule = {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}}
    settings = {"n_steps": 5, "ent_coef": 0.01, "vf_coef": 0.25, "policy_kwargs": rule}
    return library.A2C("CnnPolicy", pong(16), **settings)


def main(case: str, seconds: str) -> None:
    library, _, case = case.rpartition(":")
    model, marks = model_of(importlib.import_module(library or "stable_baselines3"), case), []

    def go_on(*_) -> bool:
        if model._n_updates >= 5 and (not marks or model._n_updates > marks[-1][2]):
            marks.append((time.perf_counter(), model.num_timesteps, model._n_updates))
        return not marks or marks[-1][0] < marks[0][0] + float(seconds)

    model.learn(10**9, callback=go_on)
    print((marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
