"""A user's Keras network does what Keras documents, under every agent."""

import gin
import numpy as np
import pytest
from gymnasium import spaces

import dopa_ext
from dopa_ext.compute.backend import keras, tf
from dopa_ext.policies.exporting import export
from tests import support
from tests.support import CONTROL, SHIPPED, build, each_agent, play, quick, refusal, train, without
from tests.tasks import Spaces

pytestmark = pytest.mark.usefixtures("without_xla")
L = keras.layers
MADE = []  # The networks of the newest agent, in the order in which it made them.


def on(name, make, *more, subclass=None):
    """Bindings for the agent with the network that `make` gives."""
    MADE.clear()
    with gin.config.interactive_mode():
        gin.configurable("users_network")(lambda: MADE.append(make()) or MADE[-1])
    bindings = without(quick(name, subclass), "MLP")
    return [*bindings, "Agent.network = @users_network", *more]


class Silenced(keras.Layer):
    """Its inner layer gets zeros, so only a regularizer moves that kernel."""

    def __init__(self, **settings):
        super().__init__()
        self.inner = L.Dense(1, kernel_initializer="ones", use_bias=False, **settings)

    def call(self, x):
        return keras.ops.concatenate([x, self.inner(0 * x[:, :1])], axis=1)


SGD = ["Agent.optimizer = @SGD", "SGD.learning_rate = 0.1", "Agent.max_grad_norm = None"]
# K-FAC's cold start without momentum is plain SGD.
COLD = ["learning_rate = 0.1", "cold_updates = 99", "momentum = 0", "cold_max_norm = 1e9"]


def with_sgd(name):
    rule = [f"KFAC.{binding}" for binding in COLD] if name == "acktr" else SGD
    return [*rule, *(["ActorCriticAgent.actor_update_period = 1"] * (name in CONTROL))]


@each_agent()
def test_a_regularizer_and_a_constraint_act_at_every_step(name):
    def make():
        decaying = Silenced(kernel_regularizer=keras.regularizers.L2(0.5))
        bounded = Silenced(kernel_constraint=lambda w: w - 0.01)
        return keras.Sequential([decaying, bounded])

    calm = ["BatchRenorm.epsilon = 100"] * (name == "crossq")  # Else such steps diverge.
    play(build(*on(name, make, *with_sgd(name), *calm)), 40)
    for network in MADE[: 1 + (name in CONTROL)]:  # The actor's, and a critic's.
        kernels = [layer.inner.kernel.numpy().item() for layer in network.layers]
        assert kernels == pytest.approx([0.9**10, 0.9], 1e-4)


def test_a_loss_that_adds_the_regularizers_itself_gets_them_once():
    class ByHand(dopa_ext.DQNAgent):
        def loss(self, batch):
            return super().loss(batch) + tf.add_n(self.model.losses)

    def make():
        return Silenced(kernel_regularizer=keras.regularizers.L2(0.5))

    play(build(*on("own", make, *SGD, subclass=ByHand)), 40)
    assert MADE[0].inner.kernel.numpy().item() == pytest.approx(0.9**10, 1e-4)


class Busy(keras.Layer):
    """Its inner layer gets ones, and only an activity regularizer reads the result."""

    def __init__(self):
        super().__init__()
        penalty = keras.regularizers.L2(0.5)
        self.inner = L.Dense(1, None, False, "ones", activity_regularizer=penalty)

    def call(self, x):
        self.inner(keras.ops.ones_like(x[:, :1]))
        return x


@pytest.mark.parametrize("name", ["dqn", "iqn", "fqf", "drqn", "td3", "a2c"])
def test_an_activity_regularizer_outlasts_the_updates_other_passes(name):
    double = ["ValueAgent.double_dqn = True"] * issubclass(SHIPPED[name], dopa_ext.ValueAgent)
    play(build(*on(name, Busy, *with_sgd(name), *double)), 40)
    assert MADE[0].inner.kernel.numpy().item() == pytest.approx(0.9**10, 1e-4)


