"""The shell scripts that start the shipped experiments."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, environment, metrics, run_here


def script(name, *arguments, **variables):
    variables = {**environment(), "PYTHON": sys.executable, **variables}
    line = [ROOT / f"scripts/run_{name}.sh", *arguments]
    return subprocess.run(line, env=variables, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize(("name", "runs"), [("fqf", 8), ("redo", 6), ("acktr", 1), ("atari", 11)])
def test_the_scripts_take_games_and_seeds(name, runs, tmp_path):
    python = tmp_path / "python"  # It prints its arguments, with which the sweep then runs here.
    python.write_text("#!/bin/sh\nprintf '%s\\t' \"$@\"\necho\n")
    python.chmod(0o755)
    calls = script(name, tmp_path, "--print", GAMES="Pong  It's", SEEDS="4 5 6", PYTHON=python)
    lines = []
    for call in calls.splitlines():
        flag, module, *arguments, _ = call.split("\t")
        result = run_here("sweep", *arguments)
        assert (flag, module, result.returncode) == ("-m", "dopa_ext.sweep", 0)
        lines += result.stdout.splitlines()
    assert len({shlex.split(line)[4] for line in lines}) == len(lines) == runs * 2 * 3
    assert any(word.endswith('_name = "It\'s"') for word in shlex.split(lines[-1]))


@pytest.mark.slow
def test_the_fqf_script_trains_when_shortened(tmp_path):
    axes = ["fraction_learning_rate = [1e-6]", "entropy_coefficient = [0.001]"]
    flags = [f"--grid=FQFAgent.{axis}" for axis in [*axes, "fraction_loss = [sqloss]"]]
    short = ["num_iterations = 1", "training_steps = 16", "evaluation_steps = 0"]
    short = [*(f"Runner.{b}" for b in short), "FQFAgent.min_replay_history = 8"]
    script("fqf", tmp_path, *flags, *(f"--gin_bindings={b}" for b in short), SEEDS="0")
    (folder,) = tmp_path.glob("game_name=Centipede,*")
    assert metrics(folder)[0]["fraction_drift"] > 0


def test_the_plasticity_script_compares_six_settings_of_two_agents_on_five_seeds(tmp_path):
    assert len(set(script("plasticity", tmp_path, "--print").splitlines())) == 2 * 6 * 5


@pytest.mark.slow
def test_the_plasticity_script_ends_with_a_figure(tmp_path):
    short = ["Runner.num_iterations = 1", "Runner.training_steps = 200"]
    short.append("create_drifting_environment.steps_per_rule = 200")  # One rule is one episode.
    script("plasticity", tmp_path, *(f"--gin_bindings={b}" for b in short), SEEDS="0")
    curves = (tmp_path / "report/curves.csv").read_text()
    assert (curves.count(",feature_rank,"), "ppo: layer_norm" in curves) == (12, True)


def test_the_scripts_pass_shellcheck():
    shellcheck = Path(sys.executable).with_name("shellcheck")
    paths = [*ROOT.glob("scripts/**/*.sh"), *ROOT.glob("benchmarks/*.sh"), ROOT / ".ci/run"]
    assert subprocess.run([shellcheck, "--external-sources", *paths], cwd=ROOT).returncode == 0
