"""Times a whole sweep of short CartPole runs, in turns with the same sweep of an earlier release.

    git clone . ../earlier && git -C ../earlier checkout a2a2d75
    python -m benchmarks.sweep ../earlier

The runs train one at a time, each with a few updates and one episode of evaluation, so the figure
is what a sweep costs beside the training itself. `--runs 200` shows whether that grows linearly.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.memory import samples_until_exit

ROOT = Path(__file__).parent.parent
BINDINGS = (
    "Runner.num_iterations = 1",
    "Runner.training_steps = 100",
    "Runner.evaluation_episodes = 1",
    "DQNAgent.min_replay_history = 64",
)


def seconds_of_sweep(checkout: Path, runs: int) -> float:
    """Each checkout uses its own gin file. Python imports the package from the working folder."""
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, "-m", "dopa_ext.sweep", f"--base_dir={folder}", "--jobs=1"]
        line += ["--gin_files=configs/dqn/cartpole.gin", *(f"--gin_bindings={b}" for b in BINDINGS)]
        line.append(f"--seeds={','.join(map(str, range(runs)))}")
        # Without stored bytecode, each process would compile the package again.
        variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
        start = time.perf_counter()
        with psutil.Popen(line, cwd=checkout, env=variables, stdout=subprocess.DEVNULL) as sweep:
            megabytes = max(samples_until_exit(sweep)) / 1e6
        seconds = time.perf_counter() - start
        if sweep.returncode or len(list(Path(folder).glob("*/metrics.jsonl"))) != runs:
            sys.exit(f"The sweep of {checkout} failed.")
    print(f"{checkout}: {seconds:.1f} s, and at most {megabytes:,.0f} MB")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("earlier", type=Path, nargs="?", help="A checkout of an earlier release.")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    checkouts = [ROOT, *filter(None, [arguments.earlier])]
    turns = []
    for _ in range(arguments.repeats):
        turns.append([seconds_of_sweep(checkout, arguments.runs) for checkout in checkouts])
    ours, *earlier = map(statistics.median, zip(*turns, strict=True))
    beside = "".join(f", {ours / each:.2f} of the earlier {each:.1f} s" for each in earlier)
    print(f"sweep of {arguments.runs} runs: {ours:.1f} s{beside}")


if __name__ == "__main__":
    main()
