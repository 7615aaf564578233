"""A schedule in the place of a rate, an epsilon or a coefficient."""

import dataclasses
import json
from typing import get_args

import gin
import numpy as np
import pytest

import dopa_ext
from dopa_ext import RunError
from dopa_ext.compute.backend import keras, tf
from dopa_ext.configuration import gin_state
from dopa_ext.core import schedules
from dopa_ext.core.hyperparameters import MAY_BE_SCHEDULED
from tests.support import (
    SHIPPED,
    assert_same_run,
    build,
    each_agent,
    metrics,
    quick,
    refusal,
    run_here,
    tiny,
    train,
    train_until_stopped,
    weights,
    without,
)

pytestmark = pytest.mark.usefixtures("without_xla")


@pytest.mark.parametrize(
    ("curve", "values"),
    [
        (schedules.Linear(start=4, end=2, steps=20, delay=10), [4, 4, 3.5, 3, 2, 2]),
        (schedules.Cosine(start=4, end=2, delay=10), [4, 4, 3 + 0.5**0.5, 3, 2, 2]),
        (schedules.Exponential(start=16, end=1, delay=10), [16, 16, 8, 4, 1, 1]),
        (schedules.Piecewise(points=[(10, 1), (20, 3), (40, 0)]), [1, 1, 2, 3, 1.5, 0]),
    ],
)
def test_the_curves(curve, values):
    curve.prepare(lambda: 30)
    assert [curve(step) for step in (0, 10, 15, 20, 30, 99)] == pytest.approx(values)


@gin.configurable
def only_early(step):
    return 0.01 if step <= 100 else 0


@gin.configurable
def too_late(step):
    return 0.1 if step < 70 else np.nan


def test_a_users_function_is_the_rate_of_each_update(tmp_path):
    train(tmp_path / "early", *tiny(), "Adam.learning_rate = @only_early")
    train(tmp_path / "short", *tiny(), "Adam.learning_rate = 0.01", "Runner.training_steps = 100")
    np.testing.assert_equal(weights(tmp_path / "early"), weights(tmp_path / "short"))


def test_a_loss_sees_the_value_of_its_rollouts_start(tmp_path, monkeypatch):
    def policy_loss(self, batch, policy):
        self.report({"seen": self.clip_epsilon})
        return plain(self, batch, policy)

    plain = dopa_ext.PPOAgent.policy_loss
    monkeypatch.setattr(dopa_ext.PPOAgent, "policy_loss", policy_loss)
    bindings = ["PPOAgent.clip_epsilon = @clip/Linear()", "clip/Linear.start = 0.2"]
    bindings += ["Adam.learning_rate = @rate/Linear", "rate/Linear.start = 0.01"]
    train(tmp_path, *tiny("ppo"), *bindings)
    (row,) = metrics(tmp_path)  # Rollouts begin at 0, 40, ..., 160 of 200 steps.
    assert [row["seen"], row["step_size"]] == pytest.approx([0.2 * 0.6, 0.01 * 0.6])
    assert (row["clip_epsilon"], row["learner_rate"]) == (0, 0)


def test_the_bindings_of_another_schedule_do_not_reach_decay_steps():
    other = ["DQNAgent.epsilon_eval = @Linear", "Linear.start = 1", "Linear.end = 0.5"]
    agent = build(*tiny(), *other, "Linear.delay = 50", "Adam.decay_steps = 100").agent
    agent.steps = 50
    assert agent.diagnose()["learner_rate"] == 0.005 / 2


def test_a_scheduled_epsilon_replaces_the_fall(caplog):
    bindings = ["DQNAgent.epsilon_train = @Piecewise", "Piecewise.points = [(0, 0), (100, 1)]"]
    agent = build(*tiny(), *bindings).agent
    assert "epsilon_decay_period is idle" in caplog.text
    inputs = {"vector": np.zeros((4000, *agent.inputs["vector"].shape), np.float32)}
    greedy = agent.choose(inputs, np.random.default_rng(0), True)["action"]
    agent.steps = 50
    actions = agent.act(inputs, {}, np.random.default_rng(0), True)[0]
    assert len(set(greedy)) == 1
    assert np.mean(actions != greedy) == pytest.approx(
        0.5 * (1 - 1 / agent.actions.count), abs=0.03
    )


def every_schedule(name, end):
    cls = SHIPPED[name]
    keys = [f.name for f in dataclasses.fields(cls) if MAY_BE_SCHEDULED in get_args(f.type)]
    keys = [key for key in keys if (name, key) != ("crossq", "tau")]  # It has no targets.
    keys = [f"{cls.__name__}.{key}" for key in keys] + [f"{cls.optimizer.__name__}.learning_rate"]
    return keys, ["Linear.start = 0.015625", f"Linear.end = {end}"]