class Witness(keras.Layer):
    """Batch norm of ones, whose average counts the passes in training; and dropout."""

    def __init__(self):
        super().__init__()
        self.norm, self.dropout = L.BatchNormalization(momentum=0.5), L.Dropout(0.5)
        self.dropped = self.add_weight((), "zeros", trainable=False)
        self.last = L.Dense(3, "tanh")

    def call(self, x, training=False):
        ones = keras.ops.ones_like(x)
        kept = self.dropout(ones)
        if training:
            self.dropped.assign_add(tf.reduce_mean(tf.cast(kept == 0, tf.float32)))
        return self.last(keras.ops.concatenate([x * kept, self.norm(ones)], axis=1))


@each_agent()
def test_dropout_and_batch_norm_are_on_in_updates_alone_and_resume(name, tmp_path):
    cls, more = SHIPPED[name], ["Runner.training_steps = 16", "Runner.evaluation_steps = 3"]
    if issubclass(cls, dopa_ext.ValueAgent):
        more += ["ValueAgent.double_dqn = True", "ValueAgent.target_update_period = 12"]
    elif issubclass(cls, dopa_ext.ActorCriticAgent):
        more += ["ActorCriticAgent.tau = 1"] * cls.has_target_critics
    agent = train(tmp_path / "whole", *on(name, Witness, *more)).agent
    passes = [-np.log2(1 - network.norm.moving_mean.numpy()[0]) for network in MADE]
    # Four updates, two for an actor; three before a value agent's target was copied.
    own = {"ddpg": [2, 4, 4, 2], "td3": [2, 4, 4, 4, 4, 2], "crossq": [1, 4, 4]}
    expected = {**own, "sac": [4] * 5, "tqc": [4] * 5}.get(name, [4, 3][: len(MADE)])
    assert passes == pytest.approx(expected, abs=1e-3)
    assert 0.2 < MADE[0].dropped.numpy() / passes[0] < 0.8
    inputs = {**agent.initial_state(1), "vector": np.ones((1, 2), "f")}
    first, second = (tf.nest.flatten(agent.model(inputs))[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)

    support.train_until_stopped(tmp_path / "stopped", *on(name, Witness, *more), calls=10)
    train(tmp_path / "stopped", *on(name, Witness, *more))
    support.assert_same_run(tmp_path / "whole", tmp_path / "stopped")


@pytest.mark.parametrize("name", ["ppo", "a2c", "acktr"])
@pytest.mark.usefixtures("without_tracing")
def test_the_policy_that_learns_is_the_one_that_acted(name):
    def policy_loss(self, batch, policy):
        acted = self.distribution(batch.extras["policy"])
        self.report({"apart": tf.reduce_max(acted.divergence(policy))})
        return SHIPPED[name].policy_loss(self, batch, policy)

    own = type("Own", (SHIPPED[name],), {"policy_loss": policy_loss})
    runner = build(*on(name, Witness, "Own.policy_gain = 5", subclass=own))
    play(runner, 8)
    assert runner.agent.averages.drain()["apart"] < 1e-6
    assert MADE[0].dropped.numpy() > 0  # The value's loss has it.


def test_dropout_that_only_the_policy_has_is_refused():
    assert "would do nothing" in refusal(*on("ppo", Witness, "PPOAgent.value_network = @MLP"))


def test_normalization_computes_from_its_stored_statistics(tmp_path):
    means = iter(range(0, 1000, 10))

    def make():
        layer = L.Normalization()
        layer.adapt(next(means) + np.float32([[-2, -2], [2, 2]]))
        return layer

    def expected(weights, observation):  # The first network's mean is 0, and its deviation 2.
        return observation / 2 @ weights["output/kernel"] + weights["output/bias"]

    bindings, observation = on("dqn", make, "Runner.training_steps = 8"), np.float32([1, 0])
    agent = train(tmp_path / "run", *bindings).agent
    agent.target_networks[0].copy()
    values = expected(agent.weights.get_state(), observation)
    assert agent.target({"vector": observation[None]}).numpy().ravel() == pytest.approx(values)
    assert dopa_ext.load_policy(tmp_path / "run").q_values(observation) == pytest.approx(values)

    export(tmp_path / "run", "latest", tmp_path / "saved", onnx=False)
    observations = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
    actions = expected(agent.weights.get_state(), observations).argmax(axis=1)
    assert set(actions) == {0, 1}
    np.testing.assert_array_equal(tf.saved_model.load(tmp_path / "saved")(observations), actions)

    resumed = train(tmp_path / "run", *bindings, "Runner.num_iterations = 2").agent
    found = resumed.compile(resumed.action_values)({"vector": observation[None]})[0]
    assert found == pytest.approx(expected(resumed.weights.get_state(), observation))


def test_an_export_has_the_averages_and_no_dropout(tmp_path):
    train(tmp_path / "run", *on("td3", Witness, "Runner.training_steps = 16"))
    export(tmp_path / "run", "latest", tmp_path / "saved", onnx=False)
    policy, observation = dopa_ext.load_policy(tmp_path / "run"), np.float32([[1, 0]])
    assert policy.weights["own_3/moving_mean"].tolist() == [0.75] * 2
    exported = tf.saved_model.load(str(tmp_path / "saved"))(observation).numpy()[0]
    assert exported == pytest.approx(policy.act(observation[0]), abs=1e-5)


@each_agent(dopa_ext.ReplayAgent)
def test_an_encoder_shared_with_the_target_is_refused_unless_it_is_frozen(name):
    encoder = L.Dense(3)
    if name != "crossq":  # It has no target.
        assert "share the weights" in refusal(*on(name, lambda: keras.Sequential([encoder])))
    encoder.trainable = False
    only_measuring = ["RecycledDQNAgent.reset_mode = None"] * (name == "redo")
    frozen = on(name, lambda: keras.Sequential([encoder]), *only_measuring)
    assert build(*frozen).dry_run()["parameters"] > 0


class Twins(keras.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = (L.Dense(2, "tanh", name="same") for _ in range(2))
        self.scales = [self.add_weight((), "ones", name="policy.kernel") for _ in range(2)]

    def call(self, x):
        return self.second(self.first(x) * self.scales[0] + 1) * self.scales[1]


@each_agent()
@pytest.mark.usefixtures("without_tracing")
def test_weights_of_one_name_are_all_trained_and_saved(name, tmp_path):
    runner = build(*on(name, Twins, "Runner.training_steps = 12"), base_dir=tmp_path)
    before = [weight.numpy() for weight in MADE[0].weights]
    runner.run_experiment()
    after, saved = [weight.numpy() for weight in MADE[0].weights], support.weights(tmp_path)
    assert not any(np.array_equal(old, new) for old, new in zip(before, after, strict=True))
    assert len(saved) == len(runner.agent.model.weights)
    assert all(any(np.array_equal(values, x) for x in saved.values()) for values in after)


@gin.configurable
class BoundLayer(keras.Layer):
    def __init__(self, width=3):
        super().__init__()
        self.dense = L.Dense(width)

    def call(self, x):
        return self.dense(x) + 0 * dopa_ext.random.normal([])


@each_agent()
def test_a_configurable_layer_class_is_a_network_and_may_draw(name):
    runner = build(*quick(name), "Agent.network = @BoundLayer", "BoundLayer.width = 5")
    assert (2, 5) in [values.shape for values in runner.agent.weights.get_state().values()]


def test_a_variable_that_keras_does_not_track_is_refused():
    scale = tf.Variable(1.0, name="my_scale")
    message = refusal(*on("ppo", lambda: L.Lambda(lambda x: x * scale)))
    assert "'my_scale:0', which is not among its weights" in message


def test_a_users_layer_stays_as_it_was_and_is_reached_through_the_model():
    class Own(dopa_ext.DQNAgent):
        def create_network(self, builder):
            MADE.append(Holder(L.Identity()))
            return MADE[-1]

        def action_values(self, observation):
            return tf.tile(self.model(observation), [1, 2])

        def loss(self, batch):
            return self.model(batch.observation)[:, 0]

    MADE.clear()
    runner = build(*without(quick("own", Own), "MLP"))
    play(runner, 4)
    layer, model = MADE[0], runner.agent.model
    model.level = 3
    assert (type(layer), layer.level, model.dense) == (Holder, 3, layer.dense)
    assert "next" not in vars(layer.dropout.seed_generator)


def test_a_noisy_agents_own_loss_gets_noise_and_evaluation_none():
    class Spy(dopa_ext.DQNAgent):
        def loss(self, batch):
            for name in ("model", "target"):
                first, second = (getattr(self, name)(batch.observation) for _ in range(2))
                self.report({name: tf.reduce_max(tf.abs(first - second))})
            return super().loss(batch)

    runner = build(*quick("own", Spy), "DQNAgent.noisy = True")
    play(runner, 4)
    reported = runner.agent.averages.drain()
    assert min(reported["model"], reported["target"]) > 0
    values = [
        runner.agent.compile(runner.agent.action_values)({"vector": np.ones((1, 2), "f")})
        for _ in "12"
    ]
    np.testing.assert_array_equal(*values)


def mixed():
    """Each kind of path, with the layers that can be recycled named 'free'."""
    image = keras.Input((6, 6, 2))
    x = L.ReLU()(
        L.BatchNormalization()(L.Conv2D(3, 3, padding="same", use_bias=False, name="free_0")(image))
    )
    stream = L.Conv2D(4, 1, name="stem")(L.MaxPool2D()(x))
    inner = L.Activation("swish")(L.Conv2D(5, 3, padding="same", name="free_1")(stream))
    stream = stream + L.Conv2D(4, 1, name="block")(L.Dropout(0.5)(inner))
    pooled = L.GlobalAveragePooling2D()(L.Conv2D(3, 2, activation="relu", name="free_2")(stream))
    flat = L.Flatten()(L.Conv2D(2, 2, activation="gelu", name="free_3")(stream))
    x = L.Dense(6, "relu", name="normed")(L.Concatenate()([pooled, flat]))
    return keras.Model(image, L.Dense(4, "relu")(L.LayerNormalization()(x)))


IMAGES = spaces.Box(0, 255, (6, 6, 2), np.uint8)


def on_images(name, *more):
    actions = spaces.Box(-1, 1, (2,)) if name in CONTROL else None
    bindings = without(on(name, mixed, *more), "Matching")
    return build(*bindings, create_environment_fn=lambda: Spaces(IMAGES, actions, pays=[1]))


@each_agent(dopa_ext.ReplayAgent)
@pytest.mark.usefixtures("without_tracing")
def test_redo_measures_every_layer_and_recycles_those_with_known_readers(name, caplog):
    exact = ["NeuronRecycler.dead_neurons_threshold = 1e-6", "NeuronRecycler.reset_period = 1"]
    runner = on_images(name, "ReplayAgent.recycler = @NeuronRecycler", *exact)
    assert "stem (it is on a residual path); block (it is on a residual path)" in caplog.text
    assert "normed" not in caplog.text
    assert "free" not in caplog.text
    agent, layers = runner.agent, {layer.name: layer for layer in MADE[0].layers}
    play(runner, 3)
    norm = next(layer for layer in layers.values() if isinstance(layer, L.BatchNormalization))
    biases = [norm.beta, *(layers[key].bias for key in ("free_1", "free_2", "free_3", "stem"))]
    for bias, value in zip(biases, [-1e3] * 4 + [-1], strict=True):
        bias.assign(tf.where(tf.range(bias.shape[0]) == 1, value, bias.value))
    measured = agent.diagnose()
    assert all(measured[f"dormant_fraction/free_{i}"] > 0 for i in range(4))
    assert {"dormant_fraction/stem", "dormant_fraction/layer_7"} < measured.keys()

    sample, probe = agent.probe_sample(np.random.default_rng(0), 64), agent.compile(agent.probe)
    before = tf.nest.flatten(probe(*sample))
    scores = {
        link.name: np.ones(link.layer.kernel.shape[-1]) for link in agent.plasticity.wiring.links
    }
    for key in ("free_0", "free_1", "free_2", "free_3", "stem"):
        scores[key][1] = 0
    agent.plasticity.measure = lambda: ({}, scores)
    agent.plasticity.after_update()
    assert [bias.numpy()[1] for bias in biases] == [0, 0, 0, 0, -1]
    for old, new in zip(before, tf.nest.flatten(probe(*sample)), strict=True):
        assert new == pytest.approx(old, abs=1e-5)


@pytest.mark.parametrize(
    ("between", "words"),
    [
        (lambda x: x[:, ::-1], "StridedSlice may mix"),
        (lambda x: keras.ops.softmax(x), "Softmax may mix"),
        (lambda x: x - keras.ops.mean(x, axis=1, keepdims=True), "Mean may mix"),
        (lambda x: keras.ops.reshape(x, (-1, 2, 2)), "Reshape may mix"),
    ],
)
def test_a_layer_whose_units_may_mix_is_left_out(between, words, caplog):
    def make():
        return keras.Sequential([L.Dense(4, "relu", name="first"), L.Lambda(between), L.Dense(2)])

    build(*on("dqn", make, "ReplayAgent.recycler = @NeuronRecycler"))
    assert f"not recycled: first (the operation {words}" in caplog.text


@pytest.mark.parametrize(
    ("after", "bias", "dormant"),
    [
        (lambda: [L.PReLU()], 9, 0),
        (lambda: [L.PReLU()], -9, 1),
        (lambda: [L.Lambda(tf.nn.crelu)], 9, 0),
        (lambda: [L.MaxPool2D(), L.ReLU()], -9, 1),
        (lambda: [L.ReLU(), L.BatchNormalization(beta_initializer="ones")], -9, 1),
    ],
)
@pytest.mark.usefixtures("without_tracing")
def test_a_unit_is_scored_after_its_whole_activation(after, bias, dormant):
    def make():
        conv = L.Conv2D(3, 1, bias_initializer=keras.initializers.Constant(bias))
        return keras.Sequential([conv, *after()])

    bindings = on("dqn", make, "ReplayAgent.recycler = @DormancyMonitor")
    bindings = without(bindings, "Matching")
    runner = build(*bindings, create_environment_fn=lambda: Spaces(IMAGES))
    play(runner, 3)
    assert runner.agent.diagnose()["dormant_fraction"] == dormant


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: tf.function(f, autograph=False)])
@pytest.mark.parametrize("by_hand", [False, True])
def test_an_agent_may_learn_outside_compile(wrap, by_hand, tmp_path):
    class Plain(dopa_ext.Agent):
        def create_network(self, builder):
            self.decaying = Silenced(kernel_regularizer=keras.regularizers.L2(0.5))
            return Holder(self.decaying)

        def build_training(self, example):
            self.learner = self.new_learner("learner", self.model)
            self.count, self.best = tf.Variable(0), tf.Variable(-np.inf)
            self.fit, self.values = wrap(self.learn), self.compile(self.model.head)

        def learn(self, observation):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(self.model(observation, training=True))
                loss += tf.add_n(self.model.losses) if by_hand else 0
            self.learner.minimize(tape, loss)

        def choose(self, inputs, rng, training):
            assert self.values(inputs) == pytest.approx(self.model.head(inputs).numpy(), abs=1e-6)
            return {"action": np.zeros(1, int)}

        def observe(self, transition):
            self.steps += 1
            self.fit(transition.observation)

    bindings = [*without(quick("own", Plain), "MLP"), "Runner.training_steps = 10"]
    train(tmp_path / "whole", *bindings)
    support.train_until_stopped(tmp_path / "stopped", *bindings, calls=5)
    train(tmp_path / "stopped", *bindings)
    support.assert_same_run(tmp_path / "whole", tmp_path / "stopped")
    agent = train(tmp_path / "sgd", *bindings, *SGD).agent
    assert agent.decaying.inner.kernel.numpy().item() == pytest.approx(0.9**10, 1e-4)


class Holder(keras.Layer):
    def __init__(self, other):
        super().__init__()
        self.dropout, self.dense, self.other = L.Dropout(0.5), L.Dense(1), other

    def head(self, inputs):
        return self.dense(inputs["vector"])

    def call(self, inputs):
        self.other(inputs["vector"])
        return self.dense(self.dropout(inputs["vector"]))


def test_kfac_serves_the_plain_layers_of_any_network(caplog):
    runner = on_images("acktr", "KFAC.cold_updates = 1")
    before = runner.agent.weights.get_state()
    play(runner, 12)
    names = [block.name for block in runner.agent.learner.blocks]
    assert sorted(names) == sorted(
        [*(f"free_{i}" for i in range(4)), "stem", "block", "normed", "layer_7", "policy", "value"]
    )
    assert caplog.text.count("/gamma") == 2
    for name, values in runner.agent.weights.get_state().items():
        assert not np.array_equal(values, before[name]), name
