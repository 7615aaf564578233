from unittest import mock

import numpy as np
import pytest
from gymnasium import spaces

from dopa_ext.compute import numpy_graph
from dopa_ext.compute.backend import tf
from dopa_ext.compute.compiled import Compiled
from dopa_ext.compute.dispatch import Workload, eagerly
from tests.support import build, fix_outputs, play, tiny
from tests.tasks import Spaces

X = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
WIDE = np.eye(4, 30_001, 29_997, np.float32)
FUNCTIONS = {
    "layer": lambda x, w: tf.nn.relu(tf.nn.bias_add(x @ w, X[0])),
    "transposed": lambda x, w: tf.matmul(tf.matmul(x, w, transpose_b=True), x, transpose_a=True),
    "arithmetic": lambda x, w: tf.tanh((x @ w - x) * 0.5 + x / 3),
    "mean": lambda x, w: tf.reduce_mean(x @ w, axis=-1, keepdims=True),
    "mean of one": lambda x, w: tf.reduce_mean(tf.reshape(x @ w, [-1, 4, 1]), axis=-1),
    "max": lambda x, w: tf.reduce_max(x @ w, axis=[0, 1]),
    "choice": lambda x, w: tf.argmax(tf.where(tf.constant(X > 0), x @ w, -1e30), 1, tf.int32),
    "expectation": lambda x, w: tf.reduce_sum(tf.nn.softmax(100 * x @ w) * X[0], axis=-1),
    "moments": lambda x, w: tf.nn.moments(x @ w, [1], keepdims=True)[1] / 10,
    "in parts": lambda x, w: x @ w @ tf.constant(WIDE) @ tf.constant(WIDE.T),
    "cast": lambda x, w: tf.cast(x @ w, tf.int64),
}


@pytest.fixture
def numpy_calls():
    graph = numpy_graph.NumpyGraph
    with mock.patch.object(graph, "__call__", autospec=True, side_effect=graph.__call__) as spy:
        yield spy


def compiled(function):
    return Compiled(function, Workload(pixels=10**6))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_numpy_gives_what_tensorflow_does(name, numpy_calls):
    kernel = tf.Variable(np.arange(16, dtype=np.float32).reshape(4, 4) % 5 - 2)
    result = compiled(lambda x: FUNCTIONS[name](x, kernel))(X)
    assert numpy_calls.call_count == 1
    expected = FUNCTIONS[name](tf.constant(X), kernel).numpy()
    np.testing.assert_allclose(result, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("window", "strides"), [((3, 3), 1), ((4, 2), (2, 3)), ((1, 1), 5)])
def test_numpy_convolves_as_tensorflow_does(window, strides, padding, numpy_calls):
    rng = np.random.default_rng(0)
    kernel = tf.Variable(rng.integers(-3, 4, (*window, 3, 5)).astype(np.float32))

    def convolve(images):
        return tf.nn.conv2d(tf.cast(images, tf.float32), kernel, strides, padding)

    function = compiled(convolve)
    for images in rng.integers(256, size=(2, 2, 7, 9, 3), dtype=np.uint8):
        np.testing.assert_array_equal(function(images), convolve(images).numpy(), strict=True)
    assert numpy_calls.call_count == 2


def test_tensorflow_keeps_what_writes_is_large_or_is_unknown(numpy_calls):
    total, large = tf.Variable(0.0), tf.Variable(tf.ones([4, 100_000]))

    def counting(x):
        total.assign_add(1)
        return x

    count = compiled(counting)
    count(X), count(X)
    assert total.numpy() == 2
    assert compiled(lambda x: x @ large)(X)[:, 0] == pytest.approx(X.sum(axis=1), abs=1e-6)
    assert compiled(lambda x: tf.sin(x * total))(X) == pytest.approx(np.sin(2 * X), abs=1e-6)
    assert numpy_calls.call_count == 0