@each_agent(quick=("fqf", "td3", "acktr"))
def test_every_schedule_resumes_exactly_and_a_level_one_is_its_number(name, tmp_path):
    keys, falling = every_schedule(name, 0.001)
    common = [*quick(name), "Runner.training_steps = 24", "Runner.evaluation_steps = 3"]
    common.append("MLP.hidden_sizes = [8]")
    common += ["ImplicitQuantileAgent.munchausen = True"] * (name == "iqn")
    common += ["StochasticPolicyAgent.learn_temperature = False"] * (
        name in ("sac", "tqc", "crossq")
    )
    scheduled = [*common, *(f"{key} = @Linear" for key in keys)]
    train(tmp_path / "whole", *scheduled, *falling)
    train_until_stopped(tmp_path / "pieces", *scheduled, *falling, calls=15)
    train(tmp_path / "pieces", "", files=[tmp_path / "pieces/operative_config.gin"])
    assert_same_run(tmp_path / "whole", tmp_path / "pieces")
    assert dopa_ext.load_policy(tmp_path / "whole").weights
    train(tmp_path / "level", *scheduled, *every_schedule(name, 0.015625)[1])
    fixed = [f"{key} = 0.015625" for key in keys]
    fixed += [key.replace("_train", "_start") for key in fixed if "epsilon_train" in key]
    train(tmp_path / "fixed", *common, *fixed, "Runner.eager = True")  # It is only the reference.
    level, plain, fallen = (weights(tmp_path / run) for run in ("level", "fixed", "whole"))
    assert all(np.allclose(level[key], plain[key], atol=1e-5) for key in plain)
    assert not all(np.allclose(fallen[key], plain[key], atol=1e-5) for key in plain)


@pytest.mark.parametrize(
    ("bindings", "words"),
    [
        (["DQNAgent.gamma = @Linear"], "DQNAgent.gamma = @Linear is not allowed"),
        (["Adam.learning_rate = @Linear"], "needs Linear.start"),
        (["Adam.learning_rate = @Piecewise", "Piecewise.points = [(2, 1), (1, 0)]"], "steps rise"),
        (["Adam.learning_rate = @MLP"], "is no schedule"),
        (["Adam.learning_rate = @only_early", "Adam.decay_steps = 9"], "decay_steps = None"),
        (["DQNAgent.epsilon_eval = @Linear", "Linear.start = 1", "Linear.end = 2"], "At its end"),
        (["Linear.start = 1"], "this run does not use Linear"),
    ],
)
def test_a_wrong_schedule_is_refused(bindings, words):
    assert words in refusal(*tiny(), *bindings)


def test_a_value_out_of_range_stops_the_run_by_name(tmp_path):
    with pytest.raises(RunError, match=r"At step 70.*DQNAgent\.epsilon_train = nan"):
        train(tmp_path, *tiny(), "DQNAgent.epsilon_train = @too_late")


def test_a_users_own_name_linear_still_means_theirs(tmp_path):
    source = "import gin, keras\n@gin.configurable\ndef Linear(units):\n"
    (tmp_path / "own_linear.py").write_text(source + "    return keras.layers.Dense(units)")
    (tmp_path / "a.gin").write_text(
        "import own_linear\nDQNAgent.network = @Linear\nLinear.units = 4"
    )
    with gin_state.replacing(lambda module: module == "own_linear"):
        result = run_here("train", "--dry_run", "--gin_files", tmp_path / "a.gin")
    assert json.loads(result.stdout)["parameters"] == (4 + 1) * 4 + (4 + 1) * 2


@pytest.mark.parametrize("how", ["compile", "eager", "tf.function"])
def test_a_falling_rate_holds_for_an_update_of_ones_own(how):
    class Plain(dopa_ext.DQNAgent):
        def build_training(self, example):
            super().build_training(example)
            self.extra = self.new_network("extra", lambda: keras.layers.Dense(1))
            self.extra_learner = self.new_learner("extra", self.extra)

        def descend(self, inputs):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(self.extra(inputs))
            self.extra_learner.minimize(tape, loss)

    rule = ["Agent.optimizer = @SGD", "SGD.learning_rate = 1", "SGD.decay_steps = 8"]
    agent = build(*without(quick("own", Plain), "Adam"), *rule).agent
    own = tf.function(autograph=False)
    wrap = {"compile": agent.compile, "eager": lambda f: f, "tf.function": own}[how]
    descend, inputs = wrap(agent.descend), {"vector": np.zeros((1, 2), np.float32)}
    if how == "tf.function":
        with pytest.raises(RunError, match=r"self\.compile"):
            descend(inputs)
        return
    for agent.steps in (2, 6):
        descend(inputs)
    assert agent.extra.weights[1].numpy().tolist() == [-(0.75 + 0.25)]
