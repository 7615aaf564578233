"""The measures of plasticity and its remedies, against values derived by hand."""

import itertools
import math

import gin
import numpy as np
import pytest
from gymnasium import spaces

import dopa_ext
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.dispatch import eagerly
from dopa_ext.optim.keras_learner import KerasLearner
from dopa_ext.optim.measures import overlap, srank
from dopa_ext.optim.recycling import NeuronRecycler
from tests import support
from tests.support import SHIPPED, build, kill, metrics, play, quick, refusal, train, without
from tests.tasks import Spaces

pytestmark = pytest.mark.usefixtures("without_xla")
MONITOR = ["Agent.recycler = @DormancyMonitor", "DormancyMonitor.period = 1"]
MEASURES = {"dormant_fraction", "dormant_overlap", "feature_rank", "gradient_norm", "weight_norm"}


def with_optimizer(name, optimizer, *more):
    bindings = without(quick(name), "learning_rate")
    return [*bindings, f"Agent.optimizer = @{optimizer}", *more]


def one_state(name, *bindings):
    """The observation is 1, the hidden units give [2, 0, 0], the value is 2, and its target 1."""
    task = ["Runner.create_environment_fn = @Constant", "Constant.length = 1"]
    task += ["Constant.truncates = False", "MLP.hidden_sizes = [3]"]
    runner = build(*with_optimizer(name, "SGD", "SGD.learning_rate = 0"), *task, *bindings)
    for key, variable in runner.agent.weights.variables.items():
        known = {"dense_0/kernel": [[2.0, 0, -1]], "output/kernel": [[1.0], [3], [0]]}
        variable.assign(known.get(key.replace("value/", "output/"), tf.zeros_like(variable)))
    return runner


# The measures.


@pytest.mark.parametrize(
    ("values", "rank"), [([0, 0], 0), ([5, 0], 1), ([99.5, 0.5], 1), ([98, 1.5, 0.5], 2)]
)
def test_srank_counts_the_singular_values_that_hold_99_percent(values, rank):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(7, len(values))))[0]
    assert srank(rotation * values) == rank


def test_the_overlap_is_a_share_of_the_smaller_set():
    few, many, none = (np.isin(range(9), units) for units in ([0, 1, 2, 3], range(1, 9), []))
    assert [overlap(few, many), overlap(many, few), overlap(none, many)] == [0.75, 0.75, 0]


# The squared error's gradient is 2 at the output, 4 at its kernel, and 2 at the first unit's kernel
# and bias. A2C halves it, and clips it only afterwards.
@pytest.mark.parametrize(("name", "gradient"), [("dqn", math.sqrt(28)), ("a2c", math.sqrt(7))])
def test_the_measures_of_a_network_by_hand(name, gradient):
    runner = one_state(name, *MONITOR)
    play(runner, 4)
    found = runner.agent.averages.drain()
    expected = {"dormant_fraction": 2 / 3, "feature_rank": 1, "weight_norm": math.sqrt(15)}
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert found["gradient_norm"] == pytest.approx(gradient)
    assert "dormant_overlap" not in found
    runner.agent.weights.variables["dense_0/kernel"].assign([[0.0, 1, 0]])
    play(runner, 4)
    assert runner.agent.averages.drain()["dormant_overlap"] == 0.5


@pytest.mark.usefixtures("without_tracing")
def test_the_rank_is_that_of_the_last_hidden_layer_on_each_path():
    own = ["PPOAgent.value_network = @value/MLP", "value/MLP.hidden_sizes = [16, 1]"]
    runner = build(*quick("ppo"), *own, *MONITOR, "MLP.activation = 'tanh'")
    play(runner, 8)
    ranks = {k: v for k, v in runner.agent.averages.drain().items() if "rank" in k}
    assert ranks["feature_rank"] == ranks["feature_rank/dense_1"] > 1  # There are two cues.
    assert (ranks["feature_rank/value_dense_1"], len(ranks)) == (1, 3)


class Restless(dopa_ext.DQNAgent):
    """Its loss counts its calls, trains another network, draws and reports."""

    def build_training(self, example):
        super().build_training(example)
        self.calls = tf.Variable(0.0)
        self.other = self.new_network("other", lambda: keras.layers.Dense(1))
        self.other_learner = self.new_learner("other", self.other)

    def loss(self, batch):
        with tf.GradientTape() as tape:
            output = tf.reduce_mean(self.other(batch.observation))
        self.other_learner.minimize(tape, output)
        self.report({"calls": self.calls.assign_add(1)})
        return super().loss(batch) * (self.calls + output + dopa_ext.random.uniform([]))


