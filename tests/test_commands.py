"""What the commands print and return, and how they bear signals."""

import json
import logging
import os
import pty
import signal
import subprocess
import time

import gin
import pytest

import dopa_ext
from tests.support import (
    assert_same_run,
    command,
    environment,
    run,
    run_here,
    snapshot,
    tiny,
    train,
)

CARTPOLE = ["--gin_files", "configs/dqn/cartpole.gin"]
MISHAP = ["import tests.sweeps.mishaps", *tiny(task="Mishap")]
SHORT = ["Runner.seed = 1", "Runner.num_threads = 1", "Runner.num_iterations = 3"]
DOMAINS = {
    "cartpole": ["Runner.training_steps = 2000", "Runner.evaluation_steps = 300"],
    "atari": [
        "Runner.num_envs = 2",
        "Runner.training_steps = 300",
        "Runner.evaluation_steps = 20",
        "Runner.max_steps_per_episode = 110",
        "DQNAgent.min_replay_history = 100",
        "DQNAgent.epsilon_decay_period = 200",
        "DQNAgent.target_update_period = 80",
        "ReplayBuffer.batch_size = 16",
        "NatureCNN.hidden_sizes = [32]",
    ],
}
STOPS = {
    "cartpole": [(signal.SIGTERM, 143), (signal.SIGKILL, -9), (signal.SIGINT, 130)],
    "atari": [(signal.SIGTERM, 143)],  # Each start takes ten seconds.
}
# Dies in the middle of its third save, as in a power cut.
DIES_WHILE_SAVING = """
import os, runpy
from dopa_ext.runs import state_files
write, saves = state_files.write_durably, []
def write_half(path, data):
    saves.extend([path] if path.name.endswith("state.npz") else [])
    write(path, data[: len(data) // 2] if len(saves) == 3 else data)
    if len(saves) == 3:
        os.kill(os.getpid(), 9)
state_files.write_durably = write_half
runpy.run_module("dopa_ext.train", run_name="__main__")
"""


@pytest.mark.slow
@pytest.mark.parametrize("domain", DOMAINS)
def test_killed_and_restarted_runs_equal_an_undisturbed_one(domain, tmp_path):
    bindings = [*SHORT, *DOMAINS[domain], "Runner.checkpoint_seconds = 0.5"]

    def line(name):
        flags = ["--base_dir", tmp_path / name, "--gin_files", f"configs/dqn/{domain}.gin"]
        return command("train", *flags, bindings=bindings)

    def start(line):
        return subprocess.Popen(line, stderr=subprocess.PIPE, text=True, env=environment())

    with start(line("undisturbed")) as process:
        log = process.stderr.read().splitlines()
    assert log[0].startswith("Training on the CPU")
    assert all(text.startswith("iteration ") for text in log[2:])  # Nothing from TensorFlow.
    assert sum("steps/s" in text for text in log) == 3

    python, _, _, *flags = line("killed")
    with start([python, "-c", DIES_WHILE_SAVING, *flags]) as process:
        assert process.wait() == -signal.SIGKILL
    for number, status in STOPS[domain]:
        with start(line("killed")) as process:
            assert any(text.startswith("Resuming") for text in process.stderr)
            time.sleep(0.13)
            process.send_signal(number)
            assert process.wait() == status
            assert ("Saved at step" in process.stderr.read()) == (number != signal.SIGKILL)
    with start(line("killed")) as process:
        assert process.wait() == 0
    assert_same_run(tmp_path / "undisturbed", tmp_path / "killed")


def test_a_dry_run_writes_nothing_and_works_from_any_folder(tmp_path):
    result = run("train", *CARTPOLE, "--dry_run", bindings=["Agent.gamma = 0.5"], cwd=tmp_path)
    report = json.loads(result.stdout.splitlines()[-1])
    assert (result.returncode, result.stderr, snapshot(tmp_path)) == (0, "", {})
    assert (report["agent"], report["environment"]) == ("dqn", "CartPole-v1")
    assert report["parameters"] == 5 * 64 + 65 * 64 + 65 * 2
    assert (report["bindings"]["DQNAgent.gamma"], report["bindings"]["Adam.beta1"]) == (0.5, 0.9)


@pytest.mark.parametrize(
    ("module", "arguments", "words"),
    [
        ("train", CARTPOLE, "--base_dir is missing"),
        ("train", ["--base_dir", "d"], "--gin_files is missing"),
        ("train", ["--base_dir", "d", *CARTPOLE, "b.gin"], "unexpected argument 'b.gin'"),
        ("train", ["--basedir", "d"], "Did you mean '--base_dir'"),
        ("train", ["--base_dir", "d", *CARTPOLE, "--gin_bindings", "Agent.gamma=2"], "from 0 to 1"),
        ("evaluate", ["--base_dir", "."], "holds no checkpoint"),
        ("record", ["--base_dir", ".", "--out", "data", "--epsilon", "nan"], "from 0 to 1"),
    ],
)
def test_wrong_input_gets_one_line_and_status_2(module, arguments, words, tmp_path):
    result = run_here(module, *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert words in result.stderr
    assert result.stderr.count("\n") == 1


def test_a_command_in_this_process_leaves_it_as_it_was():
    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return handlers, list(logging.root.handlers), logging.root.level, gin.config_str()

    dopa_ext.load_gin_configs([], ["Runner.seed = 7"])
    before = state()
    assert run_here("train", "--dry_run", bindings=tiny()).returncode == 0
    assert state() == before
    assert "--base_dir is missing" in run_here("train", bindings=tiny()).stderr


def test_an_environment_that_exits_with_0_fails_the_command(tmp_path, without_xla):
    train(tmp_path / "run", *MISHAP, "Runner.training_steps = 3")
    exits = "Mishap.what = 'sys_exit'"
    for result in (
        run_here("train", "--base_dir", tmp_path / "exits", bindings=[*MISHAP, exits]),
        run_here("evaluate", "--base_dir", tmp_path / "run", "--episodes=20", bindings=[exits]),
    ):
        assert (result.returncode, "called sys.exit(0)" in result.stderr) == (1, True)


def test_help():
    result = run("train", "--help")
    assert result.returncode == 0
    assert "  --gin_files\n      A gin file. It may repeat.\n" in result.stdout


def test_evaluate_scores_the_saved_policy_and_changes_nothing(tmp_path, without_xla):
    train(tmp_path, *tiny(), "Runner.training_steps = 400")
    for path in tmp_path.glob("checkpoints/*.state.npz"):
        path.unlink()
    before = snapshot(tmp_path)
    flags = ["--base_dir", tmp_path, "--episodes", 4, "--checkpoint", "best"]
    result = run_here("evaluate", *flags, bindings=["Matching.length = 7"])
    report = json.loads(result.stdout.splitlines()[-1])
    assert (report["episodes"], report["mean_return"], report["returns"]) == (4, 7, [7] * 4)
    assert snapshot(tmp_path) == before


@pytest.mark.slow
def test_a_terminal_gets_a_bar(tmp_path):
    reader, terminal = pty.openpty()
    line = command("train", "--base_dir", tmp_path, bindings=tiny())
    subprocess.run(["stty", "cols", "100", "rows", "20"], stdin=terminal, check=True)
    subprocess.run(line, stderr=terminal, env=environment(), check=True)
    shown = os.read(reader, 10**5).decode()
    os.close(reader), os.close(terminal)
    assert "100%" in shown
    assert "step/s]" in shown
