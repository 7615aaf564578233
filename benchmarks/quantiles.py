"""Draws what QR-DQN, IQN and FQF learn of an exponential reward, and prints their errors.

python -m benchmarks.quantiles docs/images/quantiles.png [SEED]
"""

import sys
import tempfile

import numpy as np
from matplotlib.figure import Figure

import dopa_ext

COUNT = 8
TASK = [
    "import tests.tasks",
    "Runner.create_environment_fn = @Lottery",
    *(f"Runner.{b}" for b in ("num_iterations=1", "evaluation_steps=0")),
    "Runner.training_steps = 12_000",
    "Runner.num_envs = 4",
    "ValueAgent.min_replay_history = 100",
    "MLP.hidden_sizes = [32, 32]",
    "Adam.learning_rate = 0.03",
    "Adam.decay_steps = 'run'",
]
AGENTS = {
    "QR-DQN": ("quantile", "QuantileAgent", [f"num_atoms = {COUNT}"]),
    "IQN": ("iqn", "ImplicitQuantileAgent", [f"num_quantile_samples = {COUNT}"]),
    "FQF": (
        "fqf",
        "FQFAgent",
        [f"num_fractions = {COUNT}", "fraction_learning_rate = 1e-4", "quantile_embedding_dim = 2"],
    ),
}


def true_quantiles(taus: np.ndarray) -> np.ndarray:
    return -np.log1p(-taus)


def main(path: str, seed: str = "0") -> None:
    figure, grid = Figure((10, 3.2), layout="constrained"), (np.arange(10**5) + 0.5) / 10**5
    panels = figure.subplots(1, 3, sharey=True)
    for panel, (title, (name, cls, own)) in zip(panels, AGENTS.items(), strict=True):
        own = [f"{cls}.{binding}" for binding in [*own, "kappa = 0"]]
        own.append(f"Runner.seed = {seed}")
        dopa_ext.load_gin_configs([], [*TASK, f"create_agent.agent_name = '{name}'", *own])
        with tempfile.TemporaryDirectory() as folder:
            dopa_ext.Runner(folder).run_experiment()
            midpoints, (values,) = dopa_ext.load_policy(folder).quantiles([1.0])
        edges = [0.0]
        for midpoint in midpoints:
            edges.append(2 * midpoint - edges[-1])
        staircase = values[np.searchsorted(edges[1:-1], grid)]
        error = np.abs(staircase - true_quantiles(grid)).mean()
        print(f"{title}: 1-Wasserstein error {error:.3f}")
        panel.plot(grid, true_quantiles(grid), color="0.6", label="true")
        panel.stairs(values, edges, baseline=None, linewidth=2, label="learnt")
        panel.set(title=f"{title}: error {error:.3f}", xlabel="fraction", ylim=(0, 4.5))
    panels[0].set_ylabel("quantile of the return")
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
