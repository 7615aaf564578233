"""Measures what a Pong transition costs in memory and on disk, and how long a checkpoint takes.

    python -m benchmarks.replay_size

A random player's 20,000 steps, over and over, fill a DQN agent's replay. Each timed checkpoint
follows 16,384 new steps.
"""

import statistics
import tempfile
import time
from pathlib import Path

import dopa_ext
from benchmarks.memory import own_bytes
from dopa_ext.replay.storage import SEGMENT_SIZE
from dopa_ext.runs.checkpoints import Checkpoints

RAW_BYTES = 84 * 84


def main() -> None:
    bindings = ["DQNAgent.min_replay_history = 1e9", "Runner.evaluation_steps = 0", "Runner.seed=0"]
    dopa_ext.load_gin_configs("configs/dqn/atari.gin", bindings)
    runner = dopa_ext.Runner(None)
    agent = runner.agent
    steps = [runner.training.step()[0]._replace(extras={}) for _ in range(20_000)]
    with tempfile.TemporaryDirectory() as folder:
        checkpoints = Checkpoints(Path(folder))

        def play_and_save(until: int) -> float:
            while agent.steps < until:
                agent.observe(steps[agent.steps % len(steps)])
            start = time.perf_counter()
            policy = {"config": "", "weights": agent.weights.get_state()}
            checkpoints.save(policy, agent.get_state(), is_best=False)
            return time.perf_counter() - start

        for _ in range(3):  # These saves put their own buffers into the baseline.
            play_and_save(0)
        empty = own_bytes()
        print("| Transitions | Bytes in memory | Bytes on disk | Of raw frames | Checkpoint |")
        print("|---|---|---|---|---|")
        for size in (100_000, 1_000_000):
            seconds = [play_and_save(size - i * SEGMENT_SIZE) for i in (3, 2, 1, 0)][1:]
            memory = (own_bytes() - empty) / size
            files = list(checkpoints.folder.glob("*.replay-*"))
            disk = sum(path.stat().st_size for path in files) / (len(files) * SEGMENT_SIZE)
            print(
                f"| {size:,} | {memory:.0f} | {disk:.0f} | {disk / RAW_BYTES:.1%} "
                f"| {statistics.median(seconds):.2f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main()
