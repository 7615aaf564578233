import re
import shutil

import gin
import gymnasium as gym
import pytest

import dopa_ext
from dopa_ext.configuration.files import read_statements
from dopa_ext.configuration.syntax import config_values
from tests.recorded import random_play, written
from tests.support import OFFLINE, ROOT, build, refusal, tiny
from tests.tasks import Counter

SHIPPED = [str(p.relative_to(ROOT)) for p in sorted(ROOT.glob("configs/*/*.gin"))]


@pytest.mark.parametrize("name", [name for name in SHIPPED if "/common/" not in name])
def test_every_shipped_file_builds_without_a_notice_and_every_line_is_in_force(
    name, caplog, tmp_path
):
    one_environment = ["num_envs = 1", "num_workers = 0", "evaluation_steps = 0"]
    if name.split("/")[1] in OFFLINE:
        env = gym.make(re.search(r"environment_name = '(.*)'", (ROOT / name).read_text())[1])
        one_environment.append(f"dataset = '{written(tmp_path, env, random_play(env, 1))}'")
    runner = build(*(f"Runner.{b}" for b in one_environment), files=[name])
    assert runner.dry_run()["agent"] == name.split("/")[1]
    assert caplog.messages == []

    overridden = {f"Runner.{binding.partition(' ')[0]}" for binding in one_environment}
    overridden.add("Runner.evaluation_episodes")  # A later evaluation_steps takes its place.
    for line in read_statements([name], []):
        if name in line.place.source and line.key not in overridden:
            shown = tuple(line.value) if isinstance(line.value, list) else line.value
            assert runner.config.values[line.key] == shown


@pytest.mark.parametrize("name", SHIPPED)
def test_a_copy_of_a_shipped_file_binds_what_the_original_does(name, tmp_path):
    def bound(file):
        dopa_ext.load_gin_configs(file)
        return gin.config_str()

    assert bound(shutil.copy(ROOT / name, tmp_path)) == bound(name) != ""


@pytest.mark.parametrize("cls", [dopa_ext.RainbowAgent, dopa_ext.DQNAgent])
def test_a_binding_reaches_its_class_and_that_classs_descendants_alone(cls):
    dopa_ext.register_agent("own")(type("Mine", (cls,), {}))
    own = "create_agent.agent_name = 'own'"
    for name in ("Mine", cls.__name__, "ValueAgent", "Agent"):
        assert build(own, f"{name}.gamma = 0.25").agent.gamma == 0.25
    for agent, name in (
        (own, "Mine"),
        ("create_agent.agent_name = 'iqn'", "ImplicitQuantileAgent"),
    ):
        words = f"Write {name}.gamma (ValueAgent.gamma reaches both)"
        assert words in refusal(agent, "QuantileAgent.gamma = 0.25")


def test_the_file_of_an_agent_serves_its_descendant_and_is_refused_for_its_sibling():
    files = ["configs/dqn/cartpole.gin"]
    assert build("create_agent.agent_name = 'redo'", files=files).agent.update_horizon == 16
    assert "Write RainbowAgent." in refusal("create_agent.agent_name = 'rainbow'", files=files)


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
    "order",
    [("RainbowAgent", "ValueAgent"), ("ValueAgent", "RainbowAgent"), ("RainbowAgent", "Agent")],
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
    assert caplog.messages == []


def test_ones_own_environment_over_a_shipped_file_draws_no_notice(caplog):
    own = ["import tests.tasks", "Runner.create_environment_fn = @Counter"]
    build(*own, "create_agent.agent_name = 'redo'", files=["configs/dqn/cartpole.gin"])
    assert caplog.messages == []


def test_a_saved_name_with_more_of_its_module_is_no_change():
    config = build(*tiny("sac"), "Matching.continuous = True", "SACAgent.temperature = 0.5").config
    longer = (
        config.text().replace("SACAgent.", "sac.SACAgent.").replace("@MLP", "@architectures.MLP")
    )
    assert config.changes_since(config_values(longer)) == {}
