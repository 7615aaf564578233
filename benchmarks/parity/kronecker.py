"""ACKTR's update beside one in float64 that forms each Kronecker product, and solves with it.

Wu et al. (2017), sections 3.1 and 3.2; Grosse and Martens (2016) for the convolution. The network
is a 2 x 2 convolution of stride 2 on a 4 x 6 image, a dense layer, and the two heads.
"""

from collections.abc import Iterator
from unittest import mock

import gymnasium as gym
import numpy as np
from scipy.special import softmax

from benchmarks.parity import inputs
from benchmarks.parity.inputs import ACTIONS, ROLLOUT, UPDATES, Arrays
from benchmarks.parity.runners import Trial, build, last_loss
from dopa_ext.compute import noise
from dopa_ext.compute.backend import tf
from dopa_ext.replay.rollouts import RolloutBatch

IMAGE = (4, 6, 2)
KERNELS = {"conv_0": (2, 2, 2, 3), "dense_0": (18, 6), "policy": (6, ACTIONS), "value": (6, 1)}
RATE, TRUST, DAMPING, DECAY, MOMENTUM, COLD, COLD_NORM = 0.05, 0.001, 0.01, 0.9, 0.9, 3, 0.5
VALUE_WEIGHT, ENTROPY_WEIGHT = 0.5, 0.01
# These are each case's eigen period, and whether its damping is factored.
VARIANTS = {"kfac": (1, False), "kfac_periodic": (4, False), "kfac_factored": (4, True)}
VALUE_NOISE = inputs.stream("value noise").normal(size=(UPDATES, ROLLOUT)).astype(np.float32)


def batches() -> Iterator[RolloutBatch]:
    random = inputs.stream("rollouts")
    for number in range(UPDATES):
        images = random.randint(256, size=(ROLLOUT, *IMAGE)).astype(np.uint8)
        # Small advantages and targets leave some steps inside the trust region.
        scale = 0.1 if number % 4 == 3 else 1
        advantages, targets = (scale * random.normal(size=(2, ROLLOUT))).astype(np.float32)
        extras = {"policy": np.zeros((ROLLOUT, ACTIONS), np.float32)}
        actions = random.randint(ACTIONS, size=ROLLOUT)
        yield RolloutBatch({"picture_0": images}, actions, advantages, targets, extras)


class Images(gym.Env):
    observation_space = gym.spaces.Box(0, 255, IMAGE, np.uint8)
    action_space = gym.spaces.Discrete(ACTIONS)

    def reset(self, *, seed=None, options=None):
        return np.zeros(IMAGE, np.uint8), {}


def ours(trial: Trial) -> Arrays:
    period, factored = VARIANTS[trial.name]
    bindings = [
        "create_agent.agent_name = 'acktr'",
        "ACKTRAgent.network = @SmallCNN",
        f"ACKTRAgent.value_coefficient = {VALUE_WEIGHT}",
        f"ACKTRAgent.entropy_coefficient = {ENTROPY_WEIGHT}",
        "ACKTRAgent.normalize_rewards = False",
        "SmallCNN.convolutions = [(3, 2, 2)]",
        "SmallCNN.hidden_sizes = [6]",
        "SmallCNN.activation = 'tanh'",
        f"KFAC.learning_rate = {RATE}",
        f"KFAC.kl_clip = {TRUST}",
        f"KFAC.damping = {DAMPING}",
        f"KFAC.factor_decay = {DECAY}",
        f"KFAC.momentum = {MOMENTUM}",
        f"KFAC.cold_updates = {COLD}",
        f"KFAC.cold_max_norm = {COLD_NORM}",
        f"KFAC.factored_damping = {factored}",
        f"KFAC.eigen_period = {period}",
    ]
    agent = build(trial, bindings, create_environment_fn=Images).agent
    losses, sizes, weights = [], [], []
    with mock.patch.object(noise, "normal", lambda _: tf.gather(VALUE_NOISE, agent.updates - 1)):
        for batch in batches():
            agent.update(batch)
            losses.append(last_loss(agent))
            sizes.append(agent.learner.step_size.numpy())
            weights.append(agent.weights.get_state())
    factors = {name: x for name, x in agent.learner.get_state().items() if "/factor_" in name}
    scales = np.array(sizes[COLD:]) / RATE
    return {"loss": np.array(losses), "trust": scales, **factors, **inputs.changes(weights)}


