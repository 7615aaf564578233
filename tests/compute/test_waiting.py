"""What saves time on a GPU changes no result, and takes few transfers."""

import contextlib
import threading
import time
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from gymnasium import spaces
from tensorflow.python.framework.ops import EagerTensor

import dopa_ext
from dopa_ext import RunError
from dopa_ext.compute import calls
from dopa_ext.compute.backend import tf
from dopa_ext.compute.on_device import OnDevice
from dopa_ext.replay.prefetch import Stacker
from dopa_ext.runs.checkpoints import Checkpoints
from tests.compute.test_gpu import card
from tests.support import build, metrics, tiny, train
from tests.tasks import Task


class Noise(Task):
    """Every frame differs, and episodes end in both ways."""

    observation_space, length = spaces.Box(0, 255, (32, 32, 1), np.uint8), 7

    def show(self):
        return self.np_random.integers(256, size=(32, 32, 1), dtype=np.uint8)

    def step(self, action):
        shown, reward, ended, _, info = super().step(action)
        return shown, reward, ended, not ended and self.np_random.random() < 0.1, info


def batches_drawn(spare_core, *bindings):
    common = ["Agent.stack_size = 3", "ReplayBuffer.max_capacity = 150"]
    agent = (
        runner := build(*tiny(task=None), *common, *bindings, create_environment_fn=Noise)
    ).agent
    agent.setup, drawn = agent.setup._replace(spare_core=spare_core), []

    def update(batch):
        drawn.append(batch)
        agent.updates += 1
        return np.ones(len(batch.weight))

    agent.update = update
    while agent.steps < 300:
        agent.observe(runner.training.step()[0])
    return drawn


@pytest.mark.parametrize(
    "bindings",
    [
        [],
        ["DQNAgent.update_horizon = 3", "DQNAgent.updates_per_period = 2"],
        ["Runner.num_envs = 3", "DQNAgent.update_period = 2"],
    ],
)
def test_batches_are_built_ahead_and_equal_those_built_in_turn(bindings, without_xla):
    rows, stacks, delays = Counter(), Stacker._stacks, np.random.default_rng(0)

    def slowly(self, frames, decompressor):
        ahead = threading.current_thread() is not threading.main_thread()
        rows[ahead] += len(frames)
        time.sleep(ahead * delays.random() / 1000)
        return stacks(self, frames, decompressor)

    with mock.patch.object(Stacker, "_stacks", slowly):
        prefetched = batches_drawn(True, *bindings)
    assert 0 < rows[False] < rows[True] / 3
    np.testing.assert_equal(prefetched, batches_drawn(False, *bindings))


def test_guessing_stops_where_it_is_always_wrong(without_xla):
    bindings = ["DQNAgent.replay_scheme = 'prioritized'", "DQNAgent.update_period = 1"]
    with mock.patch.object(Stacker, "expect", autospec=True, side_effect=Stacker.expect) as expect:
        assert len(batches_drawn(True, *bindings)) > 200 > expect.call_count


@contextlib.contextmanager
def transfers():
    """Arrays that go to the device and come from it. An eager operation on one counts too."""
    counts, read = Counter(), EagerTensor.numpy

    def counted(kind, function):
        def call(*arguments, **keywords):
            counts[kind] += 1
            return function(*arguments, **keywords)

        return call

    variable = type(tf.Variable(0.0))
    with (
        mock.patch.object(calls, "EagerTensor", counted("up", EagerTensor)),
        mock.patch.object(EagerTensor, "numpy", counted("down", read)),
        mock.patch.object(variable, "assign", counted("assign", variable.assign)),
    ):
        yield counts


def counted(counts, function, *arguments):
    counts.clear()
    function(*arguments)
    return dict(counts)


@pytest.mark.parametrize(
    ("agent", "binding", "update"),
    [
        ("dqn", "Agent.gamma = 0.9", {"up": 6}),  # The six arrays of a batch.
        ("dqn", "Adam.decay_steps = 'run'", {"up": 7}),
        ("dqn", "DQNAgent.replay_scheme = 'prioritized'", {"up": 6, "down": 1}),
        ("td3", "Agent.gamma = 0.9", {"up": 6}),  # No weights, but the count that seeds its noise.
    ],
)
def test_the_transfers_of_a_step_and_an_update(agent, binding, update):
    greedy = ["DQNAgent.epsilon_start = 0", "DQNAgent.epsilon_train = 0"] * (agent == "dqn")
    with card(), transfers() as counts:
        runner = build(
            *tiny(agent, "create_gym_environment"),
            *task_of(agent),
            binding,
            *greedy,
            "MLP.hidden_sizes = [4]",
        )
        agent = runner.agent
        while agent.updates < 4:
            agent.observe(runner.training.step()[0])
        assert counted(counts, runner.training.step) == {"up": 1, "down": 1}
        for batch in (agent.sample() for _ in range(2)):
            counts.clear()
            agent.sampler.update(batch.positions, agent.update(batch))
            assert counts == update
        assert counted(counts, agent.averages.drain) == {"down": 1}


