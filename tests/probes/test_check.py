"""What `python -m dopa_ext.check` prints, keeps, replaces and refuses."""

import collections
import json
import os
import pty
import subprocess
import sys
import termios
from unittest import mock

import gin
import numpy as np
import pytest

import dopa_ext
from benchmarks import probe_margins
from dopa_ext.compute.backend import keras
from dopa_ext.configuration import loading
from dopa_ext.probes.catalogue import PROBES
from dopa_ext.probes.subject import Subject
from tests.probes import faults
from tests.probes.test_faults import check
from tests.support import ROOT, command, environment, metrics, run, run_here, snapshot

CARTPOLE = ["--gin_files", "configs/dqn/cartpole.gin"]
SCRIPT = """
import dopa_ext

@dopa_ext.register_agent("mine")
class Mine(dopa_ext.DQNAgent):
    def loss(self, batch):
        return super().loss(batch._replace(reward=-batch.reward))

short = ["Runner.num_iterations = 1", "Runner.training_steps = 9", "Runner.evaluation_steps = 0"]
dopa_ext.load_gin_configs([], short)
dopa_ext.Runner("run").run_experiment()
mine = "create_agent.agent_name = 'mine'"
verdict = dopa_ext.check_agent([], mine, probes=["constant"])["constant"]
print(verdict["outcome"], round(verdict["learnt"]))
"""


@pytest.fixture(autouse=True)
def own_environment_variables():
    """The command sets some, which later tests' processes would inherit."""
    with mock.patch.dict(os.environ):
        yield


def in_a_probe(file, *bindings):
    dopa_ext.load_gin_configs([f"configs/{file}.gin"], bindings)
    subject = Subject()
    return subject.replaced(), subject.runner("constant", 0, 1, None).agent


def test_a_failure_gives_both_numbers_and_the_cause_and_leaves_its_runs(tmp_path):
    dopa_ext.register_agent("own")(faults.NeverEnds)
    flags = [*CARTPOLE, "--probes", "memory,termination,constant", "--jobs=1", "--out", tmp_path]
    result = run_here("check", *flags, bindings=["create_agent.agent_name = 'own'"])
    assert result.returncode == 1
    first, *others = (" ".join(line.split()) for line in result.stdout.splitlines())
    assert first == "constant passed learnt 1.00, expected 1.00 +/- 0.1 (the value)"
    assert others == [
        "termination failed learnt 2.00, expected 1.00: the target bootstraps after a termination",
        "memory skipped the agent is not recurrent",
    ]
    replaced, ending = result.stderr.splitlines()
    assert "NeverEnds.gamma" in replaced
    assert ending == "error: the agent failed 1 of the probes. Start with 'termination'."
    runs = sorted(path.parent for path in tmp_path.rglob("events.out.*"))
    assert [str(path.relative_to(tmp_path)) for path in runs] == [
        "constant/seed=0,short",
        "termination/seed=0,long",
        "termination/seed=0,short",
    ]
    assert metrics(runs[1])[0]["steps"] == 4 * metrics(runs[2])[0]["steps"]


def test_json_has_each_probe_and_the_callers_configuration_stays():
    dopa_ext.load_gin_configs([], ["Runner.seed = 7"])
    gin.bind_parameter("MLP.activation", "elu")
    before = gin.config_str(), loading.loaded()
    verdicts = dopa_ext.check_agent("configs/dqn/cartpole.gin", probes=["constant", "box"])
    assert (gin.config_str(), loading.loaded()) == before
    assert verdicts["constant"] == {
        "outcome": "passed",
        "expected": 1,
        "learnt": pytest.approx(1, abs=0.02),
        "hint": "",
    }
    result = run_here("check", *CARTPOLE, "--probes", "box", "--json")
    assert (result.returncode, json.loads(result.stdout)) == (0, {"box": verdicts["box"]})


@pytest.mark.slow
def test_jobs_change_no_number_and_the_worst_seed_counts():
    probe, file = "random_next_state", ROOT / "examples/munchausen_dqn.gin"
    result = run(
        "check", "--gin_files", file, f"--probes={probe}", "--seeds=1,2", "--jobs=2", "--json"
    )
    alone = [dopa_ext.check_agent(file, seeds=[seed], probes=[probe])[probe] for seed in (1, 2)]
    worst = max(alone, key=lambda each: abs(each["learnt"] - each["expected"]))
    assert alone[0] != alone[1]
    assert (result.returncode, json.loads(result.stdout)) == (0, {probe: worst})


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_a_signal_ends_every_job(tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    line = command("check", *CARTPOLE, "--jobs", 2, "--seeds", "0,1,2", "--out", tmp_path)
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=terminal, env=environment()) as job:
        assert job.stdout.readline().startswith(b"constant")
        assert b"run/s" in (shown := os.read(screen, 10_000)) or b"s/run" in shown
        job.terminate()
        job.communicate(timeout=60)  # The pipe closes only when the workers have ended too.
    os.close(screen), os.close(terminal)
    assert job.returncode == 143


@pytest.mark.slow
def test_a_script_checks_its_own_class_after_it_has_trained(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    line = [sys.executable, "script.py"]
    output = subprocess.check_output(line, cwd=tmp_path, env=environment(), text=True)
    assert output.split() == ["failed", "-1"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "--gin_files is missing"),
        ([*CARTPOLE, "--probes", "discont"], "Did you mean 'discount'?"),
        ([*CARTPOLE, "--seeds", "a"], "whole numbers"),
        ([*CARTPOLE, "--gin_bindings", "DQNAgent.gama = 1"], "Did you mean 'gamma'?"),
        ([*CARTPOLE, "--out", "."], "is not empty"),
        ([*CARTPOLE, "--out", "notes"], "choose another --out"),
        ([*CARTPOLE, "--out", "notes/runs"], "choose another --out"),
    ],
)
def test_wrong_input_gets_one_message(flags, words, tmp_path):
    (tmp_path / "notes").write_text("mine")
    before, result = snapshot(tmp_path), run_here("check", *flags, cwd=tmp_path)
    assert (result.returncode, result.stdout, snapshot(tmp_path)) == (2, "", before)
    (message,) = result.stderr.splitlines()
    assert words in message


