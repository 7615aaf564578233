"""Minari's data sets in, and recorded ones out."""

import json
import os
import shutil
from pathlib import Path

import gin
import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces

import dopa_ext
from dopa_ext import ConfigError
from dopa_ext.compute.backend import tf
from dopa_ext.policies.recording import record
from tests import support
from tests.recorded import episode, everything, loaded, on_matching, random_play, refused, written
from tests.support import build, each_agent, encoded, snapshot, tiny, tiny_offline, train
from tests.tasks import Counter, Spaces

pytestmark = pytest.mark.usefixtures("without_xla")
PICTURE = spaces.Box(0, 255, (32, 32, 3), np.uint8)
MIXED = spaces.Dict(image=PICTURE, arm=spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,))]))
KINDS = {
    "vector": (
        spaces.Box(-1, 1, (3,), np.float64),
        spaces.Box(np.float32([0, -4]), np.float32([2, 4])),
    ),
    "picture": (PICTURE, spaces.Discrete(3, start=1)),
    "dictionary": (MIXED, spaces.MultiDiscrete([2, 3])),
}
# Minari's own HDF5 files cannot hold the first key.
RECORDED = KINDS | {
    "slash": (
        spaces.Dict({"arm/pos": spaces.Box(-1, 1, (2,)), "n": spaces.Discrete(3, dtype=np.int32)}),
        spaces.Discrete(3, dtype=np.int32),
    )
}


def assert_holds(runner, episodes):
    """Against the adapters' own way for one step, which the environments use."""
    adapters, batch = runner.training.env.adapters, everything(runner.agent)
    steps = [(each, t) for each in episodes for t in range(len(each.rewards))]
    assert len(steps) == len(batch.reward)
    for row, (each, t) in enumerate(steps):
        raw = tf.nest.map_structure(lambda x, t=t: x[t], each.observations)
        found = {name: part[row] for name, part in batch.observation.items()}
        np.testing.assert_equal(found, encoded(adapters.observations, raw))
        np.testing.assert_allclose(
            adapters.actions.decode(batch.action[row]), each.actions[t], atol=1e-6
        )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minaris_own_data_arrives_exactly_and_is_not_changed(kind, data_format, tmp_path):
    env = Spaces(*KINDS[kind])
    data = written(tmp_path, env, random_play(env, 2), data_format=data_format, jpeg_encoding=False)
    before = snapshot(data)
    runner = loaded(data, agent="bc", task=None, create_environment_fn=lambda: Spaces(*KINDS[kind]))
    assert_holds(runner, list(minari.MinariDataset(data / "data").iterate_episodes()))
    assert snapshot(data) == before


@pytest.mark.parametrize("kind", RECORDED)
def test_a_recording_loads_in_minari_with_what_the_environment_showed(kind, tmp_path, monkeypatch):
    log = []

    class Logged(Spaces):
        def __init__(self):
            super().__init__(*RECORDED[kind])

        def show(self):
            log.append(super().show())
            return log[-1]

    with gin.config.interactive_mode():
        gin.configurable("Logged")(Logged)
    agent = "td3" if kind == "vector" else "dqn"
    train(tmp_path / "run", *tiny(agent, "Logged"), "Runner.training_steps = 4")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    result = record("run", "latest", Path("sets/lab/mine-v2"), steps=6, epsilon=0.5)
    assert list(minari.list_local_datasets()) == ["lab/mine-v2"]
    first, second = minari.load_dataset("lab/mine-v2").iterate_episodes()
    flatten = tf.nest.flatten
    for each, shown in ((first, log[-8:-3]), (second, log[-3:])):
        columns = zip(*map(flatten, shown), strict=True)
        np.testing.assert_equal(
            flatten(each.observations), [np.array(column) for column in columns]
        )
    assert (first.terminations.tolist(), second.truncations.tolist()) == ([0, 0, 0, 1], [0, 1])
    assert (result["steps"], result["episodes"]) == (6, 2)
    assert_holds(loaded("lab/mine-v2", agent=agent, task="Logged"), [first, second])


@pytest.mark.parametrize("name", ["ns/b", "n/b-v0", "ns/b.1-v0"])
def test_a_name_that_would_break_minaris_listing_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with pytest.raises(ConfigError, match="could not list"):
        record(tmp_path / "run", "latest", tmp_path / name, steps=3)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["b-v0", "ns/b-v0", "ns/inner/b-v0"])