def explicit(name: str) -> Arrays:
    """A layer's matrix is [inputs + 1, outputs], with the bias as its last row."""
    period, factored = VARIANTS[name]
    matrices = {
        layer: np.vstack(
            [
                inputs.first_weight(f"{layer}/kernel", shape).reshape(-1, shape[-1]),
                inputs.first_weight(f"{layer}/bias", shape[-1:]),
            ]
        ).astype(float)
        for layer, shape in KERNELS.items()
    }
    factors, velocities = dict.fromkeys(KERNELS, (0, 0)), dict.fromkeys(KERNELS, 0)
    fishers, losses, scales, weights = {}, [], [], []
    for count, batch in enumerate(batches()):
        loss, gradients, estimates = _differentiate(matrices, batch, VALUE_NOISE[count])
        share = 1 / (count + 1) if count < COLD else 1 - DECAY
        for layer, new in estimates.items():
            factors[layer] = [a + share * (b - a) for a, b in zip(factors[layer], new, strict=True)]
        if count < COLD:
            norm = np.sqrt(sum(np.sum(g**2) for g in gradients.values()))
            steps, scale, rate = gradients, min(1, COLD_NORM / norm), RATE
        else:
            steps = {
                layer: np.linalg.solve(fishers[layer], g.ravel()).reshape(g.shape)
                for layer, g in gradients.items()
            }
            size = sum(RATE**2 * s.ravel() @ fishers[k] @ s.ravel() for k, s in steps.items())
            scale, rate = min(1, np.sqrt(TRUST / size)), RATE * (1 - MOMENTUM)
            scales.append(scale)
        for layer, step in steps.items():
            velocities[layer] = MOMENTUM * velocities[layer] * (count != COLD) + scale * step
            matrices[layer] = matrices[layer] - rate * velocities[layer]
        if count + 1 >= COLD and (count + 1 - COLD) % period == 0:
            fishers = {k: _damped(*pair, factored) for k, pair in factors.items()}
        losses.append(loss)
        kernels = {f"{k}/kernel": m[:-1].reshape(KERNELS[k]) for k, m in matrices.items()}
        weights.append(kernels | {f"{k}/bias": m[-1] for k, m in matrices.items()})
    outputs = {"loss": np.array(losses), "trust": np.array(scales), **inputs.changes(weights)}
    for layer, (a, g) in factors.items():
        outputs |= {f"{layer}/factor_a": a, f"{layer}/factor_g": g}
    return outputs


def _damped(a: np.ndarray, g: np.ndarray, factored: bool) -> np.ndarray:
    """Factored damping is that of Martens and Grosse (2015), section 6.3."""
    if not factored:
        return np.kron(a, g) + DAMPING * np.eye(len(a) * len(g))
    balance, root = np.sqrt(np.diag(a).mean() / np.diag(g).mean()), np.sqrt(DAMPING)
    return np.kron(a + balance * root * np.eye(len(a)), g + root / balance * np.eye(len(g)))


def _differentiate(matrices: Arrays, batch: RolloutBatch, value_noise: np.ndarray) -> tuple:
    """Gives the loss and, for each layer, its gradient and the batch's two factors."""
    rows = {}

    def affine(layer, x):
        rows[layer] = np.hstack([x, np.ones((len(x), 1))])
        return rows[layer] @ matrices[layer]

    blocks = batch.observation["picture_0"].reshape(ROLLOUT, 2, 2, 3, 2, 2) / 255
    maps = np.tanh(affine("conv_0", blocks.swapaxes(2, 3).reshape(-1, 8)))  # A row for each patch.
    hidden = np.tanh(affine("dense_0", maps.reshape(ROLLOUT, -1)))
    policy, value = softmax(affine("policy", hidden), axis=1), affine("value", hidden)

    def backward(by_logits, by_value):
        """Gives each sample's gradient at each layer's pre-activations."""
        heads = by_logits @ matrices["policy"][:-1].T + by_value @ matrices["value"][:-1].T
        dense = heads * (1 - hidden**2)
        conv = (dense @ matrices["dense_0"][:-1].T).reshape(maps.shape) * (1 - maps**2)
        return {"conv_0": conv, "dense_0": dense, "policy": by_logits, "value": by_value}

    taken, logs = np.eye(ACTIONS)[batch.action], np.log(policy)
    advantage, error = batch.advantage[:, None], value - batch.target[:, None]
    entropy = -np.sum(policy * logs, axis=1, keepdims=True)
    losses = (
        -advantage * logs[taken == 1, None] + VALUE_WEIGHT * error**2 - ENTROPY_WEIGHT * entropy
    )
    by_logits = -advantage * (taken - policy) + ENTROPY_WEIGHT * policy * (logs + entropy)
    of_loss = backward(by_logits, 2 * VALUE_WEIGHT * error)
    # As in Baselines, the value's log-likelihood is its squared error without a Gaussian's 1/2.
    of_likelihood = backward(taken - policy, 2.0 * value_noise[:, None])
    gradients = {layer: rows[layer].T @ d / ROLLOUT for layer, d in of_loss.items()}
    factors = {
        k: (rows[k].T @ rows[k] / len(d), d.T @ d / ROLLOUT) for k, d in of_likelihood.items()
    }
    return losses.mean(), gradients, factors
