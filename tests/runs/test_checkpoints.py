import errno
import gc
import json
import pickle
import shutil
import weakref
from unittest import mock

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dopa_ext
from dopa_ext import ConfigError, RunError
from dopa_ext.replay import storage
from dopa_ext.runs import state_files
from dopa_ext.runs.checkpoints import Checkpoints
from dopa_ext.runs.run_folder import RunFolder
from tests import support
from tests.support import assert_same_run, metrics, snapshot, tiny, train, train_until_stopped

# These tests are about files, so their runs are short, and spend no time on XLA.
RUN = [*tiny(), "Runner.num_iterations = 3", "Runner.evaluation_steps = 10", "Runner.xla = False"]
RUN += ["Runner.training_steps = 60", "MLP.hidden_sizes = []"]
pytestmark = pytest.mark.usefixtures("without_xla")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    train(folder, *RUN)
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def newest(folder, kind):
    return max(folder.glob(f"checkpoints/*.{kind}.*"))


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        ("state", lambda path: path.write_bytes(b"")),
        ("policy", flip_a_bit),
        ("state", lambda path: path.unlink()),
        ("manifest", flip_a_bit),
        ("manifest", lambda path: path.unlink()),
    ],
)
def test_a_damaged_checkpoint_is_passed_over_for_the_one_before(
    kind, damage, copy, finished, caplog
):
    damage(newest(copy, kind))
    train(copy, *RUN)
    assert "after iteration 2 is missing, unfinished or damaged" in caplog.text
    assert ("000004 is damaged" in caplog.text) or kind == "manifest"
    assert_same_run(copy, finished)
    events = EventAccumulator(str(copy), purge_orphaned_data=False).Reload()
    assert [event.step for event in events.Scalars("Train/AverageReturns")] == [0, 1, 2]


def test_with_no_usable_checkpoint_nothing_is_overwritten(copy):
    for path in copy.glob("checkpoints/*.state.npz"):
        path.write_bytes(b"")
    before = snapshot(copy)
    with pytest.raises(RunError, match=r"No checkpoint .* is usable"):
        train(copy, *RUN)
    assert snapshot(copy) == before
    shutil.rmtree(copy / "checkpoints")
    with pytest.raises(ConfigError, match="no checkpoint of dopa_ext"):
        train(copy, *RUN)


@pytest.mark.parametrize("failing", ["state.npz", ".partial"])
def test_a_full_disk_loses_nothing(failing, finished, tmp_path):
    train(tmp_path, *RUN, "Runner.num_iterations = 2")
    write, before = state_files.write_durably, snapshot(tmp_path / "checkpoints")

    def fill_up(path, data):
        write(path, data[:10] if path.name.endswith(failing) else data)
        if path.name.endswith(failing):
            raise OSError(errno.ENOSPC, "No space left on device")

    patch = mock.patch.object(state_files, "write_durably", fill_up)
    with patch, pytest.raises(RunError, match="No space left"):
        train(tmp_path, *RUN)
    assert snapshot(tmp_path / "checkpoints") == before
    train(tmp_path, *RUN)
    assert_same_run(tmp_path, finished)


@pytest.mark.parametrize("agent", ["dqn", "rainbow", "drqn"])
def test_a_damaged_replay_file_is_named_and_a_flag_goes_on_without_it(agent, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "SEGMENT_SIZE", 50)
    bindings = [*tiny(agent, "Counter"), "Counter.length = 999", "Runner.training_steps = 100"]
    bindings += ["ReplayAgent.update_horizon = 3", "Runner.num_iterations = 3"]
    bindings += ["ReplayAgent.min_replay_history = 310", "MLP.hidden_sizes = [2]"]
    train(tmp_path, *bindings)
    flip_a_bit(path := newest(tmp_path, "replay-50"))
    bindings.append("Runner.num_iterations = 4")
    for start in ("dry_run", "run_experiment"):
        with pytest.raises(RunError, match=f"{path.name} fails.*--skip_damaged_replay"):
            getattr(support.build(*bindings, base_dir=tmp_path), start)()
    support.build(*bindings, base_dir=tmp_path).run_experiment(skip_damaged_replay=True)
    replay = train(tmp_path, *bindings, "Runner.num_iterations = 5").agent.replay  # No flag now.
    positions = replay.draw_uniform(np.random.default_rng(0), 5000)
    assert not set(positions) & set(range(47, 100))
    assert {20, 120, 390} < set(positions)
    if agent != "drqn":  # Each step shows its own number.
        drawn = replay.batch(positions)
        assert (drawn.observation["vector"][:, 0] == positions).all()
        assert (drawn.next_observation["vector"][:, 0] == positions + 3).all()


def test_the_best_policy_outlives_its_checkpoint_and_its_damage_costs_only_itself(tmp_path):
    with mock.patch("dopa_ext.runs.history.mean_return", return_value=9.0):
        train(tmp_path, *RUN, "Runner.num_iterations = 1")
    best, first = newest(tmp_path, "policy"), support.weights(tmp_path)
    train(tmp_path, *RUN, "Runner.num_iterations = 4")
    np.testing.assert_equal(dopa_ext.load_policy(tmp_path, "best").weights, first)
    assert not np.array_equal(support.weights(tmp_path)["output/bias"], first["output/bias"])
    flip_a_bit(best)
    with pytest.raises(RunError, match="Only the best policy is lost"):
        dopa_ext.load_policy(tmp_path, "best")
    train(tmp_path, *RUN, "Runner.num_iterations = 5")
    assert len(metrics(tmp_path)) == 5


