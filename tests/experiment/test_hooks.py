"""What a hook is told, and that it neither changes a run nor is changed by a resume."""

import json
import random

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dopa_ext
from tests.support import metrics, refusal, run_python_blocks, tiny, train, train_until_stopped
from tests.tasks import Dice

pytestmark = pytest.mark.usefixtures("without_xla")
# The agent never updates, and every episode returns 5.
SHORT = [*tiny(task="Constant"), "Runner.training_steps = 5", "Runner.num_iterations = 9"]
METHODS = "A hook's methods are on_start, on_summary, on_iteration, should_stop, close, get_state"


class CountsIterations(dopa_ext.Hook):
    count = 0

    def on_iteration(self, metrics):
        self.count += 1

    def should_stop(self, history):
        return self.count >= 4

    def get_state(self):
        return {"count": self.count}

    def set_state(self, state):
        self.count = state["count"]


class CountsQuestions(CountsIterations):
    def on_iteration(self, metrics):
        pass

    def should_stop(self, history):
        self.count += 1
        return self.count > 4


@pytest.mark.parametrize("hook", [CountsIterations, CountsQuestions])
def test_a_hook_that_counts_stops_a_resumed_run_where_it_stops_a_whole_one(hook, tmp_path):
    train(tmp_path / "whole", *SHORT, hooks=[hook])
    train(tmp_path / "pieces", *SHORT, "Runner.num_iterations = 2", hooks=[hook])
    train_until_stopped(tmp_path / "pieces", *SHORT, calls=2, hooks=[hook])
    for _ in range(2):  # The second start finds it finished.
        train(tmp_path / "pieces", *SHORT, hooks=[hook])
        assert len(metrics(tmp_path / "pieces")) == len(metrics(tmp_path / "whole")) == 4


def test_the_manuals_hook_waits_three_iterations_across_a_resume(tmp_path):
    hook = run_python_blocks("tracking.md")["StopWhenStuck"]
    train(tmp_path, *SHORT, "Runner.num_iterations = 2", hooks=[hook])
    train(tmp_path, *SHORT, hooks=[hook])
    assert len(metrics(tmp_path)) == 1 + 3


def test_a_hook_cannot_change_the_runs_record(tmp_path):
    class Vandal(dopa_ext.Hook):
        def on_iteration(self, metrics):
            metrics["train_return"] = -1

        def should_stop(self, history):
            history.sort(key=lambda row: -row["steps"])
            for row in history:
                row.clear()

    train(tmp_path, *SHORT, "Runner.num_iterations = 3", hooks=[Vandal])
    train(tmp_path, *SHORT, "Runner.num_iterations = 4")
    rows = [(row["steps"], row["train_return"]) for row in metrics(tmp_path)]
    assert rows == [(5, 5), (10, 5), (15, 5), (20, 5)]


def test_a_hook_that_draws_numbers_does_not_change_an_environments(tmp_path):
    class Drawing(dopa_ext.Hook):
        def on_start(self, *_):
            random.random()

        on_summary = on_iteration = on_start

    bindings = [*tiny(task=None), "Runner.training_steps = 7", "Runner.num_iterations = 2"]
    train(tmp_path / "plain", *bindings, create_environment_fn=Dice)
    train(tmp_path / "hooked", *bindings, create_environment_fn=Dice, hooks=[Drawing])
    assert metrics(tmp_path / "hooked") == metrics(tmp_path / "plain")


def test_a_hook_hears_of_each_start_and_of_what_tensorboard_gets(tmp_path):
    runs, points = [], []

    class Listener(dopa_ext.Hook):
        def on_start(self, run):
            runs.append(run)

        def on_summary(self, steps, scalars):
            points.append((steps, scalars))

    bindings = [*tiny(task="Constant"), "Runner.training_steps = 60", "Runner.summary_period = 20"]
    train_until_stopped(tmp_path / "run", *bindings, calls=30, hooks=[Listener])
    train(tmp_path / "run", *bindings, hooks=[Listener])
    events = EventAccumulator(str(tmp_path / "run")).Reload()
    assert [steps for steps, _ in points] == [20, 40, 60]
    for tag in ("ByStep/TrainReturn", "Agent/loss"):
        told = [(steps, pytest.approx(scalars[tag])) for steps, scalars in points if tag in scalars]
        assert [(event.step, event.value) for event in events.Scalars(tag)] == told
    train(tmp_path / "other", *SHORT, "Runner.num_iterations = 1", hooks=[Listener])
    first, second, other = runs
    assert (first.steps, second.steps, first.base_dir) == (0, 30, tmp_path / "run")
    assert first.id == second.id != other.id
    assert json.loads(json.dumps(first.bindings))["DQNAgent.network"] == "@MLP"


@pytest.mark.parametrize(
    ("methods", "words"),
    [
        (["on_iteration_end"], f"Own.on_iteration_end would never be called. {METHODS}"),
        (["close", "on_iteration_end"], "Own.on_iteration_end would never be called"),
        (["after_step"], f"The hook Own would never be called. {METHODS}"),
        (["close", "get_state"], "needs both get_state and set_state"),
    ],
)
def test_a_method_that_would_never_be_called_is_refused(methods, words):
    hook = type("Own", (dopa_ext.Hook,), dict.fromkeys(methods, lambda self: None))
    assert words in refusal(*SHORT, hooks=[hook])


def test_a_hook_may_call_methods_of_its_own(tmp_path):
    class Own(dopa_ext.Hook):
        def should_stop(self, history):
            return self.on_second(history)

        def on_second(self, history):
            return len(history) == 2

    train(tmp_path, *SHORT, hooks=[Own])
    assert len(metrics(tmp_path)) == 2


def test_stop_at_return_ends_the_run(tmp_path):
    train(tmp_path, *SHORT, "Runner.hooks = [@StopAtReturn]", "StopAtReturn.target_return = 5")
    assert len(metrics(tmp_path)) == 1
