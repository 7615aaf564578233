import gc
import json
import pickle
import sys
import weakref

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dopa_ext
from dopa_ext import RunError
from dopa_ext.envs.outcomes import LIFE_LOST
from tests.support import (
    assert_same_run,
    build,
    metrics,
    tiny,
    train,
    train_until_stopped,
    weights,
)
from tests.tasks import Task

pytestmark = pytest.mark.usefixtures("without_xla")


def test_an_iteration_is_exactly_as_long_as_asked_rounded_up_to_the_batch(tmp_path):
    lengths = ["Runner.training_steps = 10", "Runner.num_envs = 4", "Runner.num_iterations = 3"]
    train(tmp_path, *tiny(task="Constant"), *lengths, "Runner.evaluation_steps = 7")
    rows = [
        [row[key] for key in ("steps", "train_return", "eval_episodes")]
        for row in metrics(tmp_path)
    ]
    assert rows == [[12, None, 2], [24, 5, 2], [36, None, 2]]


def test_seeds_pin_the_run(tmp_path):
    for name, seed in [("zero", 0), ("zero again", 0), ("one", 1)]:
        train(tmp_path / name, *tiny(), f"Runner.seed = {seed}")
    assert_same_run(tmp_path / "zero", tmp_path / "zero again")
    kernels = [weights(tmp_path / name)["dense_0/kernel"] for name in ("zero", "one")]
    assert not np.array_equal(*kernels)


def test_the_operative_config_alone_repeats_an_unseeded_run(tmp_path):
    train(tmp_path / "first", *tiny("rainbow"), "Runner.seed = None")
    train(tmp_path / "second", files=[tmp_path / "first/operative_config.gin"])
    assert_same_run(tmp_path / "first", tmp_path / "second")


class ThreeLives(Task):
    length = 6

    def step(self, action):
        observation, _, over, _, _ = super().step(action)
        return observation, 10.0, over, False, {LIFE_LOST: self.t % 2 == 0}


def test_scores_are_whole_unclipped_games_while_learning_sees_clipped_lives(tmp_path):
    phases = ["training_steps = 9", "evaluation_steps = 1", "num_iterations = 2"]
    bindings = [*tiny(task=None), *(f"Runner.{b}" for b in phases), "Runner.clip_rewards = True"]
    agent = train(tmp_path, *bindings, create_environment_fn=ThreeLives).agent
    assert [(row["train_return"], row["eval_return"]) for row in metrics(tmp_path)] == [
        (60, 60)
    ] * 2
    stored = agent.replay.batch(np.arange(4))
    assert (stored.reward.tolist(), stored.discount.tolist()) == ([1] * 4, [0.5, 0] * 2)


def test_the_run_folder(tmp_path):
    more = ["Runner.num_iterations = 6", "Runner.evaluation_steps = 5"]
    train(tmp_path, *tiny(task="Constant"), *more)
    events = EventAccumulator(str(tmp_path)).Reload()
    returns = [(event.step, event.value) for event in events.Scalars("Eval/AverageReturns")]
    assert returns == [(iteration, 5) for iteration in range(6)]
    assert {"Agent/loss", "Train/AverageStepsPerSecond"} < set(events.Tags()["scalars"])
    assert (
        b"DQNAgent.gamma = 0.5" in events.Tensors("operative_config")[0].tensor_proto.string_val[0]
    )
    assert json.loads((tmp_path / "run.json").read_text())["format_version"] == 2
    assert [path.name for path in tmp_path.glob("logs/*")] == ["log_5"]
    log = pickle.loads((tmp_path / "logs/log_5").read_bytes())
    assert log["iteration_0"]["train_episode_returns"] == [5] * 40


def test_dopamines_log_is_written_at_stops_and_timed_saves_and_four_are_kept(tmp_path):
    def logs():
        return sorted(path.name for path in tmp_path.glob("logs/*"))

    bindings = [*tiny(), "Runner.training_steps = 4", "Runner.num_iterations = 9"]
    train_until_stopped(tmp_path, *bindings, calls=10)
    assert logs() == ["log_1"]
    train(tmp_path, *bindings, "Runner.checkpoint_seconds = 1e-9")
    assert logs() == ["log_5", "log_6", "log_7", "log_8"]


