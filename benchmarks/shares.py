"""Where the time of each case goes, and its share of the machine's matrix-multiply rate.

    python -m benchmarks.shares [SUBJECT ...]

Operations are counted from the shapes in the traced graphs: products and convolutions, forwards
and backwards. The rate is that of a large product in TensorFlow, timed in turns with the case.
"""

import collections
import math
import statistics
import sys
import time
from unittest import mock

import dopa_ext
from benchmarks.speed import SUBJECTS
from dopa_ext.compute import compiled, shortcuts
from dopa_ext.compute.backend import tf
from dopa_ext.compute.context import LEARNING
from dopa_ext.envs.workers import Worker
from dopa_ext.optim.kfac import KFACLearner
from dopa_ext.replay.buffer import ReplayBuffer
from dopa_ext.replay.storage import Storage

STEPS = {"dqn": 128, "fast dqn": 256, "rainbow": 128, "iqn": 16, "fqf": 16, "acktr": 3200}
# Their arithmetic is too little to matter, and is not counted.
SMALL = {"host": 3000, "fast host": 4000, "ppo": 40_960, "vectorized ppo": 81_920}
SMALL["dqn cartpole"] = 8000
STEPS |= {"dqn minatar": 8000, "dqn minatar, dense": 6000, "rainbow minatar": 3000}
STEPS |= {"td3": 400, "sac": 300, **SMALL}
PARTS = ("Update", "Acting", "Environment", "Checks", "Replay or inverses", "Rest")


def product_rate(side=2048):
    matrix = tf.random.normal([side, side])
    start = time.perf_counter()
    for _ in range(3):
        tf.matmul(matrix, matrix)
    return 3 * 2 * side**3 / (time.perf_counter() - start)


def operations(graph):
    """Floating-point operations, of the products and convolutions that the function needs."""
    needed, total = {tensor.op for tensor in graph.outputs} | set(graph.control_outputs), 0
    for op in reversed(graph.get_operations()):
        if op not in needed:
            continue
        needed.update([tensor.op for tensor in op.inputs], op.control_inputs)
        shapes = [tensor.shape for tensor in (*op.inputs, *op.outputs)]
        if op.type == "MatMul":
            total += 2 * math.prod(shapes[2]) * shapes[0][0 if op.get_attr("transpose_a") else 1]
        elif op.type.startswith("Conv2D"):
            kernel = shapes[3] if op.type == "Conv2DBackpropFilter" else shapes[1]
            total += 2 * math.prod(shapes[2]) * math.prod(kernel[:3])
    return total


def live_units(agent):
    """How many of the torso's features IQN or FQF keeps, on one of its batches."""
    return len(shortcuts.live_units(agent.model.features(agent.sample().observation)))


def operations_in(function, arguments, live):
    """A new trace with fixed shapes, for that many live features."""
    xla = function._workload.prefers_xla(tuple(x.shape for x in tf.nest.flatten(arguments)))
    with mock.patch.object(shortcuts, "live_units", lambda _: tf.range(live)):
        return operations(function.trace(arguments, xla).graph)


def measure(name):
    subject, steps = SUBJECTS[name], STEPS[name]
    files = [f"configs/{file}.gin" for file in subject.files.split()]
    dopa_ext.load_gin_configs(files, [*subject.bindings, "Runner.evaluation_steps = 0"])
    runner, seconds, calls = dopa_ext.Runner(None, seed=0), collections.Counter(), []
    agent = runner.agent

    def play(count):
        end, start = agent.steps + count, time.perf_counter()
        while agent.steps < end:
            agent.observe(runner.training.step()[0])
        return time.perf_counter() - start

    def timed(owner, method, part=None):
        original = getattr(owner, method)

        def call(self, *arguments):
            start = time.perf_counter()
            result = original(self, *arguments)
            kind = part or ("Update" if self._function.__self__._mode is LEARNING else "Acting")
            seconds[kind] += time.perf_counter() - start
            if part is None:
                calls.append((self, arguments))
            return result

        return mock.patch.object(owner, method, call)

    play(subject.warm_up * subject.steps + min(steps, 320))
    envs = runner.training.env
    rates, totals = [product_rate()], []
    with (
        timed(compiled.Compiled, "__call__"),
        timed(type(envs), "step", "Checks"),
        timed(type(envs.env), "step", "Environment"),
        timed(Worker, "receive", "Environment"),
        timed(ReplayBuffer, "prefetch", "Replay or inverses"),
        timed(Storage, "add", "Replay or inverses"),
        timed(ReplayBuffer, "batch", "Replay or inverses"),
        timed(KFACLearner, "refresh", "Replay or inverses"),
    ):
        for _ in range(3 if steps < 1000 else 1):
            totals.append(play(steps))
            rates.append(product_rate())
    live = live_units(agent) if name in ("iqn", "fqf") else 0
    counts = collections.Counter(function for function, _ in calls)
    counted = {} if name in SMALL else dict(calls)
    work = sum(counts[f] * operations_in(f, arguments, live) for f, arguments in counted.items())
    seconds["Checks"] -= seconds["Environment"]
    total, rate = sum(totals), statistics.median(rates)
    seconds["Rest"] = total - sum(seconds.values())
    runner.dry_run()  # Closes the environments.
    cells = [f"{work / steps / len(totals) / 1e9:.3g}", f"{work / total / 1e9:.0f}"]
    cells += [f"{rate / 1e9:.0f}", f"{work / total / rate:.0%}"]
    cells = cells if work else [""] * len(cells)
    cells += [f"{seconds[part] / total:.0%}" for part in PARTS]
    print(f"| {name} | {' | '.join(cells)} |", f"{live} live features" if live else "", flush=True)


if __name__ == "__main__":
    print("| Subject | GFLOP a step | GFLOP/s | Machine | Share |", " | ".join(PARTS), "|")
    for name in sys.argv[1:] or STEPS:
        measure(name)
