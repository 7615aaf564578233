"""Impala, the Fourier basis and mixtures of experts, against values derived by hand."""

import math

import numpy as np
import pytest
from gymnasium import spaces

import dopa_ext
from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.dispatch import eagerly
from dopa_ext.networks.mixtures import Mixture
from tests import support
from tests.support import build, each_agent, play, quick, refusal, without
from tests.tasks import Spaces

pytestmark = pytest.mark.usefixtures("without_xla")
FRAMES = spaces.Box(0, 255, (84, 84, 4), np.uint8)


def agent_on(observations, network, *bindings):
    small = ["ReplayBuffer.max_capacity = 9", "Runner.evaluation_steps = 0"]
    bindings = [f"Agent.network = @{network}", *small, *bindings]
    return build(*bindings, create_environment_fn=lambda: Spaces(observations)).agent


@pytest.mark.parametrize(
    ("sizes", "features", "weights"), [((16, 32, 32), 3872, 97_744), ((32, 64, 64), 7744, 389_024)]
)
def test_impalas_sizes(sizes, features, weights):
    torso = agent_on(FRAMES, "ImpalaCNN", f"ImpalaCNN.stack_sizes = {sizes}").model.torso
    assert tuple(torso.hidden[0].kernel.shape) == (features, 512)
    assert sum(math.prod(weight.shape) for weight in torso.encoder.weights) == weights


def test_impalas_blocks_are_residual_and_only_their_first_layers_are_recycled():
    small = ["ImpalaCNN.stack_sizes = [3]", "ReplayAgent.recycler = @NeuronRecycler"]
    agent = agent_on(spaces.Box(0, 255, (8, 8, 1), np.uint8), "ImpalaCNN", *small)
    block, inputs = agent.model.torso.encoder.branches["picture_0"][2], -tf.ones([1, 4, 4, 3])
    block.first.bias.assign([1.0, 1, 1])
    assert not np.array_equal(block(inputs), inputs)
    block.second.kernel.assign(tf.zeros_like(block.second.kernel))
    np.testing.assert_array_equal(block(inputs), inputs)
    recycled = [link.name for link in agent.plasticity.wiring.links if not link.obstacle]
    assert recycled == ["stack_0_block_0_conv_0", "stack_0_block_1_conv_0", "dense_0"]


def test_fourier_features():
    agent = agent_on(spaces.Box(0, 1, (2,)), "FourierBasis", "FourierBasis.order = 1")
    found = agent.model.torso({"vector": tf.constant([[1 / 3, 1 / 2]])})
    assert found.numpy()[0] == pytest.approx([0, 0.5, -0.8660], abs=1e-4)
    bounds = ["FourierBasis.min_vals = [-2, -5, -1, -6]", "FourierBasis.max_vals = [2, 5, 1, 6]"]
    agent = agent_on(spaces.Box(-9, 9, (4,)), "FourierBasis", *bounds)
    corners = agent.model.torso({"vector": tf.constant([[-2.0, -5, -1, -6], [-2, -5, -1, 6]])})
    assert corners.numpy()[0].tolist() == [1] * 255
    assert corners.numpy()[1, :4] == pytest.approx([-1, 1, -1, 1])
    assert agent.parameter_count() == 255 * 2  # No bias.


def mixed(tokens, router, experts, selected=None):
    made = [lambda x, noisy, factor=factor: factor * x for factor in experts]
    start = keras.initializers.Constant(np.float32(router))
    layer = Mixture(lambda _: made, selected, name="mixture", initializer=start)
    with tf.GradientTape() as tape:
        outputs = layer(tf.reshape(tf.constant(tokens, tf.float32), [1, 1, -1, 1]))
    return outputs.numpy().ravel(), tape.gradient(outputs, layer.router.value).numpy()


def test_the_soft_mixture():
    outputs, _ = mixed([0, math.log(3)], [[[1], [0]]], experts=[1, 1])
    assert outputs == pytest.approx(np.array([0.625, 0.6875]) * math.log(3))


def test_an_expert_serves_only_its_first_tokens():
    outputs, gradient = mixed([1, 2, 1, 2], [[0, math.log(3)]], experts=[7, 2], selected=1)
    assert outputs == pytest.approx([0.75 * 2 * 1, 0.9 * 2 * 2, 0, 0])
    assert gradient[0, 1] == pytest.approx(2 * 0.75 * 0.25 + 8 * 0.9 * 0.1)
    outputs, _ = mixed([1], [[0, math.log(3), -99]], experts=[7, 2, 1], selected=2)
    assert outputs == pytest.approx([0.25 * 7 + 0.75 * 2])


IMPALA = ["ImpalaCNN.stack_sizes = [2]", "ImpalaCNN.num_blocks = 1", "ImpalaCNN.hidden_sizes = [4]"]
MIXTURE = ["Agent.network = @SoftMoE", "SoftMoE.torso = @ImpalaCNN", "SoftMoE.num_experts = 2"]


@each_agent(quick=("iqn", "sac", "acktr"))
@pytest.mark.parametrize("selected", [None, 1])
def test_every_agent_trains_a_mixture_on_impala(name, selected):
    continuous = issubclass(support.SHIPPED[name], dopa_ext.ActorCriticAgent)
    actions = spaces.Box(-1, 1, (1,)) if continuous else None
    bindings = without(quick(name), "MLP", "Matching")
    runner = build(
        *bindings,
        *IMPALA,
        *MIXTURE,
        f"SoftMoE.num_selected_experts = {selected}",
        create_environment_fn=lambda: Spaces(spaces.Box(0, 255, (8, 8, 1), np.uint8), actions),
    )
    before = runner.agent.weights.get_state()["picture_0_mixture/router"]
    with eagerly(name != "iqn"):  # One agent shows that both mixtures can be traced.
        play(runner, 12)  # CrossQ's actor learns in every third update.
    assert not np.array_equal(runner.agent.weights.get_state()["picture_0_mixture/router"], before)


@pytest.mark.usefixtures("without_tracing")
def test_noisy_experts_draw_only_when_the_network_does():
    image = spaces.Box(0, 255, (8, 8, 1), np.uint8)
    agent = agent_on(image, "SoftMoE", *IMPALA, *MIXTURE, "DQNAgent.noisy = True")
    inputs = {"picture_0": np.full((1, 8, 8, 1), 200, np.uint8)}
    for noisy in (False, True):
        features = agent.compile(lambda x, noisy=noisy: agent.model.torso(x, noisy=noisy))
        assert np.array_equal(features(inputs), features(inputs)) != noisy


@pytest.mark.parametrize(
    ("bindings", "words"),
    [
        (["Agent.network = @SoftMoE"], "SoftMoE needs an image"),
        (["Agent.network = @SoftMoE", "SoftMoE.torso = @MLP"], "SoftMoE.torso takes"),
        (["Agent.network = @FourierBasis", "FourierBasis.order = 40"], "41^4 terms"),
    ],
)
def test_a_network_that_does_not_suit_is_refused(bindings, words):
    assert words in refusal(*bindings)


def test_a_mixture_on_impala_in_bfloat16_keeps_its_map_for_spr():
    bindings = without(quick("spr"), "MLP", "Matching")
    bindings += [*IMPALA, *MIXTURE, "Runner.precision = 'bfloat16'"]
    runner = build(
        *bindings, create_environment_fn=lambda: Spaces(spaces.Box(0, 255, (8, 8, 1), np.uint8))
    )
    play(runner, 8)
    assert runner.agent.model.torso.map_shape() == (4, 4, 2)
    assert np.isfinite(runner.agent.averages.drain()["prediction_loss"])
