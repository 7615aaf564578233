import numpy as np
import pytest

from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.interception import recording
from dopa_ext.optim.kfac import KFAC, KFACLearner
from dopa_ext.optim.kronecker import _damped_inverse
from tests.support import build, fix_outputs, play, tiny

pytestmark = pytest.mark.usefixtures("without_xla")

RNG, SEEDED = np.random.default_rng, keras.initializers.GlorotUniform(1)


def dense(units=2, **settings):
    return keras.layers.Dense(units, "tanh", kernel_initializer=SEEDED, **settings)


def conv(size, stride=1, padding="valid", **settings):
    geometry = {"strides": stride, "padding": padding, **settings}
    return keras.layers.Conv2D(2, size, activation="tanh", kernel_initializer=SEEDED, **geometry)


def learner_of(layer, inputs, **settings):
    with recording([layer]) as calls:
        layer(inputs)
    return KFACLearner([layer], calls, KFAC(**{"cold_updates": 1, **settings}))


def add_curvature(learner, inputs, slopes):
    """For log-likelihoods whose gradient at the pre-activations is `slopes`."""
    with tf.GradientTape() as tape, recording(learner.layers) as calls:
        learner.layers[0](inputs)
        terms = tf.reshape(calls[0].preactivations * slopes, [len(inputs), -1])
        log_likelihoods = tf.reduce_sum(terms, axis=1)
    learner.add_curvature(tape, calls, log_likelihoods)


def explicit_fisher(layer, inputs, slopes):
    """The mean outer product of each sample's own gradient."""
    linear, rows = type(layer).from_config({**layer.get_config(), "activation": None}), []
    for x, slope in zip(inputs, slopes, strict=True):
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(linear(x[None]) * slope)
        rows.append(flat(tape.gradient(total, [weight.value for weight in linear.weights])))
    return np.array(rows).T @ np.array(rows) / len(rows)


def flat(tensors):
    return np.concatenate([np.ravel(tensor) for tensor in tensors]).astype(np.float64)


def normal(*shape, seed=0):
    return RNG(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (dense, (3,)),
        (lambda: dense(use_bias=False), (3,)),
        (dense, (2, 3)),
        (lambda: conv(2), (3, 3, 2)),
        (lambda: conv(3, 2, "same"), (4, 3, 2)),
        (lambda: conv((2, 1), dilation_rate=2, use_bias=False), (4, 2, 2)),
    ],
)
def test_the_step_equals_a_solve_with_the_explicit_fisher_matrix(make, shape):
    layer, distinct = make(), normal(5, *shape)
    learner = learner_of(layer, distinct, damping=0.1)
    # Every input with every slope, and slopes uncorrelated between positions: K-FAC is then exact.
    *positions, units = layer(distinct).shape[1:]
    places = np.eye(int(np.prod(positions)), dtype=np.float32)
    slopes = np.kron(places, normal(3, units, seed=1)).reshape(-1, *positions, units)
    inputs, slopes = distinct.repeat(len(slopes), axis=0), np.concatenate([slopes] * 5)
    add_curvature(learner, inputs, slopes)
    block, fisher = learner.blocks[0], explicit_fisher(layer, inputs, slopes)
    assert np.kron(*block.factors) == pytest.approx(fisher, abs=1e-5)

    block.decompose()
    gradients = [normal(*weight.shape, seed=2) for weight in layer.weights]
    expected = np.linalg.solve(fisher + 0.1 * np.eye(len(fisher)), flat(gradients))
    assert flat(block.precondition(gradients)) == pytest.approx(expected, abs=1e-3)


def test_factored_damping_equals_a_dense_solve():
    layer, inputs = dense(), normal(9, 3)
    learner = learner_of(layer, inputs, damping=0.04, factored_damping=True)
    add_curvature(learner, inputs, 3 * normal(9, 2, seed=1))
    block, gradients = learner.blocks[0], [normal(3, 2, seed=2), normal(2, seed=3)]
    block.decompose()
    a, g = (factor.numpy() for factor in block.factors)
    k = np.sqrt(np.linalg.eigvalsh(a).mean() / np.linalg.eigvalsh(g).mean())
    damped = np.kron(a + 0.2 * k * np.eye(4), g + 0.2 / k * np.eye(2))
    expected = np.linalg.solve(damped, flat(gradients))
    assert flat(block.precondition(gradients)) == pytest.approx(expected, abs=1e-4)


def test_an_indefinite_factor_gets_more_damping():
    inverse = _damped_inverse(tf.constant([[1.0, 0], [0, -0.5]]), 0.01).numpy()
    assert inverse == pytest.approx(np.diag([1 / 2, 1 / 0.5]))


def test_a_convolution_over_its_whole_input_has_a_dense_layers_factors():
    pictures, slopes, factors = normal(6, 2, 2, 3), normal(6, 2, seed=1), []
    cases = [(conv(2), pictures, slopes[:, None, None]), (dense(), pictures.reshape(6, 12), slopes)]
    for layer, inputs, slope in cases:
        add_curvature(learner := learner_of(layer, inputs), inputs, slope)
        factors.append(flat(learner.blocks[0].factors))
    assert factors[0] == pytest.approx(factors[1], abs=1e-6)


