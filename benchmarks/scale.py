"""Measures speed and memory at ten times the usual replay size, and number of environments.

    python -m benchmarks.scale

Both sizes live in this process and take turns. Copies of 16,384 steps of a random player fill
each replay. It needs 6 GB of memory. A size's memory is what its run adds to the process.
"""

import functools
import statistics
import time

import dopa_ext
from benchmarks.memory import own_bytes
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


def compare(title, make, size, steps):
    runners, megabytes = [], []
    for each in (size, 10 * size):
        before = own_bytes()
        runners.append(make(each))
        speed(runners[-1], steps)
        megabytes.append((own_bytes() - before) / 1e6)
    rounds = [[speed(runner, steps) for runner in runners] for _ in range(3)]
    speeds = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {title} | {' | '.join(f'{x:,.0f}' for x in (*speeds, *megabytes))} |", flush=True)
    for runner in runners:
        runner.dry_run()  # This closes the environments.


def main():
    print("| Case | Steps a second | Tenfold | MB | Tenfold |\n" + "|---" * 5 + "|")
    fast = functools.partial(runner_of, "dqn/atari fast", *GREEDY)
    speed(fast(), 64)  # TensorFlow's own first allocations would count as the first run's.
    compare("Fast DQN, environments", lambda n: fast(f"Runner.num_envs = {n}"), 4, 320)
    compare("Fast DQN, replay", with_full_replay, 10**6, 320)


if __name__ == "__main__":
    main()
