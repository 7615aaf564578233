"""Times what the measures of plasticity, and ReDo, add to DQN at their default periods.

    python -m benchmarks.recycling_cost [minatar] [pong]

Noise between two whole runs would hide so small a cost, so this times the recycler's own call.
"""

import statistics
import sys
import time

import dopa_ext

# A case has a gin file, a recycler, and the steps over which training is timed.
CASES = {
    "minatar": ("configs/dqn/minatar.gin", "DormancyMonitor", 1000),
    "pong": ("configs/dqn/atari.gin", "NeuronRecycler", 400),
}


def share_added(file: str, recycler: str, steps: int) -> float:
    own = ["min_replay_history = 1000", "epsilon_decay_period = 1", f"recycler = @{recycler}"]
    bindings = [*(f"DQNAgent.{b}" for b in own), "Runner.evaluation_steps = 0", "Runner.seed = 0"]
    dopa_ext.load_gin_configs(file, bindings)
    runner = dopa_ext.Runner(None)
    agent, period = runner.agent, runner.config.values["DormancyMonitor.period"]

    def seconds_a_period(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            agent.observe(runner.training.step()[0])
        return (time.perf_counter() - start) / steps * agent.update_period * period

    seconds_a_period(1016)
    shares = []
    for number in range(1, 7):
        training, agent.updates = seconds_a_period(steps), number * period
        start = time.perf_counter()
        agent.plasticity.after_update()
        shares.append((time.perf_counter() - start) / training)
    return statistics.median(shares[1:])  # The first call includes the tracing.


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        print(f"{name}: @{CASES[name][1]} adds {share_added(*CASES[name]):.2%}", flush=True)