def assert_measuring_changes_nothing(bindings, folder):
    bindings = [*bindings, "Runner.training_steps = 16"]
    train(folder / "plain", *bindings)
    train(folder / "measured", *bindings, *MONITOR)
    np.testing.assert_equal(*(support.weights(folder / run) for run in ("plain", "measured")))
    (plain,), (measured,) = metrics(folder / "plain"), metrics(folder / "measured")
    assert plain.items() <= measured.items()
    assert all(measured[name] is not None for name in MEASURES)
    assert not MEASURES & plain.keys()


def test_measuring_keeps_no_effect_of_a_users_loss(tmp_path):
    assert_measuring_changes_nothing(quick("own", Restless), tmp_path)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] * (n != "acktr")) for n in SHIPPED if n != "redo"],
)
def test_measuring_changes_no_result(name, tmp_path):
    assert_measuring_changes_nothing(quick(name), tmp_path)


def test_an_agent_with_a_step_of_its_own_refuses_a_recycler():
    class Bare(dopa_ext.Agent):
        def create_network(self, builder):
            return dopa_ext.DQNAgent.create_network(self, builder)

        dueling = False

    bindings = without(quick("own", Bare), "Adam")
    assert "recycler has no effect" in refusal(*bindings, "Bare.recycler = @NeuronRecycler")


# Recycling.


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ppo", ["PPOAgent.recurrent = True", "RecurrentCore.size = 4", "Matching.continuous = 1"]),
        ("pqn", []),
        ("acktr", ["MLP.layer_norm = True"]),
    ],
)
def test_an_on_policy_agent_recycles_a_dead_unit(name, options):
    recycled = ["Agent.recycler = @NeuronRecycler", "NeuronRecycler.reset_period = 1"]
    runner = build(*quick(name), *options, *recycled)
    links = runner.agent.plasticity.wiring.links
    biases = [kill(link.layer, 1) for link in links]
    with eagerly(True):
        play(runner, 4)
    assert [link.name for link in links] == ["dense_0", "dense_1"]
    for link, bias in zip(links, biases, strict=True):
        outgoing = np.hstack([reader.kernel.numpy() for reader, _ in link.readers])
        assert (bias.numpy()[1], outgoing[1].any(), outgoing.any()) == (0, False, True)


@pytest.mark.parametrize("xla", [False, True])  # XLA makes a rollout's updates in one call.
def test_periods_count_updates_within_a_rollout(xla):
    sizes = ["PPOAgent.num_epochs = 4", "Adam.learning_rate = 0", f"Runner.xla = {xla}"]
    shrunk = ["shrink = 0.5", "perturb = 0", "reset_period = 6"]
    shrunk = ["Agent.recycler = @ShrinkAndPerturb", *(f"ShrinkAndPerturb.{b}" for b in shrunk)]
    runner = build(*quick("ppo"), *sizes, *shrunk, "MLP.hidden_sizes = [2]")
    kernel = runner.agent.model.value.kernel
    first, shares = kernel.numpy()[0, 0], []
    for _ in range(3):
        play(runner, 4)
        shares.append(kernel.numpy()[0, 0] / first)
    assert (runner.agent.updates, shares) == (12, [1, 0.5, 0.25])


def test_a_layer_reset_leaves_a_gaussians_deviation_alone():
    agent = build(*quick("a2c"), "Matching.continuous = 1", "Agent.recycler = @LayerReset").agent
    assert agent._recycler.recycle(agent.plasticity.wiring, {}, agent.learners, 0) == 16 + 1 + 1
    assert agent.model.log_std.bias.numpy() == pytest.approx([math.log(0.35)])


@gin.configurable
def normed():
    layers = keras.layers
    return keras.Sequential([layers.Dense(4), layers.LayerNormalization(), layers.ReLU()])


def test_kerass_layer_norm_is_reset_with_its_unit():
    own = ["Agent.network = @normed", "Agent.recycler = @NeuronRecycler"]
    runner = build(*without(quick("dqn"), "MLP"), *own)
    play(runner, 3)
    agent = runner.agent
    norm = agent.model.torso.encoder.layers[1]
    norm.gamma.assign([2.0, 2, 2, 2])
    norm.beta.assign([9.0, -9, 9, 9])
    with eagerly(True):
        scores = agent.plasticity.measure()[1]
    assert NeuronRecycler().recycle(agent.plasticity.wiring, scores, agent.learners, 0) == 1
    assert (norm.gamma.numpy().tolist(), norm.beta.numpy().tolist()) == ([2, 1, 2, 2], [9, 0, 9, 9])
    assert agent.model.head.advantage.kernel.numpy().any(axis=1).tolist() == [1, 0, 1, 1]


