import numpy as np
import pytest

from dopa_ext.compute.backend import keras, tf
from dopa_ext.optim.learner import Learner
from dopa_ext.optim.optimizers import SGD, Adam, RMSProp


def with_weights(*shapes):
    layer = keras.Layer()
    return layer, *(layer.add_weight(shape, "zeros").value for shape in shapes)


def descend(rule, *gradients):
    layer, variable = with_weights([1])
    learner = Learner([layer], rule)
    for gradient in gradients:
        learner.apply([tf.constant([gradient], tf.float32)])
    return -variable.numpy()[0]


@pytest.mark.parametrize(
    ("rule", "settings", "step"),
    [
        (Adam, {"epsilon": 1.5e-4}, 0.870),  # Optax
        (Adam, {"epsilon": 1.5e-4, "epsilon_hat": True}, 0.174),  # TF1 and Keras
        (RMSProp, {}, 0.315),  # Optax and Keras
        (RMSProp, {"initial_square": 1}, 0.00103),  # TF1
    ],
)
def test_the_first_step_is_each_librarys(rule, settings, step):
    assert descend(rule(learning_rate=1, **settings), 1e-3) == pytest.approx(step, rel=5e-3)


def test_adam_and_centred_rmsprop_equal_their_papers_loops():
    gradients = np.random.default_rng(0).normal(size=20)
    m = v = adam = mean = square = velocity = rmsprop = 0
    for t, g in enumerate(gradients, 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        adam += 0.1 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 0.3)
        mean, square = 0.95 * mean + 0.05 * g, 0.95 * square + 0.05 * g * g
        velocity = 0.5 * velocity + 0.1 * g / np.sqrt(square - mean**2 + 0.3)
        rmsprop += velocity
    shared = {"learning_rate": 0.1, "epsilon": 0.3}
    assert descend(Adam(**shared), *gradients) == pytest.approx(adam, rel=1e-4)
    rule = RMSProp(centered=True, momentum=0.5, **shared)
    assert descend(rule, *gradients) == pytest.approx(rmsprop, rel=1e-4)


def test_clipping_uses_one_norm_over_all_variables():
    layer, a, b = with_weights([], [])
    with tf.GradientTape() as tape:
        loss = 3 * a + 4 * b
    Learner([layer], SGD(learning_rate=1), max_grad_norm=1).minimize(tape, loss)
    assert [a.numpy(), b.numpy()] == pytest.approx([-0.6, -0.8])


def test_the_rate_falls_linearly_to_zero_by_steps_or_by_updates():
    by_step = SGD(learning_rate=2, decay_steps=100).rate_by_step()
    by_step.prepare(lambda: 1)
    by_update = SGD(learning_rate=2, decay_steps=100, decay_unit="updates")
    assert by_update.rate_by_step() is None
    for count, rate in [(0, 2), (25, 1.5), (100, 0), (200, 0)]:
        assert by_step(count) == by_update.rate_after(count) == rate


@pytest.mark.parametrize("epsilon_hat", [False, True])
def test_with_a_count_for_each_weight_a_forgotten_one_steps_as_a_new_one_does(epsilon_hat):
    settings, gradients = {"epsilon": 0.1, "epsilon_hat": epsilon_hat}, [1.0, -2.0, 0.5, 3.0, 1.0]
    layer, variable = with_weights([2])
    learner = Learner([layer], Adam(count_per_weight=True, **settings))
    for number, gradient in enumerate(gradients):
        if number == 3:
            variable.assign(variable * [1, 0])
            learner.forget(variable, np.array([False, True]))
        learner.apply([tf.fill([2], gradient)])
    expected = [descend(Adam(**settings), *gradients[start:]) for start in (0, 3)]
    assert -variable.numpy() == pytest.approx(expected, 1e-3)
