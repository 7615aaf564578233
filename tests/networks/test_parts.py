import itertools
import math
from statistics import NormalDist

import numpy as np
import pytest

from dopa_ext.compute import noise
from dopa_ext.compute.backend import keras, tf
from dopa_ext.networks.builder import Builder
from dopa_ext.networks.distributions import Categorical, Gaussian
from dopa_ext.networks.normalizer import Normalizer
from dopa_ext.networks.recurrent import Recurrent, RecurrentCore


def test_a_factorised_categorical_against_its_joint_table():
    factors = [[0.25, 0.75], [0.5, 0.3, 0.2]]
    joint = np.array([a * b for a, b in itertools.product(*factors)])
    logits = np.log(np.concatenate(factors), dtype=np.float32) + 3
    many, six = (Categorical(tf.tile([logits], [n, 1]), (2, 3)) for n in (20_000, 6))
    assert np.exp(six.log_probability(tf.range(6, dtype=tf.int64))) == pytest.approx(joint, 1e-5)
    assert six.mode().numpy()[0] == 3
    assert six.entropy().numpy() == pytest.approx(-joint @ np.log(joint), 1e-5)
    uniform = Categorical(tf.zeros([6, 5]), (2, 3))
    assert six.divergence(uniform).numpy() == pytest.approx(joint @ np.log(6 * joint), 1e-4)
    with noise.seeded(0, tf.constant(0)):
        assert np.bincount(many.sample()) / 20_000 == pytest.approx(joint, abs=0.01)


def test_a_gaussian_against_closed_forms():
    parameters = tf.constant([[1, -1, math.log(2), 0]])
    policy, standard = Gaussian(parameters), Gaussian(tf.zeros([1, 4]))
    density = NormalDist(1, 2).pdf(0.5) * NormalDist(-1, 1).pdf(2)
    assert np.exp(policy.log_probability([[0.5, 2]])) == pytest.approx([density], 1e-5)
    assert policy.entropy().numpy() == pytest.approx([math.log(2 * 2 * math.pi * math.e)])
    assert policy.divergence(standard).numpy() == pytest.approx([2 - math.log(2) + 0.5])
    with noise.seeded(0, tf.constant(0)):
        samples = Gaussian(tf.tile(parameters, [20_000, 1])).sample().numpy()
    assert [*samples.mean(axis=0), *samples.std(axis=0)] == pytest.approx([1, -1, 2, 1], abs=0.04)


def test_a_normalizer_holds_the_statistics_of_all_it_saw():
    values, normalizer = np.random.default_rng(0).normal(5, 3, (100, 2)), Normalizer(2, "n", 10)
    for chunk in np.split(values, [1, 30]):
        normalizer.update(chunk)
    expected = (values - values.mean(axis=0)) / values.std(axis=0)
    assert normalizer(values.astype(np.float32)).numpy() == pytest.approx(expected, abs=1e-5)
    assert normalizer(tf.constant([[1e9, -1e9]])).numpy().tolist() == [[10, -10]]


def recurrent(cell, depth):
    core = RecurrentCore(cell=cell, size=3, depth=depth)
    return Recurrent(Builder({}, None, "glorot", 0), core), tf.zeros([2, core.memory_size])


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_the_cells_equal_keras(cell):
    (layer, memory), inputs = recurrent(cell, 1), np.float32(np.arange(40).reshape(5, 2, 4) % 3)
    outputs, _ = layer(inputs.reshape(10, 4), memory, tf.zeros([5, 2], tf.bool))
    reference = getattr(keras.layers, cell.upper())(3, return_sequences=True)
    reference.build((2, 5, 4))
    reference.cell.kernel.assign(layer.from_input[0].kernel)
    reference.cell.recurrent_kernel.assign(layer.from_state[0].kernel)
    expected = reference(inputs.swapaxes(0, 1)).numpy().swapaxes(0, 1).reshape(10, 3)
    assert outputs.numpy() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_stepping_equals_unrolling_across_episode_ends(cell):
    layer, first = recurrent(cell, 2)
    inputs = np.random.default_rng(0).normal(size=(6, 2, 4)).astype(np.float32)
    ended = np.array([[0, 0], [1, 0], [0, 0], [0, 1], [0, 1], [0, 0]], bool)
    stepped, memory = [], first
    for step, end in zip(inputs, ended, strict=True):
        output, memory = layer(step, memory)
        stepped.append(output)
        memory = tf.where(end[:, None], 0.0, memory)
    outputs, last = layer(inputs.reshape(12, 4), first, tf.constant(ended))
    assert outputs.numpy() == pytest.approx(np.concatenate(stepped), abs=1e-6)
    assert last.numpy() == pytest.approx(memory.numpy(), abs=1e-6)