@pytest.mark.parametrize("agent", ["dqn", "acktr"])
@pytest.mark.parametrize(
    ("part", "value", "words"),
    [("reward", "nan", "a NaN reward"), ("observation", "inf", "an infinite observation")],
)
def test_a_broken_number_stops_the_run_and_spares_the_checkpoint(
    agent, part, value, words, tmp_path
):
    fault = [f"Broken.part = '{part}'", f"Broken.value = '{value}'", "Runner.num_iterations = 3"]
    with pytest.raises(RunError, match=f"{words} at step 7"):
        train(tmp_path, *tiny(agent, "Broken"), "Runner.training_steps = 5", *fault)
    assert [row["steps"] for row in metrics(tmp_path)] == [5]
    assert all(np.isfinite(w).all() for w in dopa_ext.load_policy(tmp_path).weights.values())


def test_divergence_is_reported(tmp_path):
    with pytest.raises(RunError, match="The loss is infinite at step 52"):
        train(tmp_path, *tiny(task="Constant"), "Constant.reward = 1e30")


def test_a_finished_run_leaves_nothing_behind_in_the_process(tmp_path):
    """So a script may run any number of trials."""
    references = []
    for trial in range(3):
        agent = train(tmp_path / str(trial), *tiny()).agent
        references += map(weakref.ref, (agent, agent.replay.storage, agent.learner.count))
        del agent
    gc.collect()
    assert [reference() for reference in references] == [None] * 9


@pytest.mark.parametrize("name", ["steps", "eval_return", "train_is_success"])
@pytest.mark.parametrize("method", ["observe", "diagnose"])
def test_an_agents_metric_may_not_take_a_name_of_the_runners(name, method, tmp_path):
    runner = build(*tiny(), "Runner.training_steps = 4", base_dir=tmp_path)
    if method == "diagnose":
        runner.agent.diagnose = lambda: {name: 1.0}
    else:
        runner.agent.averages.add({name: 1.0})
    with pytest.raises(RunError, match=f"a metric named '{name}'"):
        runner.run_experiment()


def test_an_environment_that_exits_is_a_failure(tmp_path):
    class Exiting(Task):
        def pay(self, action):
            sys.exit(0)

    with pytest.raises(RunError, match=r"test_runner.py, line \d+, called sys.exit\(0\) at step 0"):
        train(tmp_path, *tiny(task=None), create_environment_fn=Exiting)


def test_the_cpu_holds_every_variable_when_asked():
    agent = build(*tiny("td3"), "Matching.continuous = True", "Runner.device = 'cpu'").agent
    networks = (agent.model, agent.target, agent.critics, agent.target_critics)
    variables = [weight.value for network in networks for weight in network.weights]
    variables += [v for learner in agent.learners for v in learner.state_variables().values()]
    assert {variable.device.rpartition("/")[2] for variable in variables} == {"device:CPU:0"}


@pytest.mark.parametrize("agent", ["rainbow", "fqf", "drqn", "acktr", "ppo"])
def test_bfloat16_trains_and_keeps_float32_weights(agent, tmp_path):
    train(tmp_path, *tiny(agent), "Runner.precision = 'bfloat16'")
    assert np.isfinite(metrics(tmp_path)[0]["loss"])
    assert {values.dtype for values in weights(tmp_path).values()} == {np.dtype("float32")}


def test_another_number_of_threads_can_be_checked_but_not_trained_in_this_process(tmp_path):
    assert build(*tiny(), "Runner.num_threads = 5").dry_run()["bindings"]["Runner.num_threads"] == 5
    with pytest.raises(dopa_ext.ConfigError, match="already runs with 1"):
        train(tmp_path / "new", *tiny(), "Runner.num_threads = 5")
    assert list(tmp_path.iterdir()) == []
