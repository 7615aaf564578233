"""Sizes past a limit are refused at once, and a run that cannot work says so."""

import re
from unittest import mock

import numpy as np
import pytest
from gymnasium import spaces

from dopa_ext import RunError
from dopa_ext.experiment import rollout, training
from dopa_ext.replay import buffer
from tests.support import build, metrics, refusal, tiny, train, train_until_stopped
from tests.tasks import Task

pytestmark = pytest.mark.usefixtures("without_xla")


@pytest.mark.parametrize(
    ("agent", "binding", "limit"),
    [
        ("dqn", "MLP.hidden_sizes = [1e9]", "32,768"),
        ("dqn", "ReplayBuffer.batch_size = 1e9", "262,144"),
        ("rainbow", "RainbowAgent.num_atoms = 1e8", "99,999"),
        ("dqn", "DQNAgent.stack_size = 1e6", "1,024"),
        ("dqn", "Runner.num_envs = 1e6", "16,384"),
        ("dqn", "Runner.num_threads = 1e10", "1,024"),
        ("fqf", "FQFAgent.num_fractions = 1e7", "99,999"),
        ("drqn", "RecurrentDQNAgent.sequence_length = 1e9", "100,000"),
    ],
)
def test_a_size_past_its_limit_is_refused_by_name(agent, binding, limit):
    message = refusal(*tiny(agent), binding)
    assert binding.split()[0] in message
    assert f"to {limit}" in message


@pytest.mark.parametrize(
    ("agent", "name", "last_that_learns"),
    [
        ("ppo", "rollout_steps", 200),
        ("dqn", "min_replay_history", 199),
        ("dqn", "update_period", 200),
    ],
)
def test_a_run_without_an_update_warns(agent, name, last_that_learns, tmp_path, caplog):
    bindings = [*tiny(agent), *["PPOAgent.minibatch_size = 1"] * (agent == "ppo")]
    key = f"{agent.upper()}Agent.{name}"
    build(*bindings, f"{key} = {last_that_learns + 1}")
    assert f"without an update, since {key}" in caplog.text
    caplog.clear()
    train(tmp_path, *bindings, f"{key} = {last_that_learns}")
    assert ("without an update" in caplog.text, metrics(tmp_path)[0]["updates"] > 0) == (
        False,
        True,
    )


class BlankThenNoise(Task):
    observation_space, length = spaces.Box(0, 255, (40, 40, 1), np.uint8), 10_000

    def show(self):
        return self.np_random.integers(256, size=(40, 40, 1), dtype=np.uint8) * (self.t > 0)


def test_a_replay_that_would_outgrow_the_memory_saves_and_names_what_fits(tmp_path):
    bindings = [
        *tiny(task=None),
        "Runner.training_steps = 400",
        "DQNAgent.min_replay_history = 1_590",
        "Runner.num_iterations = 4",
    ]
    task = {"create_environment_fn": BlankThenNoise}
    with (
        mock.patch.object(buffer, "usable_memory", return_value=2_000_000),
        mock.patch.object(training, "_SECONDS_BETWEEN_GLANCES", 0),
    ):
        train(tmp_path / "short", *bindings, "Runner.num_iterations = 1", **task)  # Never full.
        with pytest.raises(
            RunError, match=r"max_capacity = 2,000 needs.*saved at step 200"
        ) as error:
            train(tmp_path, *bindings, **task)
        fits = int(re.search(r"Lower it to (\d+)", error.value.message)[1])
        assert 0.5 < fits * 40 * 40 / 2_000_000 < 1
        smaller = f"ReplayBuffer.max_capacity = {fits}"
        train(tmp_path, *bindings, smaller, allow_changed_config=True, **task)
    assert metrics(tmp_path)[-1]["steps"] == 1600


def test_an_evaluation_that_never_ends_names_the_time_limit(tmp_path, caplog):
    endless = ["Constant.length = 0", "Runner.max_steps_per_episode = None"]
    with mock.patch.object(rollout, "_ENDLESS_STEPS", 100):
        train_until_stopped(
            tmp_path, *tiny(task="Constant"), *endless, "Runner.evaluation_steps = 1", calls=450
        )
    assert caplog.text.count("bind Runner.max_steps_per_episode") == 1