def test_a_file_for_atari_keeps_its_switches_and_says_what_it_lost():
    replaced, agent = in_a_probe("rainbow/atari_full", "Priorities.exponent = 0.7")
    assert (agent.double_dqn, agent.dueling, agent.noisy) == (True, True, True)
    assert agent.sampler.exponent == 0.7
    assert (agent.stack_size, agent.network.__name__, agent.vmax) == (1, "MLP", 4)
    lost = ["RainbowAgent.network", "RainbowAgent.vmax", "Adam.learning_rate", "Adam.epsilon"]
    assert set(lost) <= set(replaced)
    assert not {"RainbowAgent.dueling", "RainbowAgent.num_atoms"} & set(replaced)


@gin.configurable
def probed_torso(on_images=False):
    return keras.layers.Conv2D(3, 3) if on_images else keras.layers.Dense(3)


@pytest.mark.parametrize(("on_images", "network"), [(False, "probed_torso"), (True, "MLP")])
def test_a_users_network_is_replaced_only_where_it_does_not_fit(on_images, network):
    own = ["DQNAgent.network = @probed_torso", f"probed_torso.on_images = {on_images}"]
    replaced, agent = in_a_probe("dqn/cartpole", *own)
    assert (agent.network.__name__, "DQNAgent.network" in replaced) == (network, on_images)


@pytest.mark.parametrize(
    ("file", "bindings", "probe", "reason"),
    [
        ("iql/pendulum", [], "constant", "learns from a data set"),
        (
            "iqn/atari",
            ["ImplicitQuantileAgent.update_horizon = 1", "ImplicitQuantileAgent.munchausen = True"],
            "n_step",
            "one-step",
        ),
        ("ppo/pendulum", [], "mask", "continuous"),
    ],
)
def test_a_probe_that_cannot_judge_says_why(file, bindings, probe, reason):
    verdict = dopa_ext.check_agent(f"configs/{file}.gin", bindings, probes=[probe])[probe]
    assert verdict["outcome"] == "skipped"
    assert reason in verdict["hint"]


@pytest.mark.parametrize(("name", "skipped"), [("CartPole-v1", True), ("Taxi-v4", False)])
def test_masks_are_probed_where_the_users_environment_has_them(name, skipped):
    dopa_ext.load_gin_configs([], [f"create_gym_environment.environment_name = '{name}'"])
    assert bool(Subject().why_skipped("mask", asked_for=False)) == skipped


def test_an_error_in_the_agent_fails_the_probe_and_shows_its_line(caplog):
    class Mistyped(dopa_ext.DQNAgent):
        def loss(self, batch):
            return batch.rewards

    verdict = check(Mistyped, "constant")["constant"]
    assert (verdict["outcome"], verdict["learnt"]) == ("failed", None)
    assert "AttributeError" in verdict["hint"]
    assert "return batch.rewards" in caplog.text
    assert caplog.text.count('File "') == 1


@gin.configurable
class TabularAgent:
    """Q-learning, in Dopamine's protocol."""

    def __init__(self, sess, environment, summary_writer=None, fault=None):
        self.count, self.fault = environment.action_space.n, fault
        self.values = collections.defaultdict(lambda: np.zeros(self.count))
        self.rng = np.random.default_rng(0)

    def begin_episode(self, observation):
        self.row = self.values[observation.tobytes()]
        explores = not self.eval_mode and self.rng.random() < 0.3
        self.action = self.rng.integers(self.count) if explores else self.row.argmax()
        return self.action

    def step(self, reward, observation):
        bootstrap = np.mean if self.fault == "mean" else np.max
        self.learn(reward + 0.99 * bootstrap(self.values[observation.tobytes()]))
        return self.begin_episode(observation)

    def end_episode(self, reward):
        self.learn(reward + 0.99 * self.row.max() * (self.fault == "no end"))

    def learn(self, target):
        self.row[self.action] += 0.1 * (target - self.row[self.action]) * (not self.eval_mode)

    def bundle_and_checkpoint(self, checkpoint_dir, iteration_number):
        return None


def adapted(fault, *probes):
    own = ["dopamine_agent.create_agent_fn = @TabularAgent", f"TabularAgent.fault = {fault!r}"]
    verdicts = dopa_ext.check_agent(
        [], ["Runner.create_agent_fn = @dopamine_agent", *own], probes=probes
    )
    return {name: each["outcome"] for name, each in verdicts.items()}


def test_an_adapted_dopamine_agent_is_checked_by_its_behaviour():
    judged = ["action", "observation_and_action", "termination", "best_action"]
    assert adapted(None) == dict.fromkeys(PROBES, "skipped") | dict.fromkeys(judged, "passed")


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "probe"), [("no end", "termination"), ("mean", "best_action")])
def test_an_adapted_agents_fault_shows_in_its_behaviour(fault, probe):
    assert adapted(fault, "action", probe) == {"action": "passed", probe: "failed"}


def test_the_page_lists_every_probe_and_shows_the_kept_margins():
    page = (ROOT / "docs/check.md").read_text()
    tasks = page.partition("\nSeeds: ")[0]
    assert [name for name in PROBES if f"\n| `{name}` |" not in tasks] == []
    assert page.endswith(probe_margins.table(probe_margins.read_rows()) + "\n")
