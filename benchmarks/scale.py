"""Training speed at ten times the usual replay size, and number of environments.

    python -m benchmarks.scale

Both sizes live in this process and take turns. Copies of 16,384 steps of a random player fill
each replay. It needs 6 GB of memory.
"""

import statistics
import time

import dopa_ext
from dopa_ext.replay.storage import SEGMENT_SIZE

GREEDY = ["ValueAgent.epsilon_decay_period = 1", "ValueAgent.min_replay_history = 0"]


def runner_of(files, *bindings):
    files = [f"configs/{name}.gin" for name in files.split()]
    dopa_ext.load_gin_configs(files, [*bindings, "Runner.evaluation_steps = 0", "Runner.seed = 0"])
    return dopa_ext.Runner(None)


def with_full_replay(capacity):
    runner = runner_of("dqn/atari fast", *GREEDY, f"ReplayBuffer.max_capacity = {capacity}")
    storage = runner.agent.replay.storage
    while storage.end < SEGMENT_SIZE:  # At step 0, epsilon is still 1.
        storage.add(runner.training.step()[0])
    segment = storage._dump(0, SEGMENT_SIZE)
    while storage.end < capacity:
        start, storage.end = storage.end, storage.end + SEGMENT_SIZE
        storage.start = max(0, storage.end - capacity)
        storage._load({**segment, "start": start, "end": storage.end})
    return runner


def speed(runner, steps):
    agent, start = runner.agent, time.perf_counter()
    first = agent.steps
    while agent.steps < first + steps:
        agent.observe(runner.training.step()[0])
    return (agent.steps - first) / (time.perf_counter() - start)


def compare(title, runners, steps):
    rounds = [[speed(runner, steps) for runner in runners] for _ in range(4)][1:]
    usual, tenfold = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {title} | {usual:,.0f} | {tenfold:,.0f} | {tenfold / usual:.2f} |", flush=True)
    for runner in runners:
        runner.dry_run()  # Closes the environments.


def main():
    print("| Case | Usual | Tenfold | Ratio |\n|---|---|---|---|")
    compare("Fast DQN, replay", [with_full_replay(size) for size in (10**6, 10**7)], 320)
    fast = [runner_of("dqn/atari fast", *GREEDY, f"Runner.num_envs = {n}") for n in (4, 40)]
    compare("Fast DQN, environments", fast, 320)
    quick = [runner_of("pqn/atari_quick", f"Runner.num_envs = {n}") for n in (32, 320)]
    compare("Quick PQN, environments", quick, 2560)


if __name__ == "__main__":
    main()
