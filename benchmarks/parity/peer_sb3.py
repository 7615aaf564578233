"""Runs in Stable-Baselines3's environment, and saves what its code computes for each case.

python -m benchmarks.parity.peer_sb3 FOLDER CHECKOUT CASE ...
"""

import importlib.metadata
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution

from benchmarks.parity import inputs
from benchmarks.parity.inputs import ROLLOUT, UPDATES

LAYERS = {
    "mlp_extractor.policy_net.0": "dense_0",
    "mlp_extractor.value_net.0": "value_dense_0",
    "action_net": "policy",
    "value_net": "value",
}
NAMES = {"log_std": "log_std/bias"}
for theirs, ours in LAYERS.items():
    NAMES |= {f"{theirs}.weight": f"{ours}/kernel", f"{theirs}.bias": f"{ours}/bias"}


def train(algorithm, continuous, rollouts, policy, **settings):
    """Runs its own loop, from acting to the optimizer's step."""
    model = algorithm(
        "MlpPolicy",
        inputs.Scripted(continuous),
        n_steps=ROLLOUT,
        gamma=0.9,
        ent_coef=0.01,
        policy_kwargs={"net_arch": [16], **policy},
        device="cpu",
        **settings,
    )
    # A transposed view has our order of axes, and shares the parameter's memory.
    views = {NAMES[name]: w.detach().numpy().T for name, w in model.policy.named_parameters()}
    for name, view in views.items():
        view[:] = inputs.first_weight(name, view.shape)
    losses, weights, noise, backward = (
        [],
        [],
        inputs.action_noise(continuous),
        torch.Tensor.backward,
    )
    model.policy.optimizer.register_step_post_hook(
        lambda *_: weights.append({name: view.copy() for name, view in views.items()})
    )

    def noted(loss):
        losses.append(loss.item())
        backward(loss)

    def sample(self):
        own, draws = self.distribution, torch.from_numpy(next(noise))
        return own.loc + own.scale * draws if continuous else (own.logits + draws).argmax(dim=1)

    distribution = DiagGaussianDistribution if continuous else CategoricalDistribution
    with (
        mock.patch.object(torch.Tensor, "backward", noted),
        mock.patch.object(distribution, "sample", sample),
        mock.patch.object(np.random, "permutation", inputs.stream("minibatches").permutation),
    ):
        model.learn(rollouts * ROLLOUT)
    return {"loss": np.array(losses), **inputs.changes(weights)}


def a2c(continuous, optimizer, rate, **settings):
    policy = {"optimizer_class": optimizer, "optimizer_kwargs": settings}
    return train(A2C, continuous, UPDATES, policy, learning_rate=rate)


CASES = {
    "acktr_loss": lambda: a2c(False, torch.optim.SGD, 0.03, momentum=0.9),
    "acktr_gaussian_loss": lambda: a2c(True, torch.optim.SGD, 0.03, momentum=0.9),
    # This is Young and Tian's optimizer.
    "a2c": lambda: a2c(False, torch.optim.RMSprop, 2.5e-4, alpha=0.95, eps=0.01, centered=True),
    # The rate is so large that ratios reach their clip.
    "ppo": lambda: train(PPO, False, 5, {}, learning_rate=0.03, n_epochs=2, batch_size=8),
}

if __name__ == "__main__":
    folder, _, *chosen = sys.argv[1:]
    packages = ("stable-baselines3", "torch")
    source = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    for case in chosen:
        np.savez(Path(folder, f"{case}.npz"), source=source, **CASES[case]())