def test_a_long_history_is_written_in_pieces_and_outlives_a_damaged_one(tmp_path):
    bindings = [*tiny(task="Counter"), "Runner.training_steps = 3", "Runner.num_iterations = 100"]
    bindings.append("ReplayAgent.min_replay_history = 999")
    train(tmp_path, *bindings)
    state = state_files.decode(newest(tmp_path, "state").read_bytes(), str)["history"]
    assert (state["segments"], len(state["rows"])) == (["history-0-64", "history-64-96"], 4)
    flip_a_bit(newest(tmp_path, "history-0-64"))
    (tmp_path / "metrics.jsonl").unlink()
    train(tmp_path, *bindings, "Runner.num_iterations = 101")
    assert [row["steps"] for row in metrics(tmp_path)] == list(range(3, 304, 3))
    log = pickle.loads((tmp_path / "logs/log_100").read_bytes())
    assert [entry["train_episode_returns"] for entry in log.values()] == [[3]] * 101


def test_a_stop_during_evaluation(finished, tmp_path):
    train_until_stopped(tmp_path, *RUN, calls=65)
    train(tmp_path, *RUN)
    assert_same_run(tmp_path, finished)


def test_a_finished_run_stays_as_it_is(copy):
    before = snapshot(copy)
    train(copy, *RUN)
    assert snapshot(copy) == before


def test_a_finished_run_is_not_relabelled_with_values_that_it_never_had(copy):
    before = snapshot(copy)
    with pytest.raises(ConfigError, match="would train no step"):
        train(copy, *RUN, "Agent.gamma = 0.1", allow_changed_config=True)
    assert snapshot(copy) == before


def test_changed_hyperparameters_need_consent(copy):
    before, changed = (
        snapshot(copy),
        [*RUN, "Adam.learning_rate = 0.1", "Runner.num_iterations = 4"],
    )
    with pytest.raises(ConfigError, match=r"Adam.learning_rate: 0.005 -> 0.1"):
        train(copy, *changed)
    for binding, words in [
        ("MLP.hidden_sizes = [3]", "not fit"),
        ("Runner.num_envs = 2", "cannot"),
    ]:
        with pytest.raises(ConfigError, match=words):
            train(copy, *changed, binding, allow_changed_config=True)
    assert snapshot(copy) == before
    agent = train(copy, *changed, allow_changed_config=True).agent
    assert (agent.learner.rate.numpy(), len(metrics(copy))) == (np.float32(0.1), 4)


def test_a_second_process_is_kept_out(copy):
    with RunFolder(copy).locked(), pytest.raises(ConfigError, match="Another process"):
        train(copy, *RUN)


def test_a_newer_format_is_refused(copy):
    path = newest(copy, "manifest")
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 99}))
    with pytest.raises(ConfigError, match="Upgrade"):
        train(copy, *RUN)


def test_each_segment_is_written_once_and_deleted_when_overwritten(tmp_path):
    bindings = [*tiny(), "Runner.num_iterations = 5", "ReplayBuffer.max_capacity = 300"]
    bindings.append("ReplayAgent.update_period = 9999")
    with (
        mock.patch.object(storage, "SEGMENT_SIZE", 100),
        mock.patch.object(state_files, "write_durably", wraps=state_files.write_durably) as write,
    ):
        train(tmp_path, *bindings)
    names = [call.args[0].name for call in write.call_args_list if "replay" in call.args[0].name]
    assert [name.split(".")[1] for name in names] == [f"replay-{i}" for i in range(0, 900, 100)]
    left = sorted(path.name.split(".")[1] for path in tmp_path.glob("checkpoints/*replay*"))
    assert left == [f"replay-{i}" for i in range(500, 900, 100)]


@pytest.mark.parametrize("agent", ["dqn", "ppo", "drqn"])
def test_an_unrepeatable_environment_goes_on_with_a_truncated_episode(agent, tmp_path, caplog):
    train_until_stopped(tmp_path, *tiny(agent, "Unrepeatable"), calls=70)
    runner = train(tmp_path, *tiny(agent, "Unrepeatable"))
    assert "did not repeat itself" in caplog.text
    assert metrics(tmp_path)[0]["steps"] == 200
    if agent == "dqn":
        before, after = (runner.agent.replay.batch(np.array([t])) for t in (69, 70))
        assert before.discount == 0.5
        assert before.next_observation["vector"] != after.observation["vector"]


def test_policies_load_without_replay_and_leave_gin_alone(copy, finished):
    for path in copy.glob("checkpoints/*.state.npz"):
        path.unlink()
    dopa_ext.load_gin_configs([], [*tiny(), "DQNAgent.gamma = 0.25"])
    np.testing.assert_equal(dopa_ext.load_policy(copy).weights, support.weights(finished))
    assert dopa_ext.Runner(None).agent.gamma == 0.25


def test_a_save_frees_its_copies_without_waiting_for_the_collector(tmp_path):
    policy = {"config": "", "weights": {"kernel": np.zeros(3)}}
    kernel = weakref.ref(policy["weights"]["kernel"])
    gc.disable()
    try:
        Checkpoints(tmp_path).save(policy, {}, is_best=False)
        del policy
        assert kernel() is None
    finally:
        gc.enable()