def test_minari_lists_a_recording_under_its_path(name, tmp_path, monkeypatch):
    train(tmp_path / "run", *tiny("dqn", "Counter"), "Runner.training_steps = 4")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    record(tmp_path / "run", "latest", tmp_path / "sets" / name, steps=3)
    assert list(minari.list_local_datasets()) == [name]
    (played,) = minari.load_dataset(name).iterate_episodes()
    assert played.observations[:, 0].tolist() == [0, 1, 2, 3]
    assert everything(loaded(name).agent).observation["vector"][:, 0].tolist() == [0, 1, 2]


def test_steps_bootstrap_unless_they_terminate_and_no_return_crosses_episodes(tmp_path):
    unflagged = episode(1, truncations=np.array([False]))
    data = written(tmp_path, Counter(), [episode(2), episode(2, terminates=True), unflagged])
    batch = everything(
        loaded(data, "DQNAgent.update_horizon = 2", "ReplayBuffer.max_capacity = 2").agent
    )
    assert batch.reward.tolist() == [15.5, 11, 15.5, 11, 10]
    assert batch.discount.tolist() == [0.25, 0.5, 0, 0, 0.5]
    assert batch.next_observation["vector"][[0, 1, 4], 0].tolist() == [2, 2, 1]
    both = f"Runner.dataset = {[str(data)] * 2}"
    assert (
        everything(loaded(data, both, "Runner.clip_rewards = True").agent).reward.tolist()
        == [1] * 10
    )


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"rewards": np.array([1, np.nan, 1])}, "rewards are NaN or infinite at step 1"),
        (
            {"observations": np.float32([[0], [1], [2], [np.inf]])},
            "observations are NaN or infinite at step 3",
        ),
        (
            {"observations": np.zeros((3, 1), "f")},
            "it has 3 observations, where its number of rewards needs 4",
        ),
        ({"observations": np.zeros((4, 2), "f")}, "has the shape (2,), not (1,)"),
        ({"actions": np.array([0, 1])}, "it has 2 actions"),
        ({"actions": np.array([0, 1, 2])}, "actions leave Discrete(2) at step 2"),
    ],
)
def test_a_bad_episode_is_named_and_nothing_is_written(changed, words, tmp_path):
    data = written(tmp_path, Counter(), [episode(), episode(**changed)])
    with pytest.raises(dopa_ext.ConfigError) as error:
        train(tmp_path / "run", *tiny_offline("dqn", data, "Counter"))
    assert f"{data}, episode 1: " in error.value.message
    assert words in error.value.message
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_cut_off_file_is_refused(data_format, tmp_path):
    data = written(tmp_path, Counter(), [episode(), episode()], data_format=data_format)
    path = max(data.rglob(f"*.{data_format}"))
    os.truncate(path, path.stat().st_size // 2)
    assert "a file is cut off or damaged" in refused(data)


def test_other_data_that_cannot_serve(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert "`minari download`" in refused("mujoco/hopper/medium-v0")
    assert not (tmp_path / "home").exists()
    assert "it has no step" in refused(written(tmp_path, Counter(), [], "empty-v0"))
    data = written(tmp_path, Counter(), [episode()])
    assert "is Box(-inf, inf, (1,), float32), and the environment's is Box(0.0" in refused(
        data, task="Matching"
    )
    assert "its actions are Discrete(2), and the environment's Discrete(1)" in refused(
        data, task="Constant"
    )
    assert "Runner.num_envs = 1" in refused(data, "Runner.num_envs = 2")
    normalised = [gym.wrappers.NormalizeObservation]
    assert "NormalizeObservation would have no" in refused(data, wrappers=normalised)
    bounds = ["MLP.min_vals = [0]", "MLP.max_vals = [3]"]
    assert "standardize_observations = False" in refused(data, *bounds, agent="cql")
    assert "PPOAgent does not" in refused(data, agent="ppo")
    assert "Bind Runner.dataset" in support.refusal("create_agent.agent_name = 'bc'")

    (tmp_path / "loud.py").write_text("raise SystemExit('it ran')")
    monkeypatch.syspath_prepend(tmp_path)
    metadata = json.loads((data / "data/metadata.json").read_text())
    metadata["env_spec"] = gym.envs.registration.EnvSpec("Loud-v0", "loud:Env").to_json()
    (data / "data/metadata.json").write_text(json.dumps(metadata))
    assert len(loaded(data).agent.replay) == 3
    del metadata["action_space"]
    (data / "data/metadata.json").write_text(json.dumps(metadata))
    assert "does not state both spaces" in refused(data)


def test_a_checkpoint_knows_its_data_by_content_and_holds_none(tmp_path):
    data = written(tmp_path, Counter(), [episode(40_000)])
    bindings = [*tiny_offline("dqn", data, "Counter"), "Runner.training_steps = 5"]
    train(tmp_path / "run", *bindings)
    assert sum(map(len, snapshot(tmp_path / "run").values())) < 150_000
    moved = shutil.move(data, tmp_path / "moved")
    bindings.append(f"Runner.dataset = '{moved}'")
    assert train(tmp_path / "run", *bindings, "Runner.num_iterations = 2").agent.updates == 10
    with h5py.File(moved / "data/main_data.hdf5", "a") as file:
        file["episode_0/rewards"][7] = 0
    before = snapshot(tmp_path / "run")
    for other in ([], ["Runner.dataset = None"]):
        with pytest.raises(dopa_ext.ConfigError, match="learnt from other data"):
            train(tmp_path / "run", *bindings, *other, allow_changed_config=True)
    assert snapshot(tmp_path / "run") == before


@each_agent(dopa_ext.ReplayAgent, quick=("rainbow", "drqn"))
def test_any_replay_agent_makes_an_update_a_step_and_resumes_exactly(name, tmp_path):
    bindings = [
        *on_matching(name, tmp_path),
        "Runner.training_steps = 20",
        "Runner.evaluation_steps = 3",
    ]
    train(tmp_path / "whole", *bindings, "Runner.num_iterations = 2")
    for count in (1, 2):
        train(tmp_path / "pieces", *bindings, f"Runner.num_iterations = {count}")
    support.assert_same_run(tmp_path / "whole", tmp_path / "pieces")
    row = support.metrics(tmp_path / "whole")[-1]
    assert [row[key] for key in ("steps", "updates", "train_episodes", "eval_episodes")] == [
        40,
        40,
        0,
        1,
    ]


def test_a_shipped_files_exploration_is_idle_with_a_notice(tmp_path, caplog):
    env = gym.make("CartPole-v1")
    build(
        f"Runner.dataset = '{written(tmp_path, env, random_play(env, 1))}'",
        files=["configs/dqn/cartpole.gin"],
    )
    assert "DQNAgent.min_replay_history is idle, because of Runner.dataset" in caplog.text


def test_a_recording_follows_the_policys_way_of_evaluating(tmp_path):
    train(
        tmp_path / "run",
        *tiny("ppo", "Constant"),
        "Constant.actions = 2",
        "Runner.training_steps = 4",
    )
    for samples in (False, True):
        own, out = [f"PPOAgent.sample_in_evaluation = {samples}"], tmp_path / str(samples)
        record(tmp_path / "run", "latest", out, steps=40, gin_bindings=own)
        actions = np.concatenate([each.actions for each in minari.MinariDataset(out / "data")])
        assert len(set(actions)) == 1 + samples


def test_masks_in_info_are_recorded_and_needed(tmp_path):
    taxi = [
        *tiny("dqn", "create_gym_environment"),
        "create_gym_environment.environment_name = 'Taxi-v4'",
    ]
    train(tmp_path / "run", *taxi, "Runner.training_steps = 4")
    record(tmp_path / "run", "latest", tmp_path / "taxi", steps=50, epsilon=1)
    batch = everything(loaded(tmp_path / "taxi", taxi[-1], task="create_gym_environment").agent)
    env = gym.make("Taxi-v4")
    states = batch.observation["vector"].argmax(axis=1)
    np.testing.assert_equal(
        batch.observation["legal"], [env.unwrapped.action_mask(s) for s in states]
    )
    assert batch.observation["legal"][np.arange(50), batch.action].all()
    plain = written(tmp_path, env, random_play(env, 1))
    assert "lacks infos['action_mask']" in refused(plain, taxi[-1], task="create_gym_environment")


def test_record_writes_only_to_an_empty_folder(tmp_path):
    train(tmp_path / "run", *tiny("dqn", "Counter"), "Runner.training_steps = 4")
    before = snapshot(tmp_path)
    for out, words in (("run", "is not empty"), ("run/run.json", "stays as it is")):
        with pytest.raises(dopa_ext.ConfigError, match=words):
            record(tmp_path / "run", "latest", tmp_path / out, 5)
    assert snapshot(tmp_path) == before
