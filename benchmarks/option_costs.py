"""Measures what hindsight and image augmentation add to an update, with the draw of its batch.

    python -m benchmarks.option_costs

Two agents, with and without the option, take turns in one process, so both meet the same load.
"""

import statistics
import time

import dopa_ext

NO_AUGMENTATION = "ReplayBuffer.augmentation = None"
# A case has the files and bindings with the option, those without it, and the updates in a turn.
CASES = {
    "Hindsight, `dqn/bit_flipping`": (("dqn/bit_flipping hindsight",), ("dqn/bit_flipping",), 300),
    "Hindsight, `sac/maze`": (("sac/maze hindsight",), ("sac/maze",), 100),
    "Augmentation, `rainbow/drq`": (("rainbow/drq",), ("rainbow/drq", NO_AUGMENTATION), 6),
}


def filled(files: str, *bindings: str) -> dopa_ext.Agent:
    paths = [f"configs/{name}.gin" for name in files.split()]
    dopa_ext.load_gin_configs(paths, [*bindings, "Runner.evaluation_steps = 0", "Runner.seed = 0"])
    runner = dopa_ext.Runner(None)
    for _ in range(1000):
        runner.agent.observe(runner.training.step()[0])
    return runner.agent


def seconds(agent: dopa_ext.Agent, updates: int) -> float:
    start = time.perf_counter()
    for _ in range(updates):
        agent.update(agent.sample())
    return (time.perf_counter() - start) / updates


if __name__ == "__main__":
    print("| Option | An update without it | It adds |\n|---|---|---|")
    for name, (*both, updates) in CASES.items():
        agents = [filled(*each) for each in both]
        turns = [[seconds(agent, updates) for agent in agents] for _ in range(10)][1:]
        added = statistics.median(option / plain - 1 for option, plain in turns)
        plain = statistics.median(plain for _, plain in turns)
        print(f"| {name} | {1000 * plain:.2g} ms | {added:.0%} |", flush=True)