def test_factors_are_a_plain_mean_while_cold_and_then_decay():
    layer, inputs, found = dense(1), tf.ones([1, 1]), []
    learner = learner_of(layer, inputs, cold_updates=2, factor_decay=0.9)
    for slope in (1.0, 3.0, 5.0):
        add_curvature(learner, inputs, slope)
        learner.count.assign_add(1)
        found.append(learner.blocks[0].factors[1].numpy().item())
    assert found == pytest.approx([1, 5, 0.9 * 5 + 0.1 * 25])


@pytest.mark.parametrize(("scale", "shortened"), [(1, True), (1e-3, False), (0, False)])
def test_the_cold_start_the_trust_region_and_momentum(scale, shortened):
    layer, inputs = dense(), normal(9, 3)
    learner = learner_of(layer, inputs)
    add_curvature(learner, inputs, normal(9, 2, seed=1))
    gradients = [scale * normal(3, 2, seed=2), scale * normal(2, seed=3)]

    def step():
        before = flat(layer.weights)
        learner.apply(list(map(tf.constant, gradients)))
        learner.refresh()
        return before - flat(layer.weights)

    gradient = flat(gradients)
    clipped = gradient * 0.5 / max(0.5, np.linalg.norm(gradient))
    assert step() == pytest.approx(0.25 * clipped, abs=1e-6)
    fisher = np.kron(*learner.blocks[0].factors) + 0.01 * np.eye(8)
    first = step() / 0.1  # Momentum makes up the other nine tenths over time.
    if shortened:
        assert first @ fisher @ first == pytest.approx(0.001, rel=1e-3)
    else:
        assert first == pytest.approx(0.25 * np.linalg.solve(fisher, gradient), abs=1e-6)
    assert step() / 0.1 == pytest.approx(1.9 * first, abs=2e-6)


def test_the_rate_follows_the_measured_kl():
    learner, found = learner_of(dense(), normal(1, 3), learning_rate=0.5), []
    for kl in (0.005, 0.002, 0.0009, 0.0009, 0.0009):
        learner.adapt_rate(tf.constant(kl), 0.002, 2, 1.5)
        found.append(0.5 * learner.rate_factor.numpy())
    assert found == pytest.approx([1 / 3, 1 / 3, 0.5, 0.75, 1])


@pytest.mark.parametrize("continuous", [False, True])
def test_the_output_factors_tend_to_the_distributions_fisher(continuous):
    size = ["Runner.num_envs = 100", "ACKTRAgent.rollout_steps = 20_000"]
    runner = build(*tiny("acktr"), *size, f"Matching.continuous = {continuous}")
    model = runner.agent.model
    fix_outputs(model.policy, [0.3] if continuous else np.log([0.2, 0.8]))
    if continuous:
        model.log_std.bias.assign([np.log(0.5)])
    play(runner, 200)
    factors = {block.layer.name: block.factors for block in runner.agent.learner.blocks}
    fisher = [4] if continuous else [0.16, -0.16, -0.16, 0.16]
    assert flat(factors["policy"][1:]) == pytest.approx(fisher, rel=0.05)
    assert flat(factors["value"][1:]) == pytest.approx([4], rel=0.05)
    if continuous:
        assert flat(factors["log_std"]) == pytest.approx([1, 2], rel=0.08)


def test_any_other_weight_follows_its_plain_gradient_in_the_same_trust_region(caplog):
    layers, inputs = [dense(), keras.layers.LayerNormalization(center=False)], normal(9, 3)
    with recording(layers[:1]) as calls:
        layers[1](layers[0](inputs))
    learner = KFACLearner(layers, calls, KFAC(cold_updates=1, momentum=0))
    assert "follow their plain gradient, in its trust region: own_2/gamma." in caplog.text
    add_curvature(learner, inputs, normal(9, 2, seed=1))
    learner.count.assign(1)
    learner.refresh()
    learner.apply([tf.zeros([3, 2]), tf.zeros(2), tf.constant([3.0, 4.0])])
    assert 1 - layers[1].gamma.numpy() == pytest.approx(0.001**0.5 * np.array([0.6, 0.8]), 1e-4)


def test_a_large_factors_inverse_is_numpys():
    rows = np.random.default_rng(0).normal(size=(100, 601))  # Of low rank, and an odd size.
    factor = rows.T @ rows / 100
    inverse = _damped_inverse(tf.constant(factor, tf.float32), 0.1)
    np.testing.assert_allclose(inverse, np.linalg.inv(factor + 0.1 * np.eye(601)), atol=1e-3)


@pytest.mark.parametrize("place", [0, 599])
def test_a_large_indefinite_factor_is_damped_more(place):
    diagonal = np.ones(600, np.float32)
    diagonal[place] = -0.5
    inverse = _damped_inverse(tf.constant(np.diag(diagonal)), 0.1)
    np.testing.assert_allclose(inverse, np.diag(1 / (diagonal + 1)), atol=1e-6)
