"""Values derived by hand, under noisy rewards, for every agent."""

import itertools

import numpy as np
import pytest

import dopa_ext
from dopa_ext.compute.backend import tf
from tests.support import SHIPPED, build, each_agent, fix_outputs, play, tiny, train

VALUE_AGENTS = [name for name, cls in SHIPPED.items() if issubclass(cls, dopa_ext.ValueAgent)]


def fix_values(agent, network, values):
    """Gives the two actions these expected values, in every state."""
    head = network.head.advantage
    if isinstance(agent, dopa_ext.RainbowAgent):
        shares = np.maximum(1 - np.abs(agent.support.numpy() - np.c_[values]) / 0.4, 1e-9)
        fix_outputs(head, np.log(shares))
    else:
        fix_outputs(head, np.repeat(values, head.units // 2))


def noisy(sample):
    """Action 0, a discount of 0.5, and rewards of 1 - 0.8 and 1 + 0.8 equally often."""
    signs = np.resize(np.float32([-0.8, 0.8]), sample.reward.shape)
    sample = sample._replace(action=0 * sample.action, reward=1 + signs, discount=0.5 + 0 * signs)
    if hasattr(sample, "real"):
        sample = sample._replace(real=np.ones_like(sample.real))
    return tf.nest.map_structure(tf.constant, sample)


@pytest.mark.parametrize("name", VALUE_AGENTS)
@pytest.mark.parametrize(("double", "value"), [(False, 1 + 0.5 * 6), (True, 1 + 0.5 * -2)])
def test_the_loss_is_least_at_the_value_bootstrapped_from_the_target(name, double, value):
    """The online network prefers the second action, and the target network the first."""
    huber = ["FQFAgent.kappa = 1.0"] * (name == "fqf")  # The pinball loss is flat between rewards.
    runner = build(*tiny(name), *huber, f"ValueAgent.double_dqn = {double}")
    play(runner, 9)
    agent, sample, slopes = runner.agent, noisy(runner.agent.sample()), []
    fix_values(agent, agent.target, [6, -2])
    bias = agent.model.head.advantage.bias.value
    for offset in (-0.2, 0, 0.2):
        fix_values(agent, agent.model, [value + offset, 8])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(agent.loss(sample))
        gradient = tape.gradient(loss, bias).numpy().reshape(2, -1)[0]
        slopes.append(np.sum(gradient * getattr(agent, "support", 1)))
    assert slopes[0] < -0.05 < 0.05 < slopes[2]
    assert slopes[1] == pytest.approx(0, abs=5e-3)


@each_agent(quick=())
def test_the_learnt_values_are_those_derived_by_hand(name):
    chooses = issubclass(SHIPPED[name], dopa_ext.ValueAgent | dopa_ext.PQNAgent)
    probes = ["time_limit", "noisy_reward", *["best_action"] * chooses]
    verdicts = dopa_ext.check_agent([], f"create_agent.agent_name = '{name}'", probes=probes)
    assert [each["outcome"] for each in verdicts.values()] == ["passed"] * len(probes), verdicts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("weighting", "form"), list(itertools.product(["uniform", "width"], ["direct", "sqloss"]))
)
def test_fqfs_value_of_zero_mean_rewards_is_zero(weighting, form, tmp_path):
    """If `max_fraction` scaled the fractions, and did not clip them, the value would be -0.8."""
    own = [f"target_weighting = '{weighting}'", f"fraction_loss = '{form}'", "num_fractions = 16"]
    own += ["gamma = 0.95", "update_period = 1", "fraction_learning_rate = 1e-6"]
    own.append("kappa = 1.0")  # With two equally likely rewards, the pinball loss has flat minima.
    settings = ["Runner.training_steps = 6000", "Adam.decay_steps = 'run'"]
    train(tmp_path, *tiny("fqf", "Gamble"), *settings, *(f"FQFAgent.{b}" for b in own))
    assert dopa_ext.load_policy(tmp_path).q_values([1.0]) == pytest.approx([0], abs=0.3)
