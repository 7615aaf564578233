"""Runs `train` with these flags. At each iteration's end it prints the time, score and memory.

    python -m benchmarks.watch --base_dir runs/quick --gin_files configs/pqn/atari_quick.gin

The time is the wall clock's since the command began. The memory is the most that the process
and its workers hold in that iteration.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import psutil

from benchmarks.memory import family_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--base_dir", type=Path, required=True)
    metrics = parser.parse_known_args()[0].base_dir / "metrics.jsonl"
    if metrics.exists():
        sys.exit(f"{metrics.parent} holds a run already, so its time is unknown. Use a new one.")
    start, shown, peak, running = time.monotonic(), 0, 0, True
    process = psutil.Popen([sys.executable, "-m", "dopa_ext.train", *sys.argv[1:]])
    print("| Minutes | Steps | Training return | Evaluation return | MB |")
    while running:
        time.sleep(2)
        running, peak = process.poll() is None, max(peak, family_bytes(process))
        for line in metrics.read_text().splitlines()[shown:] if metrics.exists() else ():
            row, minutes = json.loads(line), (time.monotonic() - start) / 60
            returns = [row[key] for key in ("train_return", "eval_return")]
            scores = " | ".join("" if x is None else f"{x:.1f}" for x in returns)
            print(
                f"| {minutes:.1f} | {row['steps']:,} | {scores} | {peak / 1e6:,.0f} |", flush=True
            )
            shown, peak = shown + 1, 0
    sys.exit(process.returncode)


if __name__ == "__main__":
    main()