def test_a_score_of_ones_own_picks_the_units(monkeypatch):
    monkeypatch.syspath_prepend(support.ROOT / "examples")
    own = ["import contribution_redo", "Agent.recycler = @ContributionRecycler"]
    runner = one_state("dqn", *own)
    runner.agent.weights.variables["dense_0/kernel"].assign([[2.0, 1, 4]])
    play(runner, 3)
    # The units give 2, 1 and 4, and are read with 1, 3 and 0.
    assert runner.agent.plasticity.measure()[1]["dense_0"] == pytest.approx([1.2, 1.8, 0])


# The other remedies.


def test_shrink_and_perturb_adds_a_fresh_draw_of_each_initializer():
    own = ["Agent.recycler = @ShrinkAndPerturb", "MLP.hidden_sizes = [100, 50]"]
    agent = build(*quick("dqn"), *own, "MLP.layer_norm = True").agent
    draws = [agent.weights.get_state()]
    for seed in (1, 2):
        for variable in agent.weights.variables.values():
            variable.assign(5 * tf.ones_like(variable))
        agent._recycler.recycle(agent.plasticity.wiring, {}, agent.learners, seed)
        draws.append({k: (v - 0.8 * 5) / 0.2 for k, v in agent.weights.get_state().items()})
    assert draws[1]["dense_1/bias"] == pytest.approx(np.zeros(50))
    assert draws[1]["dense_1_norm/scale"] == pytest.approx(np.ones(50), 1e-5)
    kernels = np.array([draw["dense_1/kernel"].ravel() for draw in draws])
    # Glorot's bound is sqrt(6 / 150) = 0.2.
    assert np.abs(kernels).max(axis=1) == pytest.approx([0.2] * 3, abs=1e-3)
    assert np.corrcoef(kernels) == pytest.approx(np.eye(3), abs=0.05)


def output_bias_after_two_updates(*bindings):
    """The first unit is switched off, so the value is the bias, which starts at 3."""
    runner = one_state("dqn", "SGD.learning_rate = 0.1", *bindings)
    variables = runner.agent.weights.variables
    variables["dense_0/kernel"].assign([[-1.0, -1, -1]])
    variables["output/bias"].assign([3.0])
    play(runner, 8)
    return variables["output/bias"].numpy().item()


@pytest.mark.usefixtures("without_tracing")
def test_l2_init_pulls_towards_the_weights_of_the_first_update():
    # The first step gives 3 - 0.1 * 2 * 2 = 2.6.
    expected = 2.6 - 0.1 * (2 * 1.6 + 2 * 0.5 * (2.6 - 3))
    assert output_bias_after_two_updates("Agent.l2_init = 0.5") == pytest.approx(expected)


@pytest.mark.usefixtures("without_tracing")
def test_weight_decay_multiplies_by_one_less_the_rate_times_itself():
    first = 0.95 * 3 - 0.1 * 2 * 2
    expected = 0.95 * first - 0.1 * 2 * (first - 1)
    assert output_bias_after_two_updates("SGD.weight_decay = 0.5") == pytest.approx(expected)


@pytest.mark.parametrize("optimizer", ["Adam", "RMSProp", "keras.optimizers.AdamW"])
def test_weight_decay_is_decoupled_and_spares_the_temperature(optimizer):
    own = [f"{optimizer}.learning_rate = 0.1", f"{optimizer}.weight_decay = 2"]
    agent = build(*with_optimizer("sac", optimizer, *own), "SACAgent.temperature = 5").agent
    before = agent.weights.get_state()["output/kernel"]
    for learner in (agent.actor_learner, *agent.beside_the_actor):
        learner.apply([tf.zeros_like(variable) for variable in learner.variables.values()])
    assert agent.weights.get_state()["output/kernel"] == pytest.approx(0.8 * before)
    assert float(agent.alpha) == pytest.approx(5)


def test_layer_norm_comes_before_the_activation():
    torso = one_state("dqn", "MLP.layer_norm = True").agent.model.torso
    torso.hidden[0].activation.scale.assign([1.0, 1, 1])
    # [2, 0, -1] has the mean 1 / 3 and the variance 14 / 9.
    features = torso({"vector": tf.ones([1, 1])}).numpy()[0]
    assert features == pytest.approx([5 / math.sqrt(14), 0, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "torso", "count"),
    [
        ("dqn", "NatureCNN", 4),
        ("iqn", "SmallCNN", 2),
        ("spr", "SmallCNN", 2),
        ("a2c", "ImpalaCNN", 6),
    ],
)
def test_every_hidden_activation_of_a_torso_has_its_norm(name, torso, count):
    own = [f"Agent.network = @{torso}", f"{torso}.layer_norm = True", f"{torso}.hidden_sizes = [4]"]
    own += ["ImpalaCNN.stack_sizes = [2]"] * (torso == "ImpalaCNN")
    bindings = without(quick(name), "MLP", "Matching")
    image = spaces.Box(0, 255, (8, 8, 1), np.uint8)
    agent = build(*bindings, *own, create_environment_fn=lambda: Spaces(image)).agent
    assert sum(key.endswith("_norm/scale") for key in agent.weights.variables) == count


