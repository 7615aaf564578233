"""Builds and runs experiments, in this process or as a user's command."""

import contextlib
import io
import itertools
import json
import logging
import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import dopa_ext
from dopa_ext.agents.bases.replay_agent import ReplayAgent
from dopa_ext.agents.bases.value_agent import ValueAgent
from dopa_ext.agents.registry import AGENTS, agent_class
from dopa_ext.compute.backend import tf
from dopa_ext.compute.compiled import Compiled
from dopa_ext.configuration import gin_state, loading
from dopa_ext.core.signals import stop_signals
from dopa_ext.envs.contract import ObservationBuffer
from dopa_ext.experiment.rollout import Rollout
from dopa_ext.replay.buffer import Batch
from dopa_ext.runs.checkpoints import Checkpoints

ROOT = Path(__file__).parent.parent
# Each shipped agent, under one name. Tests register agents of their own.
ALL_SHIPPED = {name: cls for name, cls in AGENTS.items() if name != "implicit_quantile"}
OFFLINE = {n: cls for n, cls in ALL_SHIPPED.items() if issubclass(cls, dopa_ext.OfflineAgent)}
SHIPPED = {name: cls for name, cls in ALL_SHIPPED.items() if name not in OFFLINE}  # These play.
CONTROL = {n for n, cls in SHIPPED.items() if issubclass(cls, dopa_ext.ActorCriticAgent)}
_SMALLER = {
    "iqn": ["num_tau_samples = 8", "num_tau_prime_samples = 6", "num_quantile_samples = 4"],
    "fqf": ["num_fractions = 8"],
    "spr": ["jumps = 2"],
    "quantile": ["num_atoms = 8"],
    "drqn": ["sequence_length = 3", "burn_in = 1"],
    "pqn": ["minibatch_size = 20", "epsilon_decay_period = 2000"],
    "ppo": ["minibatch_size = 20"],
}


def each_agent(base=dopa_ext.Agent, quick=("dqn", "fqf", "td3", "acktr")):
    """Runs a test for every shipped agent of that base. All but the `quick` ones are slow."""
    cases = [
        pytest.param(name, marks=() if name in quick else pytest.mark.slow)
        for name, cls in SHIPPED.items()
        if issubclass(cls, base)
    ]
    return pytest.mark.parametrize("name", cases)


def tiny(agent="dqn", task="Matching"):
    """Bindings under which any registered agent learns a tiny task within a few seconds."""
    cls = agent_class(agent)
    bindings = [
        "import tests.tasks",
        f"create_agent.agent_name = '{agent}'",
        "Runner.seed = 0",
        "Runner.num_iterations = 1",
        "Runner.training_steps = 200",
        "Runner.evaluation_steps = 0",
        "Agent.gamma = 0.5",
        "Agent.network = @MLP",
        "MLP.hidden_sizes = [16, 16]",
        *([f"Runner.create_environment_fn = @{task}"] if task else []),
        *(f"{cls.__name__}.{binding}" for binding in _SMALLER.get(agent, ())),
    ]
    if cls.optimizer.__name__ != "KFAC":
        bindings.append(f"{cls.optimizer.__name__}.learning_rate = 0.005")
    if issubclass(cls, dopa_ext.OnPolicyAgent):
        return [*bindings, "OnPolicyAgent.rollout_steps = 40"]
    if not issubclass(cls, ReplayAgent):
        return bindings
    bindings += ["ReplayAgent.min_replay_history = 50", "ReplayBuffer.max_capacity = 2000"]
    if issubclass(cls, ValueAgent):
        bindings += [
            "ValueAgent.target_update_period = 40",
            "ValueAgent.epsilon_decay_period = 500",
        ]
    return bindings


def without(bindings, *words):
    """Drops the bindings that hold one of these words, since a run refuses those it cannot use."""
    return [binding for binding in bindings if not any(word in binding for word in words)]


def quick(agent, subclass=None):
    """Bindings for one update at every fourth step, from the start. `subclass` takes its place."""
    name = agent
    if subclass is not None:
        dopa_ext.register_agent(name := "own")(subclass)
    cls = agent_class(name)
    smaller = [b.replace(f"'{agent}'", f"'{name}'") for b in without(tiny(agent), "minibatch")]
    if issubclass(cls, dopa_ext.ActorCriticAgent):
        smaller.append("Matching.continuous = True")
    if issubclass(cls, ReplayAgent):
        periods = ["min_replay_history = 0", "update_period = 4"]
        return [*smaller, *(f"ReplayAgent.{b}" for b in periods), "ReplayBuffer.batch_size = 8"]
    if hasattr(cls, "num_epochs"):
        smaller.append(f"{cls.__name__}.num_epochs = 1")
    return (
        [*smaller, "OnPolicyAgent.rollout_steps = 4"] if hasattr(cls, "rollout_steps") else smaller
    )


def tiny_offline(agent, data, task="Matching"):
    """As `tiny`, for any replay agent that learns from the data set at `data`."""
    idle = ["min_replay_history", "epsilon_decay_period", *["gamma"] * (agent == "bc")]
    return [*without(tiny(agent, task), *idle), f"Runner.dataset = {str(data)!r}"]


def build(*bindings, base_dir=None, files=(), **arguments):
    dopa_ext.load_gin_configs(files, bindings)
    return dopa_ext.Runner(base_dir, **arguments)


def train(base_dir, *bindings, allow_changed_config=False, **arguments):
    runner = build(*bindings, base_dir=base_dir, **arguments)
    runner.run_experiment(allow_changed_config)
    return runner


