"""Writes data sets with Minari's own functions, and loads them into an agent's replay."""

import os
import warnings
from unittest import mock

import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import dopa_ext
from dopa_ext.compute.backend import tf
from tests.support import ALL_SHIPPED, build, tiny_offline
from tests.tasks import Matching


def random_play(env, episodes, policy=None):
    env.action_space.seed(0)
    buffers = []
    for seed in range(episodes):
        seen, steps, over = [env.reset(seed=seed)[0]], [], False
        while not over:
            action = policy(seen[-1]) if policy else env.action_space.sample()
            observation, *outcome, _ = env.step(action)
            seen.append(observation)
            steps.append((action, *outcome))
            over = any(outcome[1:])
        observations = tf.nest.map_structure(lambda *parts: np.array(parts), *seen)
        columns = map(np.array, zip(*steps, strict=True))
        buffers.append(EpisodeBuffer(None, None, None, observations, *columns))
    return buffers


def episode(count=3, terminates=False, **changed):
    """Of `Counter`: observations 0, 1, ..., and rewards 10, 11, ..."""
    last = np.arange(count) == count - 1
    parts = {
        "observations": np.arange(count + 1, dtype=np.float32)[:, None],
        "actions": np.arange(count) % 2,
        "rewards": 10.0 + np.arange(count),
        "terminations": last & terminates,
        "truncations": last & (not terminates),
    }
    return EpisodeBuffer(**{**parts, **changed})


def written(root, env, buffers, name="data-v0", **options):
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    with mock.patch.dict(os.environ, MINARI_DATASETS_PATH=str(root)), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of the author and the code, which it would like named.
        minari.create_dataset_from_buffers(name, buffers, **spaces, **options)
    return root / name


def on_matching(name, root, episodes=20, policy=None, continuous=None):
    """Bindings for an agent to learn `Matching` from recorded play."""
    if continuous is None:
        continuous = issubclass(ALL_SHIPPED[name], dopa_ext.ActorCriticAgent)
    env = Matching(continuous)
    data = written(root, env, random_play(env, episodes, policy))
    return [*tiny_offline(name, data), f"Matching.continuous = {continuous}"]


def loaded(data, *bindings, agent="dqn", task="Counter", **arguments):
    runner = build(*tiny_offline(agent, data, task), *bindings, **arguments)
    runner.dry_run()
    return runner


def everything(agent):
    return agent.replay.batch(np.arange(len(agent.replay)))


def refused(data, *bindings, **arguments):
    with pytest.raises(dopa_ext.ConfigError) as error:
        loaded(data, *bindings, **arguments)
    return error.value.message
