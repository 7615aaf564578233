"""Counters, reports, draws and printing in a user's loss, for every agent."""

import random

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dopa_ext
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core.hyperparameters import values_of
from tests import support
from tests.support import SHIPPED, build, each_agent, metrics, play, quick, train, without

without_xla = pytest.mark.usefixtures("without_xla")


def with_loss(name, change, **attributes):
    """Bindings for the agent with `change(self, losses)` as its loss."""
    cls = SHIPPED[name]

    def loss(self, batch):
        return change(self, cls.loss(self, batch))

    return quick(name, type("Changed", (cls,), {"loss": loss, **attributes}))


@each_agent()
@without_xla
def test_counts_reports_and_draws_are_current_and_survive_a_resume(name, tmp_path, caplog):
    def change(self, losses):
        self.report({"count": self.updates, "draw": dopa_ext.random.normal([])})
        noise = dopa_ext.random.uniform(losses.shape)
        return losses * noise - tf.stop_gradient(losses * noise) + tf.cast(self.steps, tf.float32)

    length = ["Runner.num_iterations = 2", "Runner.training_steps = 16"]
    unweighted = ["Priorities.importance_exponent = 0"] * (name in ("rainbow", "spr"))
    bindings = [*with_loss(name, change), *length, *unweighted]
    assert type(train(tmp_path / "whole", *bindings).agent.steps) is int
    support.train_until_stopped(tmp_path / "stopped", *bindings, calls=22)
    train(tmp_path / "stopped", *bindings)
    support.assert_same_run(tmp_path / "whole", tmp_path / "stopped")
    first, second = metrics(tmp_path / "whole")
    # Updates 1 to 4 fall on steps 4, 8, 12 and 16, and updates 5 to 8 on steps 20 to 32.
    assert [first["loss"], second["loss"], first["count"], second["count"]] == [10, 26, 2.5, 6.5]
    assert first["draw"] != second["draw"]
    assert EventAccumulator(str(tmp_path / "whole")).Reload().Scalars("Agent/count")[0].value == 2.5
    assert "dopa_ext.random" not in caplog.text


def test_counts_and_reports_work_under_xla():
    def change(self, losses):
        self.report({"at": self.steps})
        self.report({"at": self.steps + 2})
        return losses

    runner = build(*with_loss("dqn", change))
    play(runner, 8)
    assert runner.agent.averages.drain()["at"] == np.mean([4, 6, 8, 10])


@each_agent()
def test_print_shows(name, capfd):
    def change(self, losses):
        tf.print("printed at", self.steps)
        return losses

    play(build(*with_loss(name, change)), 4)
    assert "printed at 4" in capfd.readouterr().err


@each_agent()
@without_xla
def test_tf_random_is_refused(name):
    runner = build(*with_loss(name, lambda self, x: x * tf.random.uniform(x.shape)))
    with pytest.raises(dopa_ext.RunError, match=r"Draw with dopa_ext\.random"):
        play(runner, 4)


@each_agent()
@pytest.mark.parametrize("how", ["binding", "tensorflow"])
def test_eagerly_a_loss_sees_values_at_every_update(name, how, tmp_path):
    seen = []

    def change(self, losses):
        seen.append((int(self.steps), np.isfinite(losses.numpy()).all()))
        return losses

    bindings = [*with_loss(name, change), "Runner.training_steps = 8"]
    tf.config.run_functions_eagerly(how == "tensorflow")
    try:
        train(tmp_path, *bindings, f"Runner.eager = {how == 'binding'}")
        assert tf.config.functions_run_eagerly() == (how == "tensorflow")
    finally:
        tf.config.run_functions_eagerly(False)
    assert seen == [(4, True), (8, True)]


@without_xla
def test_eager_updates_equal_compiled_ones_and_may_begin_on_resume(tmp_path):
    bindings = [
        *quick("iqn"),
        "ReplayAgent.recycler = @NeuronRecycler",
        "Runner.training_steps = 8",
    ]
    bindings += ["NeuronRecycler.reset_period = 1", "Runner.num_iterations = 2"]
    train(tmp_path / "compiled", *bindings)
    train(tmp_path / "eager", *bindings, "Runner.num_iterations = 1")
    train(tmp_path / "eager", *bindings, "Runner.eager = True")
    eager, compiled = (support.weights(tmp_path / name) for name in ("eager", "compiled"))
    for name, values in compiled.items():
        assert eager[name] == pytest.approx(values, abs=1e-5)