def test_a_call_sees_the_newest_weights_and_returns_its_own_copy():
    weight = tf.Variable([1.0])
    read = compiled(lambda x: weight.read_value())
    read(X)[0] = 7
    assert weight.numpy() == 1
    weight.assign([2.0])
    assert read(X) == 2


@pytest.mark.filterwarnings("error")
def test_an_overflow_is_silent():
    weight = tf.Variable(1e38)
    assert np.isinf(compiled(lambda x: x * weight * weight)(X)).all()


@pytest.mark.usefixtures("without_xla")
def test_a_captured_constant_keeps_a_function_in_numpy(numpy_calls):
    support, scale = tf.constant(np.arange(200), tf.float32), tf.Variable(2.0)
    function = compiled(lambda x: (x + support) * scale)
    assert function(np.float32([1]))[:3].tolist() == [2, 4, 6]
    assert numpy_calls.call_count == 1


def test_training_acts_in_numpy_with_the_weights_of_the_last_update(numpy_calls):
    box = spaces.Box(-1, 1, (2,), np.float32)
    exact = ["DDPGAgent.exploration_noise = 0", "DDPGAgent.update_period = 3"]
    runner = build(*tiny("ddpg", None), *exact, create_environment_fn=lambda: Spaces(None, box))
    play(runner, 50)
    actions = set()
    for _ in range(20):
        expected = runner.agent.model(runner.training.env.observation).numpy()
        assert play(runner, 1)[0].action == pytest.approx(expected, abs=1e-6)
        actions.add(expected.tobytes())
    assert numpy_calls.call_count == 20
    assert len(actions) > 2


@pytest.mark.parametrize("actions", [spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1, (2,))])
def test_a_small_stochastic_policy_acts_in_numpy_as_in_tensorflow(actions, numpy_calls):
    task = {"create_environment_fn": lambda: Spaces(spaces.Box(-9, 9, (3,)), actions)}
    bindings = ["PPOAgent.normalize_observations = True", "PPOAgent.policy_gain = 1"]
    agent = build(*tiny("ppo", None), *bindings, **task).agent
    inputs = {"vector": np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)}
    fast = agent.choose(inputs, np.random.default_rng(1), True)
    with eagerly(True):
        plain = agent.choose(inputs, np.random.default_rng(1), True)
    assert numpy_calls.call_count == 1
    for name, part in plain.items():
        np.testing.assert_allclose(fast[name], part, atol=1e-5)


@pytest.mark.parametrize("how", ["keras", "slice", "tf.function"])
def test_training_acts_on_weights_that_were_assigned_by_hand(how):
    greedy = ["DQNAgent.epsilon_start = 0", "DQNAgent.epsilon_train = 0", "Constant.actions = 2"]
    runner = build(*tiny("dqn", "Constant"), *greedy)
    head = runner.agent.model.head.advantage
    fix_outputs(head, [0, 0])
    bias = head.bias.value
    writers = {"keras": head.bias.assign, "slice": lambda values: bias[:].assign(values)}
    write = writers.get(how) or tf.function(lambda values: bias.assign(values), autograph=False)
    for action in (0, 1, 0, 1):
        write(tf.one_hot(action, 2))
        assert play(runner, 1)[0].action == action


def test_what_xla_cannot_compile_runs_without_it_and_writes_once():
    total = tf.Variable(0.0)

    def with_text(x):
        return total.assign_add(1), tf.strings.length(tf.strings.as_string(x[0, 0], precision=1))

    function = Compiled(with_text, Workload())
    assert [function(X), function(X)] == [(1, 3), (2, 3)]


def test_a_check_in_a_loss_is_not_dropped_by_xla():
    weight = tf.Variable(0.0)
    function = Compiled(lambda x: tf.debugging.check_numerics(x / weight, "mine"), Workload())
    with pytest.raises(tf.errors.InvalidArgumentError, match="mine"):
        function(X)