QUICK = [("dqn", "NeuronRecycler"), ("ppo", "ShrinkAndPerturb")]
CASES = itertools.product(SHIPPED.keys() - {"redo"}, ["NeuronRecycler", "ShrinkAndPerturb"])


@pytest.mark.parametrize(
    ("name", "recycler"),
    [pytest.param(*case, marks=[pytest.mark.slow] * (case not in QUICK)) for case in sorted(CASES)],
)
def test_all_remedies_and_measures_resume_bit_for_bit(name, recycler, tmp_path):
    bindings = quick(name)
    if name != "acktr":
        rule = "Adam" if recycler == "ShrinkAndPerturb" else "keras.optimizers.Lion"
        bindings = with_optimizer(name, rule, f"{rule}.weight_decay = 0.1")
        bindings += [f"{rule}.learning_rate = @Linear", "Linear.start = 0.01"]
    bindings += [f"Agent.recycler = @{recycler}", f"{recycler}.reset_period = 3"]
    bindings += ["Agent.l2_init = 0.1", "MLP.layer_norm = True", "MLP.hidden_sizes = [8]"]
    bindings += ["Runner.num_iterations = 5", "Runner.training_steps = 5"]
    if (name, recycler) == ("spr", "NeuronRecycler"):  # Its projection is read before its norm.
        assert "can recycle no layer" in support.refusal(*bindings)
        bindings.append("MLP.layer_norm = False")
    train(tmp_path / "whole", *bindings)
    # The fourth iteration's measurement needs the data and the dormant units from before the stop.
    support.train_until_stopped(tmp_path / "stopped", *bindings, calls=17)
    train(tmp_path / "stopped", files=[tmp_path / "stopped/operative_config.gin"])
    support.assert_same_run(tmp_path / "whole", tmp_path / "stopped")
    assert all(metrics(tmp_path / "whole")[3][name] is not None for name in MEASURES)
    np.testing.assert_equal(
        dopa_ext.load_policy(tmp_path / "stopped").weights, support.weights(tmp_path / "whole")
    )


# Keras's optimizers.


def test_lion_steps_by_its_scheduled_rate():
    rate = [
        "keras.optimizers.Lion.learning_rate = @Linear",
        "Linear.start = 1",
        "Linear.steps = 16",
    ]
    task = ["Runner.create_environment_fn = @Constant", "Constant.reward = 99", "Runner.xla = True"]
    runner = build(
        *with_optimizer("dqn", "keras.optimizers.Lion", *rate), *task, "MLP.hidden_sizes = []"
    )
    play(runner, 8)
    assert runner.agent.model.head.advantage.bias.numpy() == pytest.approx([0.75 + 0.5])


def a_learner(optimizer, **settings):
    layer = keras.Layer()
    weights = [layer.add_weight((2, 2), "ones", **settings) for _ in range(2)]
    return KerasLearner([layer], optimizer), weights


def test_a_keras_schedule_counts_updates_and_a_constraint_acts_once():
    schedule = keras.optimizers.schedules.ExponentialDecay(1.0, 1, 0.5)
    learner, weights = a_learner(keras.optimizers.SGD(schedule), constraint=lambda w: w + 10)
    for _ in range(3):
        learner.apply([tf.ones([2, 2])] * 2)
    assert weights[0].numpy()[0, 0] == 1 - 1.75 + 30


@pytest.mark.parametrize("name", ["Adam", "Adagrad", "Adadelta", "Lion", "Nadam", "Ftrl", "Muon"])
def test_a_recycled_weights_keras_slots_start_anew(name):
    optimizer = getattr(keras.optimizers, name)()
    learner, weights = a_learner(optimizer)
    slots = [variable for variable in optimizer.variables if variable.shape == (2, 2)]
    first = [slot.numpy() for slot in slots]
    for slot in slots:
        slot.assign(tf.fill([2, 2], 7.0))
    learner.forget(weights[0].value, np.array([True, False]))
    own = [slot.numpy()[0, 0] != 7 for slot in slots]
    assert 2 * sum(own) == len(slots) > 0
    for slot, values, forgotten in zip(slots, first, own, strict=True):
        assert slot.numpy()[1].tolist() == [values[1, 0] if forgotten else 7, 7]


def test_a_wrong_argument_of_a_keras_optimizer_is_refused():
    lion = with_optimizer("dqn", "keras.optimizers.Lion", "keras.optimizers.Lion.beta1 = 0.9")
    assert "beta1" in refusal(*lion)
