"""Measures the time and memory of loading a data set of Pong frames. It needs 9 GB of disk.

    python -m benchmarks.loading

Each size is one real `train --dry_run`. The time of one with a single episode is subtracted, so
that starting Python does not count.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.random_play import write_random_play
from dopa_ext.envs.atari import create_atari_environment

SIZES = (1, 250_000, 1_000_000)


def load(data: Path) -> tuple[float, float]:
    """Gives the seconds, and the process's peak memory in MB."""
    flags = ["--gin_files=configs/dqn/atari.gin", f"--gin_bindings=Runner.dataset='{data}'"]
    start, quiet = time.perf_counter(), dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    process = subprocess.Popen(
        [sys.executable, "-m", "dopa_ext.train", "--dry_run", *flags], **quiet
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Loading {data} failed.")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        env = create_atari_environment()
        smallest, *others = [
            write_random_play(Path(folder, f"pong_{size}"), env, size, min(size, 10_000))
            for size in SIZES
        ]
        print("| Frames | Seconds | Peak MB |\n|---|---|---|", flush=True)
        start_up, _ = load(smallest)
        for size, data in zip(SIZES[1:], others, strict=True):
            seconds, peak = load(data)
            print(f"| {size:,} | {seconds - start_up:.0f} | {peak:,.0f} |", flush=True)
