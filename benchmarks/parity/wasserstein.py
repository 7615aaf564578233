"""FQF's proposal beside gradient descent on the 1-Wasserstein distance, found by quadrature.

Proposition 1 of Yang et al. (2019) assumes that quantiles rise, so the network is given weights
for which they do, and only the proposal learns.
"""

import functools

import numpy as np
from scipy.special import softmax

from benchmarks.parity import inputs
from benchmarks.parity.inputs import ACTIONS, BATCH, FEATURES, UPDATES, Arrays
from benchmarks.parity.runners import Trial, build, set_weights
from dopa_ext.replay.buffer import Batch

FRACTIONS, WIDTH, RATE = 5, 6, 0.1
LEAST_PROBABILITY = 1e-5  # Each fraction is at least this wide.
SHAPES = {"dense_0": (FEATURES, WIDTH), "embedding": (2, WIDTH), "head": (WIDTH, WIDTH)}
SHAPES |= {"output": (WIDTH, ACTIONS), "proposal": (WIDTH, FRACTIONS)}
STATES = inputs.stream("states").normal(size=(UPDATES, BATCH, FEATURES)).astype(np.float32)
TAKEN = inputs.stream("taken").randint(ACTIONS, size=(UPDATES, BATCH))


def rising_weights() -> Arrays:
    weights = {}
    for layer, shape in SHAPES.items():
        for name, own in ((f"{layer}/kernel", shape), (f"{layer}/bias", shape[1:])):
            drawn = inputs.first_weight(name, own)
            weights[name] = np.abs(drawn) if layer in ("head", "output") else drawn
    # Each gate is 2 - cos(pi tau) + cos(2 pi tau) / 5, which is positive and rises.
    weights["embedding/kernel"][:], weights["embedding/bias"][:] = [[-1], [0.2]], 2
    return weights


def ours(trial: Trial) -> Arrays:
    bindings = [
        "create_agent.agent_name = 'fqf'",
        "FQFAgent.network = @MLP",
        f"MLP.hidden_sizes = [{WIDTH}, {WIDTH}]",
        f"FQFAgent.num_fractions = {FRACTIONS}",
        "FQFAgent.quantile_embedding_dim = 2",
        "FQFAgent.max_fraction = 1.0",
        "FQFAgent.fraction_loss = 'direct'",
        "FQFAgent.entropy_coefficient = 0.0",
        "FQFAgent.fraction_optimizer = @SGD",
        f"FQFAgent.fraction_learning_rate = {RATE}",
        "Adam.learning_rate = 0",
        "ReplayBuffer.max_capacity = 1000",
    ]
    create = functools.partial(inputs.Scripted, False)
    agent, history = build(trial, bindings, create_environment_fn=create).agent, []
    set_weights(agent, rising_weights())
    ones = np.ones(BATCH, np.float32)
    for states, actions in zip(STATES, TAKEN, strict=True):
        shown = {"vector": states}
        agent.update(Batch(shown, actions, ones, ones, shown, ones, np.arange(BATCH)))
        history.append({n: w for n, w in agent.weights.get_state().items() if "proposal" in n})
    return inputs.changes(history)


def by_quadrature(name: str) -> Arrays:
    weights, history = {n: w.astype(float) for n, w in rising_weights().items()}, []
    nodes, shares = np.polynomial.legendre.leggauss(12)

    def affine(layer, x):
        return x @ weights[f"{layer}/kernel"] + weights[f"{layer}/bias"]

    def distance(logits, features, action):
        """Eq. 2. Each half of a fraction is integrated apart, since a kink lies between."""

        def quantile(taus):
            gates = affine("embedding", np.cos(np.pi * taus[..., None] * [1, 2])).clip(0)
            return affine("output", affine("head", gates * features).clip(0))[..., action]

        widths = (1 - FRACTIONS * LEAST_PROBABILITY) * softmax(logits) + LEAST_PROBABILITY
        midpoints = np.cumsum(widths) - widths / 2
        offsets = widths[:, None] / 4 * np.concatenate([nodes - 1, nodes + 1])
        errors = np.abs(quantile(midpoints[:, None] + offsets) - quantile(midpoints)[:, None])
        return widths / 4 @ errors @ np.tile(shares, 2)

    for states, actions in zip(STATES, TAKEN, strict=True):
        features = affine("dense_0", states).clip(0)
        samples = zip(affine("proposal", features), features, actions, strict=True)
        nudges = 1e-5 * np.eye(FRACTIONS)
        rises = [
            [distance(logits + nudge, *own) - distance(logits - nudge, *own) for nudge in nudges]
            for logits, *own in samples
        ]
        by_logits = np.array(rises) / 2e-5 / BATCH
        weights["proposal/kernel"] = weights["proposal/kernel"] - RATE * features.T @ by_logits
        weights["proposal/bias"] = weights["proposal/bias"] - RATE * by_logits.sum(axis=0)
        history.append({n: w for n, w in weights.items() if "proposal" in n})
    return inputs.changes(history)
