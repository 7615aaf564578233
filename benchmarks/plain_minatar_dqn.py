"""Trains DQN with Young and Tian's settings on Breakout, in plain PyTorch and without dopa_ext.

    .peers/sb3/bin/python benchmarks/plain_minatar_dqn.py SEED STEPS

It prints the mean training return of every 50,000 steps. Where configs/dqn/minatar_paper.gin
differs from a published curve, this tells whether the settings or our code are the cause.
"""

import copy
import sys

import numpy as np
import torch
from minatar.environments.breakout import Env
from torch import nn

CAPACITY, FIRST_UPDATE = 100_000, 5000


def main(seed: int, steps: int) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)
    rng, env = np.random.default_rng(seed), Env()
    env.random = np.random.RandomState(seed)
    layers = [nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 128), nn.ReLU()]
    online = nn.Sequential(*layers, nn.Linear(128, 6))
    target = copy.deepcopy(online)
    settings = {"lr": 2.5e-4, "alpha": 0.95, "centered": True, "eps": 0.01, "foreach": True}
    optimizer = torch.optim.RMSprop(online.parameters(), **settings)
    before, after = torch.zeros(2, CAPACITY, 4, 10, 10)
    actions, (rewards, ends) = torch.zeros(CAPACITY, dtype=torch.long), torch.zeros(2, CAPACITY)

    def observe() -> torch.Tensor:
        return torch.from_numpy(env.state()).permute(2, 0, 1).float()

    held, returns = 0, [0]
    for step in range(steps):
        row, epsilon = step % CAPACITY, max(0.1, 1 - 0.9 * (step - FIRST_UPDATE) / 1e5)
        before[row] = seen = observe()
        action = int(rng.integers(6) if rng.random() < epsilon else online(seen[None]).argmax())
        held = action if rng.random() >= 0.1 else held  # MinAtar's actions are sticky.
        reward, ended = env.act(held)
        after[row], actions[row], rewards[row], ends[row] = observe(), action, reward, float(ended)
        returns[-1] += reward
        if ended:
            env.reset()
            returns.append(0)
        if step > FIRST_UPDATE:
            rows = torch.from_numpy(rng.integers(min(step + 1, CAPACITY), size=32))
            with torch.no_grad():
                wanted = rewards[rows] + 0.99 * (1 - ends[rows]) * target(after[rows]).amax(1)
            values = online(before[rows]).gather(1, actions[rows, None])[:, 0]
            optimizer.zero_grad()
            nn.functional.smooth_l1_loss(values, wanted).backward()
            optimizer.step()
            if step % 1000 == 0:
                target.load_state_dict(online.state_dict())
        if (step + 1) % 50_000 == 0:
            print(f"{step + 1:,}: {np.mean(returns[:-1]):.3f}", flush=True)
            returns = returns[-1:]


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
