import re
import shutil

import gymnasium as gym
import pytest

from dopa_ext.configuration.files import read_statements
from tests.recorded import random_play, written
from tests.support import OFFLINE, ROOT, build, refusal, tiny
from tests.tasks import Counter

SHIPPED = [str(p.relative_to(ROOT)) for p in sorted(ROOT.glob("configs/*/*.gin"))]
PROTOCOLS = {
    "atari",
    "atari_100k",
    "flickering",
    "minatar",
    "cartpole",
    "pendulum",
    "mujoco",
    "memory",
}
NOT_THE_ALGORITHM = {"Runner", "Cosine", "AtariPreprocessing"}
NOT_THE_ALGORITHM |= {
    f"create_{kind}_environment" for kind in ("atari", "gym", "minatar", "drifting", "bit_flipping")
}


@pytest.mark.parametrize("name", [name for name in SHIPPED if "/common/" not in name])
def test_every_shipped_file_builds_without_a_notice_and_states_every_value(name, caplog, tmp_path):
    one_environment = ["num_envs = 1", "num_workers = 0", "evaluation_steps = 0"]
    text = (ROOT / name).read_text()
    if name.split("/")[1] in OFFLINE:
        env = gym.make(re.search(r"environment_name = '(.*)'", text)[1])
        one_environment.append(f"dataset = '{written(tmp_path, env, random_play(env, 1))}'")
    runner = build(*(f"Runner.{b}" for b in one_environment), files=[name])
    report = runner.dry_run()
    assert report["agent"] == name.split("/")[1]
    assert caplog.messages == []

    protocols = re.findall(r"^include 'configs/common/(\w+)\.gin'", text, re.M)
    assert text.count("include '") == len(protocols)
    assert set(protocols) <= PROTOCOLS
    stated = set(re.findall(r"^(\S+) =", text, re.M))
    unstated = {key.rpartition("/")[2] for key in report["bindings"].keys() - stated} - stated
    assert {key.partition(".")[0] for key in unstated} <= NOT_THE_ALGORITHM
    for line in read_statements([name], []):  # Each must show the value that is in force.
        if line.place.restates and line.parameter != "network" and name in line.place.source:
            shown = tuple(line.value) if isinstance(line.value, list) else line.value
            assert runner.config.values[line.key] == shown