def task_of(agent):
    return ["create_gym_environment.environment_name = 'Pendulum-v1'"] * (agent == "td3")


PPO = [*tiny("ppo", "create_gym_environment"), "PPOAgent.rollout_steps = 32"]
PPO += ["PPOAgent.num_epochs = 3", "Adam.decay_steps = 50", "Adam.decay_unit = 'updates'"]


def test_a_rollouts_updates_are_one_call():
    with card(), transfers() as counts:
        runner = build(*PPO, "PPOAgent.minibatch_size = 8", "Runner.num_envs = 2")
        for _ in range(31):
            runner.agent.observe(runner.training.step()[0])
        # The observation and the noise; the action, the policy and the value.
        assert counted(counts, runner.training.step) == {"up": 2, "down": 3}
        # One of each bootstraps. Six arrays and two counts serve all twelve minibatches.
        last = runner.training.step()[0]
        assert counted(counts, runner.agent.observe, last) == {"up": 1 + 6 + 2, "down": 1}
        assert runner.agent.updates == 24


@pytest.mark.parametrize("size", [8, 12])  # The second leaves a smaller one in each epoch.
def test_updates_in_one_call_equal_those_one_by_one(size, tmp_path):
    def noisy_loss(self, batch):
        self.report({"number": self.updates, "draw": dopa_ext.random.uniform([])})
        return loss(self, batch)

    def update(self, batch):
        dopa_ext.OnPolicyAgent.update(self, batch)

    loss, bindings = dopa_ext.PPOAgent.loss, [*PPO, f"PPOAgent.minibatch_size = {size}"]
    bindings += ["Runner.training_steps = 64", "MLP.hidden_sizes = [4]"]
    with mock.patch.object(dopa_ext.PPOAgent, "loss", noisy_loss):
        train(tmp_path / "together", *bindings)
        with mock.patch.object(dopa_ext.PPOAgent, "update", update):
            train(tmp_path / "apart", *bindings)
    (together,), (apart,) = metrics(tmp_path / "together"), metrics(tmp_path / "apart")
    count = 2 * 3 * -(-32 // size)
    assert together["number"] == (count + 1) / 2
    assert together["step_size"] == pytest.approx(0.005 * (1 - (count - 1) / 2 / 50), rel=1e-5)
    for name in ("draw", "loss", "kl", "entropy", "step_size", "updates"):
        assert together[name] == pytest.approx(apart[name], rel=1e-4)


def test_metrics_that_wait_on_the_device_equal_those_read_at_once(tmp_path):
    bindings = [*tiny("td3", "create_gym_environment"), *task_of("td3"), "Runner.xla = True"]
    bindings += ["MLP.hidden_sizes = [4]", "Runner.training_steps = 70"]
    train(tmp_path / "read", *bindings)
    with card():
        train(tmp_path / "on_device", *bindings)
    assert metrics(tmp_path / "on_device") == metrics(tmp_path / "read")


# DQN saves at every step. TD3's NaN actions spoil its environment before the next summary.
@pytest.mark.parametrize(("agent", "seconds"), [("dqn", 1e-9), ("td3", 900)])
def test_an_on_device_nan_is_reported_with_its_step_and_never_saved(agent, seconds, tmp_path):
    def loss(self, batch):
        return plain(self, batch) * tf.where(self.steps >= 20, np.nan, 1.0)

    cls = dopa_ext.DQNAgent if agent == "dqn" else dopa_ext.TD3Agent
    plain, bindings = cls.loss, [*tiny(agent, "create_gym_environment"), *task_of(agent)]
    bindings += ["MLP.hidden_sizes = []", "ReplayAgent.min_replay_history = 4"]
    with (
        card(),
        mock.patch.object(cls, "loss", loss),
        mock.patch("dopa_ext.experiment.training._SECONDS_BETWEEN_GLANCES", 0),
        pytest.raises(RunError, match="loss is NaN at step 20"),
    ):
        train(tmp_path, *bindings, f"Runner.checkpoint_seconds = {seconds}")
    saved, _ = Checkpoints(tmp_path).load_policy("latest")
    assert saved["steps"] == (19 if seconds < 1 else 0)
    assert all(np.isfinite(weight).all() for weight in saved["weights"].values())


def test_an_on_device_result_acts_as_its_array():
    on_device = OnDevice(tf.constant([1.0, 3.0]))
    assert (on_device.mean(), np.mean(on_device), on_device[1], len(on_device)) == (2, 2, 3, 2)
    assert (1 + on_device * 2).tolist() == np.maximum(on_device, [3, 7]).tolist() == [3, 7]