def annealing(self, transition):
    self.halved *= 0.5
    if self.steps > 5:  # Until here, it is the class's.
        self.plain = 2.0
    dopa_ext.DQNAgent.observe(self, transition)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda self, x: x * np.random.random(), r"from np\.random.*Draw with dopa_ext\.random"),
        (lambda self, x: x * random.random(), "draws from np.random or random"),
        (lambda self, x: x * keras.random.normal(x.shape), "tf.random or keras.random"),
        (
            lambda self, x: tf.cond(self.steps > 0, lambda: tf.random.normal([]), lambda: 0.0) * x,
            "tf.random",
        ),
        (lambda self, x: self.late(x[:, None])[:, 0], "no checkpoint would have it"),
        (lambda self, x: tf.stop_gradient(x), "has no gradient"),
        (lambda self, x: x * self.halved, "halved is fixed.*schedule.*tf.Variable"),
        (lambda self, x: x * self.plain, "plain is fixed"),
        (lambda self, x: x * self.rng.normal(), "draws from self.rng"),
        (lambda self, x: x * tf.map_fn(lambda _: dopa_ext.random.normal([]), x), "same numbers"),
    ],
)
@without_xla
def test_what_tracing_would_get_wrong_in_silence_is_refused(change, words):
    own = {"halved": 1.0, "plain": 1.0, "observe": annealing, "late": keras.layers.Dense(1)}
    runner = build(*with_loss("dqn", change, **own))
    with pytest.raises(dopa_ext.RunError, match=words):
        play(runner, 12)


@pytest.mark.parametrize("xla", [False, True])
def test_swapped_taus_and_targets_stop_a_compiled_update(xla):
    def change(self, losses):
        targets, taus = 2 + losses[:, None], tf.fill([8, 1], 0.5)
        return dopa_ext.losses.quantile_loss(losses[:, None], targets, taus, 1.0)

    runner = build(*with_loss("dqn", change), f"Runner.xla = {xla}")
    with pytest.raises(dopa_ext.RunError, match="quantile_loss takes taus from 0 to 1"):
        play(runner, 4)


def test_an_unbuilt_keras_optimizer_is_refused():
    class Unbuilt(dopa_ext.DQNAgent):
        def build_training(self, example):
            super().build_training(example)
            self.own = keras.optimizers.SGD()

    assert "Keras optimizer that is not built" in support.refusal(*quick("own", Unbuilt))


def test_noisy_is_refused_where_the_network_has_no_noise():
    class Quiet(keras.Layer):
        def build(self, input_shape):
            self.values = self.add_weight((1, 2, 1))

        def call(self, observation):
            return self.values + observation["vector"][:, :, None]

    own = type("Own", (dopa_ext.DQNAgent,), {"create_network": lambda self, builder: Quiet()})
    bindings = without(quick("own", own), "MLP")
    assert "no argument `noisy`" in support.refusal(*bindings, "Own.noisy = True")


@without_xla
def test_a_number_that_no_compiled_function_reads_may_change():
    runner = build(*with_loss("dqn", lambda self, x: x, halved=1.0, observe=annealing))
    play(runner, 12)
    assert (runner.agent.halved, runner.agent.plain, runner.agent.updates) == (0.5**12, 2, 3)
    assert "__getattribute__" not in vars(type(runner.agent))


@each_agent()
def test_no_hyperparameter_can_be_assigned_after_the_build(name):
    agent = build(*quick(name)).agent
    for owner in (agent, *(learner.optimizer for learner in agent.learners)):
        for key, value in values_of(owner).items():
            with pytest.raises(dopa_ext.RunError, match=r"schedule.*tf\.Variable"):
                setattr(owner, key, value)
    assert agent.gamma == 0.5


def test_build_training_may_still_set_a_hyperparameter():
    class Late(dopa_ext.DQNAgent):
        def build_training(self, example):
            self.update_horizon = 3
            super().build_training(example)

    runner = build(*quick("own", Late))
    assert runner.agent.replay.horizon == runner.config.values["Late.update_horizon"] == 3


