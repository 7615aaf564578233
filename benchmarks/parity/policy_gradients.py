"""Our side of the comparisons with Stable-Baselines3."""

import functools
import math
from unittest import mock

import numpy as np

import dopa_ext
from benchmarks.parity import inputs
from benchmarks.parity.inputs import ROLLOUT, UPDATES, Arrays
from benchmarks.parity.runners import Trial, build, last_loss
from dopa_ext.agents.bases import policy_gradient

SHARED = [
    "Agent.gamma = 0.9",
    "Agent.network = @MLP",
    "MLP.hidden_sizes = [16]",
    "MLP.activation = 'tanh'",
    f"OnPolicyAgent.rollout_steps = {ROLLOUT}",
    "PolicyGradientAgent.value_network = @MLP",
    "PolicyGradientAgent.value_coefficient = 0.5",
    "PolicyGradientAgent.entropy_coefficient = 0.01",
    "PolicyGradientAgent.normalize_rewards = False",
]
# K-FAC's cold start is SGD with momentum on clipped gradients, which PyTorch can match.
ACKTR = ["create_agent.agent_name = 'acktr'", "KFAC.learning_rate = 0.03", "KFAC.cold_updates = 99"]
A2C = [
    "create_agent.agent_name = 'a2c'",
    "RMSProp.learning_rate = 2.5e-4",
    "RMSProp.decay = 0.95",
    "RMSProp.centered = True",
    "RMSProp.epsilon = 0.01",
    "RMSProp.epsilon_outside_root = True",
]
PPO = [
    "create_agent.agent_name = 'ppo'",
    "PPOAgent.num_epochs = 2",
    "PPOAgent.minibatch_size = 8",
    "PPOAgent.clip_value_loss = False",
    "Adam.learning_rate = 0.03",
    "Adam.epsilon = 1e-5",
]


def train(trial: Trial, bindings: list[str], continuous: bool = False) -> Arrays:
    """Runs our own loop, from acting to the optimizer's step."""
    create = functools.partial(inputs.Scripted, continuous)
    runner = build(trial, [*SHARED, *bindings], create_environment_fn=create)
    agent, noise, losses, weights = runner.agent, inputs.action_noise(continuous), [], []
    update = agent.update

    def noted(batch):
        update(batch)
        losses.append(last_loss(agent))
        weights.append(agent.weights.get_state())

    agent.update, agent.rng = noted, inputs.stream("minibatches")
    with mock.patch.object(policy_gradient, "standard_draws", lambda *_: next(noise)):
        while agent.updates < UPDATES:
            agent.observe(runner.training.step()[0])
    return {"loss": np.array(losses), **inputs.changes(weights)}


acktr = functools.partial(train, bindings=ACKTR)
gaussian_acktr = functools.partial(train, bindings=ACKTR, continuous=True)
a2c = functools.partial(train, bindings=A2C)


def ppo(trial: Trial) -> Arrays:
    """The variance of n advantages has the divisor n here, and n - 1 in Stable-Baselines3."""
    loss, factor = dopa_ext.PPOAgent.policy_loss, math.sqrt(7 / 8)
    with mock.patch.object(dopa_ext.PPOAgent, "policy_loss", lambda *own: factor * loss(*own)):
        return train(trial, PPO)
