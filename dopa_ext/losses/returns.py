"""Returns over a rollout, computed on NumPy arrays [time, environments]."""

import numpy as np

from dopa_ext.losses.shapes import shapes


@shapes(rewards="time envs", next_values="time envs", terminated="time envs", truncated="time envs")
def lambda_returns(
    rewards: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    gamma: float,
    lambda_: float,
) -> np.ndarray:
    """Gives the lambda-returns (Sutton and Barto, 2018, eq. 12.18) as [time, environments].

    G_t = r_t + gamma ((1 - lambda) V(s'_t) + lambda G_(t+1)), and G - V(s) is the advantage of
    Schulman et al. (2016), eq. 16. A truncation, like the rollout's end, bootstraps wholly from
    V(s'). A termination does not bootstrap.
    """
    discounts = gamma * ~terminated
    traces = lambda_ * ~truncated
    traces[-1] = 0
    returns = rewards + discounts * (1 - traces) * next_values
    carried = discounts * traces
    for t in range(len(returns) - 2, -1, -1):
        returns[t] += carried[t] * returns[t + 1]
    return returns.astype(np.float32)


@shapes(values="...", targets="...")
def explained_variance(values: np.ndarray, targets: np.ndarray) -> float:
    """Gives 1 for perfect values, and 0 where the values or the targets are constant."""
    variance = np.var(targets, dtype=np.float64)
    return float(1 - np.var(targets - values, dtype=np.float64) / variance) if variance else 0.0