def test_an_edited_default_in_a_shipped_file_counts(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.setattr("dopa_ext.configuration.files.SHIPPED_ROOT", tmp_path)
    file = tmp_path / "configs/dqn/cartpole.gin"
    file.write_text(file.read_text().replace("dueling = False", "dueling = True"))
    assert build(files=[file]).agent.dueling


@pytest.mark.parametrize(
    ("file", "agent", "former"),
    [
        *(("dqn/cartpole", name, "DQNAgent") for name in ("rainbow", "quantile", "iqn", "drqn")),
        ("dqn/cartpole", "fqf", "ImplicitQuantileAgent"),
        ("ddpg/pendulum", "td3", "DDPGAgent"),
        ("acktr/cartpole", "acktr", "A2CAgent"),
    ],
)
def test_a_released_ancestors_name_and_file_still_reach_the_agent(file, agent, former):
    bindings = [f"create_agent.agent_name = '{agent}'", f"{former}.gamma = 0.25"]
    built = build(*bindings, files=[f"configs/{file}.gin"]).agent
    assert (built.gamma, built.initializer) == (0.25, type(built).initializer)


@pytest.mark.parametrize(
    "files",
    [
        "atari_replay epsilon_greedy",
        "minatar_replay",
        "cartpole separate_networks a2c",
        "mujoco ppo",
    ],
)
def test_the_common_files_that_users_include_still_build(files, caplog):
    build("Runner.evaluation_steps = 0", files=[f"configs/common/{n}.gin" for n in files.split()])
    assert caplog.messages == []


def test_the_atari_network_is_dopamines():
    report = build("Runner.evaluation_steps = 0", files=["configs/dqn/atari.gin"]).dry_run()
    convolutions = 257 * 32 + 513 * 64 + 577 * 64
    assert report["parameters"] == convolutions + 7745 * 512 + 513 * 6


def test_the_fast_overlay_unpads_the_torso_and_keeps_the_batch_and_replay_ratio(caplog):
    files = ["configs/dqn/atari.gin", "configs/fast.gin"]
    report = build("Runner.evaluation_steps = 0", files=files).dry_run()
    convolutions = 257 * 32 + 513 * 64 + 577 * 64
    assert report["parameters"] == convolutions + 3137 * 512 + 513 * 6
    names = ["Runner.num_envs", "ReplayBuffer.batch_size", "DQNAgent.update_period"]
    assert [report["bindings"][name] for name in names] == [4, 32, 4]
    assert caplog.messages == []


@pytest.mark.parametrize(
    "order", [("RainbowAgent", "DQNAgent"), ("DQNAgent", "RainbowAgent"), ("RainbowAgent", "Agent")]
)
def test_a_shared_parameter_is_one_setting_and_the_last_binding_wins(order):
    gammas = [f"{order[0]}.gamma = 0.25", f"{order[1]}.gamma = 0.75"]
    runner = build(*tiny("rainbow"), *gammas, "Adam.learning_rate = 0.123")
    assert (runner.agent.gamma, runner.agent.replay.gamma) == (0.75, 0.75)
    assert runner.agent.learner.rate.numpy() == pytest.approx(0.123)
    shown = [line for line in runner.config.text().splitlines() if "gamma" in line]
    assert shown == ["RainbowAgent.gamma = 0.75"]


@pytest.mark.parametrize(
    ("binding", "words"),
    [
        ("RainbowAgent.gamma = 0.5", "RainbowAgent.gamma has no effect, because the agent is DQN"),
        ("TD3Agent.tau = 0.5", "has no effect, because the agent is DQN"),
        ("DQNAgent.gama = 0.5", "Did you mean 'gamma'"),
        ("DQNAgnet.gamma = 0.5", "Did you mean 'DQNAgent'"),
        ("RMSProp.decay = 0.5", "this run does not use RMSProp"),
        ("typo/Adam.beta1 = 0.5", "in the scope 'typo'"),
        ("DQNAgent.noise_sigma = 0.5", "DQNAgent.noisy is False"),
        ("Priorities.exponent = 0.6", "replay_scheme is 'uniform'"),
        ("seed = 1", "a macro that nothing uses"),
        ("create_agent.agent_name = 'rainbw'", "Did you mean 'rainbow'"),
        ("Runner.num_envs = 0", "a whole number from 1 to 16,384"),
        ("Runner.training_steps = 1.5", "a whole number"),
        ("DQNAgent.loss_type = 'hubber'", "Did you mean 'huber'"),
        ("MLP.hidden_sizes = 64", "a list"),
        ("DQNAgent.optimizer = @KFAC", "cannot train with KFAC"),
        ("Matching.continuous = True", "needs discrete actions"),
    ],
)
def test_a_binding_that_cannot_work_is_named(binding, words):
    assert words in refusal(*tiny(), binding)


def test_a_binding_that_a_later_one_made_idle_is_only_a_notice(caplog):
    agent = build("DQNAgent.noisy = True", files=["configs/dqn/cartpole.gin"]).agent
    assert agent.epsilon == 0
    assert "DQNAgent.epsilon_train is idle, because of DQNAgent.noisy = True." in caplog.messages


def test_a_continuous_file_still_runs_on_a_discrete_environment(caplog):
    build(
        "create_gym_environment.environment_name = CartPole-v1", files=["configs/a2c/pendulum.gin"]
    )
    assert "A2CAgent.initial_std is idle, because of create_gym_environment" in caplog.text
    assert "no use for it" in refusal(*tiny("a2c"), "A2CAgent.initial_std = 0.5")


def test_dopamines_module_prefixes():
    binding = "atari_lib.create_atari_environment.game_name = 'Breakout'"
    runner = build(binding, "Runner.evaluation_steps = 0", files=["configs/dqn/atari.gin"])
    assert runner.dry_run()["environment"] == "ALE/Breakout-v5"


def test_arguments_in_python_beat_the_files(caplog):
    runner = build(
        files=["configs/dqn/cartpole.gin"], create_environment_fn=Counter, num_iterations=2
    )
    assert runner.config.values["Runner.num_iterations"] == 2
    assert runner.dry_run()["environment"] == "Counter"
    assert "environment_name is idle, because of Runner.create_environment_fn" in caplog.text
