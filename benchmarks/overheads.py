"""What the checks and the bookkeeping cost.

python -m benchmarks.overheads contract    # Its share of a dqn_cartpole step.
python -m benchmarks.overheads iterations  # One iteration's, after 100 and after 10,000.
python -m benchmarks.overheads sweep [N]   # Memory while N configurations are checked.
"""

import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil

import dopa_ext
from benchmarks.memory import samples_until_exit
from benchmarks.scale import GREEDY, runner_of, speed
from dopa_ext.envs import sources

CARTPOLE = "configs/dqn/cartpole.gin"


def contract():
    """Two whole runs differ by more than this from noise, so it times the check in its place."""
    runner = runner_of("dqn/cartpole", *GREEDY)
    checker, spent = runner.training.env.batch._observations, [0.0]

    def timed(function):
        def call(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            spent[0] += time.perf_counter() - start
            return result

        return call

    checker.write, sources.read_step = timed(checker.write), timed(sources.read_step)
    shares = []
    for _ in range(6):
        spent[0] = 0.0
        rate = speed(runner, 5000)
        shares.append(spent[0] / 5000 * rate)
    print(f"{statistics.median(shares[1:]):.2%} of a step, at {rate:,.0f} steps a second")


def seconds_an_iteration(folder, last):
    """Of one step each, without an update, so that all is overhead."""
    times = []

    class Clock(dopa_ext.Hook):
        def on_iteration(self, metrics):
            times.append(time.perf_counter())

    bindings = ["training_steps = 1", "evaluation_steps = 0", f"num_iterations = {last}"]
    bindings = [*(f"Runner.{each}" for each in bindings), "ReplayBuffer.max_capacity = 50"]
    dopa_ext.load_gin_configs(CARTPOLE, [*bindings, "DQNAgent.update_period = 1_000_000"])
    dopa_ext.Runner(folder, hooks=[Clock]).run_experiment()
    return np.diff(times).mean()


def iterations():
    rounds = []
    with tempfile.TemporaryDirectory() as long, tempfile.TemporaryDirectory() as short:
        seconds_an_iteration(long, 10_000)
        for turn in range(1, 6):
            seconds_an_iteration(f"{short}/{turn}", 68)
            early = seconds_an_iteration(f"{short}/{turn}", 132)
            rounds.append((early, seconds_an_iteration(long, 10_000 + 64 * turn)))
    early, late = map(statistics.median, zip(*rounds, strict=True))
    print(f"{early * 1e3:.1f} ms at 100, {late * 1e3:.1f} ms at 10,000: {late / early:.2f} times")


def sweep(count="10000"):
    rates = [(i + 1) / 1e8 for i in range(100)], list(range(1, int(count) // 100 + 1))
    line = [sys.executable, "-m", "dopa_ext.sweep", "--dry_run", "--gin_files", CARTPOLE]
    line += ["--grid", f"Adam.learning_rate = {rates[0]}"]
    line += ["--grid", f"DQNAgent.target_update_period = {rates[1]}"]
    start = time.monotonic()
    with psutil.Popen(line, stdout=subprocess.DEVNULL) as process:
        samples = samples_until_exit(process)
    if process.returncode:
        sys.exit("The sweep failed.")
    peaks = ", ".join(f"{part.max() / 1e6:,.0f}" for part in np.array_split(samples, 5))
    print(f"Peak MB by fifth: {peaks}, in {(time.monotonic() - start) / 60:.0f} minutes")


if __name__ == "__main__":
    {"contract": contract, "iterations": iterations, "sweep": sweep}[sys.argv[1]](*sys.argv[2:])