@without_xla
def test_an_update_that_drops_the_losses_is_refused_where_priorities_need_them():
    def update(self, batch):
        dopa_ext.ReplayAgent.update(self, batch)

    play(build(*with_loss("dqn", lambda self, x: x, update=update)), 4)
    with pytest.raises(dopa_ext.RunError, match=r"Return what super\(\)\.update"):
        play(build(*with_loss("rainbow", lambda self, x: x, update=update)), 4)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda self, x: x if self.steps > 5 else 0 * x, "Runner.eager"),
        (lambda self, x: x * self.steps, "tf.cast"),
        (lambda self, x: x.numpy(), "Runner.eager"),
        (lambda self, x: x[:, None] - x, "one number for each sample"),
        (lambda self, x: None, "one number for each sample"),
        (lambda self, x: self.report({"all": x}), "Report its tf.reduce_mean"),
    ],
)
@without_xla
def test_what_cannot_be_traced_says_the_way_out(change, words):
    with pytest.raises(Exception, match=words):
        play(build(*with_loss("dqn", change)), 4)


@without_xla
def test_a_loss_may_be_the_batchs_mean_unless_priorities_need_each_samples():
    runners = [
        build(*with_loss("dqn", lambda self, x, f=f: f(x))) for f in (tf.abs, tf.reduce_mean)
    ]
    for runner in runners:
        play(runner, 8)
    each, mean = (runner.agent.weights.get_state()["output/kernel"] for runner in runners)
    assert mean == pytest.approx(each, abs=1e-6)
    with pytest.raises(ValueError, match="one number for each sample"):
        play(build(*with_loss("rainbow", lambda self, x: tf.reduce_mean(x))), 4)


@without_xla
def test_attributes_resume_and_an_evaluation_changes_no_draw_or_report(tmp_path):
    class Stateful(dopa_ext.DQNAgent):
        def build_training(self, example):
            super().build_training(example)
            self.total, self.own_rng = tf.Variable(0.0), np.random.default_rng(0)
            self.heads = [keras.layers.Dense(1)]
            self.heads[0].build((None, 1))
            self.keras_optimizer = keras.optimizers.Adam(0.1)
            self.keras_optimizer.build(self.heads[0].weights)
            self.add = self.compile(self.add_noise)

        def add_noise(self, number):
            self.keras_optimizer.apply([tf.ones_like(w) * number for w in self.heads[0].weights])
            self.total.assign_add(number * dopa_ext.random.normal([]))
            self.report({"total": self.total + self.heads[0].kernel[0, 0]})

        def action_values(self, observation):
            self.report({"noise": (noise := dopa_ext.random.uniform([]))})
            return super().action_values(observation) + 0 * noise

        def observe(self, transition):
            self.add(self.own_rng.random((), np.float32))
            super().observe(transition)

    bindings = [*quick("own", Stateful), "Runner.num_iterations = 2", "Runner.training_steps = 8"]
    train(tmp_path / "plain", *bindings)
    support.train_until_stopped(
        tmp_path / "run", *bindings, "Runner.evaluation_steps = 3", calls=14
    )
    train(tmp_path / "run", *bindings, "Runner.evaluation_steps = 3")
    rows = [{**row, "eval_return": None, "eval_episodes": 0} for row in metrics(tmp_path / "run")]
    assert rows == metrics(tmp_path / "plain")


def test_a_loaded_policy_knows_the_counts(tmp_path, without_xla):
    class Counting(dopa_ext.DQNAgent):
        def action_values(self, observation):
            counts = tf.cast([self.steps, self.updates], tf.float32)
            return 0 * super().action_values(observation) + counts

    train(tmp_path, *quick("own", Counting), "Runner.training_steps = 8")
    assert dopa_ext.load_policy(tmp_path).q_values([1.0, 0]).tolist() == [8, 2]


@pytest.mark.parametrize(
    ("base", "name"),
    [
        ("DQNAgent", "huber_threshold"),
        ("RainbowAgent", "huber_threshold"),
        ("A2CAgent", "initial_std"),
    ],
)
def test_a_name_that_a_subclass_declares_anew_is_its_own_and_never_idle(base, name):
    subclass = type(
        "Own", (getattr(dopa_ext, base),), {name: 2.0, "__annotations__": {name: float}}
    )
    runner = build(*quick("own", subclass), f"Own.{name} = 3")
    assert getattr(runner.agent, name) == 3
    assert f"Own.{name} = 3" in runner.config.text()
