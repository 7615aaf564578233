"""The time and memory that a data set of Pong frames takes to load. It needs 7 GB of disk.

    python -m benchmarks.loading

Each size is one real `train --dry_run`, less the time of one with a single episode.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.random_play import write_random_play
from dopa_ext.envs.atari import create_atari_environment


def load(steps: int) -> tuple[float, float]:
    """Seconds, and the process's peak in MB."""
    with tempfile.TemporaryDirectory() as folder:
        env = create_atari_environment()
        data = write_random_play(Path(folder, "pong"), env, steps, min(steps, 10_000))
        flags = ["--gin_files=configs/dqn/atari.gin", f"--gin_bindings=Runner.dataset='{data}'"]
        start, quiet = time.perf_counter(), dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        process = subprocess.Popen(
            [sys.executable, "-m", "dopa_ext.train", "--dry_run", *flags], **quiet
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"Loading {steps:,} steps failed.")
        return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    start_up, _ = load(1)
    print("| Frames | Seconds | Peak MB |\n|---|---|---|")
    for size in (250_000, 1_000_000):
        seconds, peak = load(size)
        print(f"| {size:,} | {seconds - start_up:.0f} | {peak:,.0f} |", flush=True)