def play(runner, steps):
    """Trains without a run folder. Returns the transitions."""
    transitions = []
    for _ in range(steps):
        transitions.append(runner.training.step()[0])
        runner.agent.observe(transitions[-1])
    return transitions


def train_until_stopped(base_dir, *bindings, calls, number=signal.SIGTERM, **arguments):
    """Trains, and sends this process a signal during that call of `Rollout.step`."""
    step, counter = Rollout.step, itertools.count(1)

    def stopping(rollout):
        if next(counter) == calls:
            signal.raise_signal(number)
        return step(rollout)

    with mock.patch.object(Rollout, "step", stopping), pytest.raises(SystemExit) as stop:
        train(base_dir, *bindings, **arguments)
    assert stop.value.code == 128 + number


def spied_traces():
    return mock.patch.object(Compiled, "trace", autospec=True, side_effect=Compiled.trace)


def refusal(*bindings, **arguments):
    with pytest.raises(dopa_ext.ConfigError) as error:
        build(*bindings, **arguments)
    return error.value.message


def metrics(base_dir):
    """Without the keys that depend on the clock."""
    rows = map(json.loads, (Path(base_dir) / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in row.items() if "second" not in key} for row in rows]


def weights(base_dir):
    return Checkpoints(Path(base_dir)).load_policy("latest")[0]["weights"]


def assert_same_run(first, second):
    assert metrics(first) == metrics(second)
    np.testing.assert_equal(weights(first), weights(second))


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def command(module, *arguments, bindings=()):
    flags = [part for binding in bindings for part in ("--gin_bindings", binding)]
    return [sys.executable, "-m", f"dopa_ext.{module}", *map(str, arguments), *flags]


def environment():
    return {**os.environ, "PYTHONPATH": str(ROOT)}


def run(module, *arguments, bindings=(), **options):
    line = command(module, *arguments, bindings=bindings)
    return subprocess.run(line, capture_output=True, text=True, env=environment(), **options)


def run_here(module, *arguments, bindings=(), cwd="."):
    """Does what `run` does, in this process, which spares the import of TensorFlow.

    Use `run` where the process is the point: for signals, native output, the number of threads,
    or a user's module, which would stay imported.
    """
    line = command(module, *arguments, bindings=bindings)
    with contextlib.ExitStack() as stack:
        for number in stop_signals():
            stack.callback(signal.signal, number, signal.getsignal(number))
        stack.callback(logging.root.setLevel, logging.root.level)
        stack.enter_context(mock.patch.object(logging.root, "handlers", []))
        stack.enter_context(mock.patch.dict(os.environ, environment()))
        stack.enter_context(gin_state.isolated())
        stack.enter_context(mock.patch.object(loading, "_loaded", loading.loaded()))
        stack.enter_context(contextlib.chdir(cwd))
        stack.enter_context(mock.patch.object(sys, "argv", line[2:]))
        stdout = stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stderr = stack.enter_context(contextlib.redirect_stderr(io.StringIO()))
        with pytest.raises(SystemExit) as ending:
            runpy.run_module(line[2], run_name="__main__")  # Each call defines its flags anew.
    return subprocess.CompletedProcess(
        line, ending.value.code, stdout.getvalue(), stderr.getvalue()
    )


def batch(size=1, width=2, reward=0.0, discount=0.0, action=0):
    """Tensors for a loss. Observations are random vectors."""
    now, later = np.random.default_rng(0).normal(size=(2, size, width)).astype(np.float32)
    floats = [np.broadcast_to(np.float32(value), size) for value in (reward, discount, 1)]
    arrays = Batch(
        {"vector": now},
        np.broadcast_to(action, size),
        *floats[:2],
        {"vector": later},
        floats[2],
        np.arange(size),
    )
    return tf.nest.map_structure(tf.constant, arrays)


def update(agent, sample):
    """One update on a batch of tensors. Gives each sample's loss."""
    return agent.update(tf.nest.map_structure(np.array, sample))


def fix_outputs(layer, values):
    """Makes a layer give `values`, whatever its input."""
    layer.kernel.assign(tf.zeros_like(layer.kernel))
    layer.bias.assign(np.ravel(values).astype(np.float32))


def kill(layer, unit):
    """Silences the unit, also where layer norm follows."""
    bias = getattr(layer.activation, "offset", layer.bias)
    bias.assign(tf.where(tf.range(bias.shape[-1]) == unit, -1e3, bias.value))
    return bias


def run_python_blocks(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    # A registered name would hide the tutorial's own from the tests that import it.
    exec("\n".join(blocks).replace("@gin.configurable", ""), names := {"__name__": __name__})
    return names


def encoded(adapter, observation):
    """Gives one observation's parts, as a plain environment's are made."""
    buffer = ObservationBuffer(adapter, 1, pytest.fail)
    buffer.write(0, observation, None)
    return {name: part[0] for name, part in buffer.encode().items()}


def fake_run(folder, returns, *bindings, name="CartPole-v1", planned=2):
    """Writes what `report` reads of a run. Its iterations are 100 steps long."""
    folder.mkdir(parents=True)
    lines = [f"Runner.num_iterations = {planned}", f"Runner.seed = {folder.name!r}", *bindings]
    (folder / "operative_config.gin").write_text("\n".join(lines))
    (folder / "run.json").write_text(json.dumps({"environment": name}))
    rows = [
        {"steps": 100 * i, "elapsed_seconds": 3 * i, "train_return": 0, "eval_return": value}
        for i, value in enumerate(returns, 1)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
