"""What ReDo adds to DQN's time on Pong, at its default period.

    python -m benchmarks.recycling_cost

Two whole runs differ by more than this from noise alone, so it times the recycling itself.
"""

import statistics
import time

import dopa_ext

STEPS = 400


def main() -> None:
    bindings = ["min_replay_history = 1000", "epsilon_decay_period = 1"]
    bindings = [
        *(f"DQNAgent.{b}" for b in bindings),
        "Runner.evaluation_steps = 0",
        "Runner.seed=0",
    ]
    dopa_ext.load_gin_configs("configs/redo/atari.gin", bindings)
    runner = dopa_ext.Runner(None)
    agent, period = runner.agent, runner.config.values["NeuronRecycler.reset_period"]

    def seconds_a_period(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            agent.observe(runner.training.step()[0])
        return (time.perf_counter() - start) / steps * agent.update_period * period

    seconds_a_period(1016)
    shares = []
    for number in range(1, 5):
        training, agent.updates = seconds_a_period(STEPS), number * period
        start = time.perf_counter()
        agent.dormancy.after_update()
        shares.append((time.perf_counter() - start) / training)
    units = agent.averages.drain()["recycled_units"]
    print(f"{statistics.median(shares[1:]):.2%}, recycling {units:.0f} units each time")


if __name__ == "__main__":
    main()
