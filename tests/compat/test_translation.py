import csv
import math
from pathlib import Path

import numpy as np
import pytest

from dopa_ext.compute.backend import tf
from tests.compat.samples import CARTPOLE, CLASSIC, SAMPLES, by_parameter, needs_samples
from tests.support import assert_same_run, build, metrics, play, refusal, train

pytestmark = pytest.mark.usefixtures("without_xla")

LABS = SAMPLES.with_name("dopamine_labs_gin")
FQF = [
    "atari_lib.create_atari_environment.game_name = 'Centipede'",
    "FQFAgent.runtype = 'iqn_fqf-ws-sqloss-rmsprop'",
    "FQFAgent.fqf_factor = '0.00001'",
    "FQFAgent.fqf_ent = '0.0001'",
]


def table(name):
    lines = (SAMPLES / name).read_text().splitlines() if SAMPLES.is_dir() else []
    return [pytest.param(row, id=row["path"]) for row in csv.DictReader(lines, delimiter="\t")]


@needs_samples
@pytest.mark.parametrize("row", table("expected.tsv"))
@pytest.mark.slow
def test_each_sample_means_what_it_does_in_dopamine_and_trains(row):
    path, agent, name = (row.pop(key) for key in ("path", "agent", "environment"))
    more = ["Runner.evaluation_steps = 0", *(FQF if agent == "fqf" else [])]
    runner = build(*more, files=[SAMPLES / path])
    values = {"update_horizon": 1, **by_parameter(runner)}
    values["batch_size"] = values.get("batch_size") or values["minibatch_size"]
    assert (values["agent_name"], runner.training.env.name) == (agent, name or "ALE/Centipede-v5")
    assert {k: values[k] for k in row if row[k]} == {k: float(v) for k, v in row.items() if v}

    if agent == "ppo":
        runner.agent._length = 8
    else:
        vars(runner.agent)["min_replay_history"] = 4  # Assigning it would be refused.
        vars(runner.agent.replay)["batch_size"] = 2
    play(runner, 8)
    assert runner.agent.updates > 0


CAUSES = {
    "dqn_lunarlander": "LunarLander-v3",
    "full_rainbow_profiling": "the agent is 'jax_rainbow'",
    "sac": "create_gym_environment.version = 'v5'",
    "jax_dqn": "Runner.dataset",
    "iqn_fqf-ws-sqloss-rmsprop-f0.00001-e0.0001-s0_Centipede": "would ignore FQFAgent",
    "rainbow": "'GAME' is a template's placeholder",
}


@needs_samples
@pytest.mark.parametrize("row", [r for r in table("refused.tsv") if Path(r.id).stem in CAUSES])
def test_each_other_sample_is_refused_by_name(row):
    path = SAMPLES / row["path"]
    assert CAUSES[path.stem] in refusal(files=[path])


@needs_samples
@pytest.mark.parametrize(
    ("name", "binding"),
    [
        ("full_rainbow_profiling.gin", "create_agent.agent_name = 'full_rainbow'"),
        ("*_Centipede.gin", "create_agent.agent_name = 'fqf'"),
    ],
)
def test_a_correcting_binding_makes_a_refused_sample_run(name, binding):
    assert build(binding, files=[next(SAMPLES.rglob(name))]).dry_run()["parameters"] > 250_000


V5 = "create_gym_environment.version = 'v5'"


@needs_samples
def test_dopamines_sac_file(tmp_path):
    files = [next(SAMPLES.rglob("sac.gin"))]
    runner = build(V5, files=files)
    wanted = {"reward_scale_factor": 0.1, "min_replay_history": 10_000, "tau": 0.005}
    wanted |= {"hidden_sizes": (256, 256), "batch_size": 256, "learning_rate": 3e-4}
    wanted |= {"num_iterations": 3200, "training_steps": 1000, "evaluation_steps": 10_000}
    wanted |= {"clip_rewards": False, "max_steps_per_episode": 1000, "initializer": "glorot"}
    wanted |= {"bootstrap_action": "target_mean", "clip_log_std": False, "epsilon": 1e-8}
    assert by_parameter(runner).items() >= wanted.items()
    assert (runner.training.env.name, runner.agent._wanted_entropy) == ("HalfCheetah-v5", -3)
    hard = ["target_update_type = 'hard'", "update_period = 4", "min_replay_history = 20"]
    short = ["num_iterations = 1", "training_steps = 40", "evaluation_steps = 0"]
    bindings = [*(f"SACAgent.{b}" for b in hard), *(f"ContinuousRunner.{b}" for b in short)]
    agent = train(tmp_path, V5, *bindings, files=files).agent
    assert (agent.target_update_period, agent.updates) == (250, 5)


@needs_samples
def test_dopamines_continuous_ppo_file(tmp_path):
    files = [next(LABS.rglob("ppo.gin"))]
    assert V5 in refusal(files=files)
    wanted = {"rollout_steps": 2048, "minibatch_size": 64, "num_epochs": 10, "stack_size": 1}
    wanted |= {"value_coefficient": 0.25, "decay_steps": 160_000, "decay_unit": "updates"}
    wanted |= {"normalize_observations": True, "normalize_rewards": True, "policy_gain": 0.1}
    wanted |= {"hidden_sizes": (64, 64), "activation": "tanh", "evaluation_steps": 0}
    assert by_parameter(build(V5, files=files)).items() >= wanted.items()

    one_step = ["update_period = 1000", "batch_size = 1000", "num_epochs = 1"]
    one_step = [V5, "PPOAgent.seed = 0", *(f"PPOAgent.{binding}" for binding in one_step)]
    paid = sum(float(step.reward[0]) for step in play(build(*one_step, files=files), 1000))
    short = ["ContinuousRunner.num_iterations = 1", "ContinuousRunner.training_steps = 1000"]
    agent = train(tmp_path, *one_step, *short, files=files).agent
    assert np.abs(agent.model.log_std.bias) == pytest.approx(3e-4, rel=0.01)  # Dopamine's: 0.0195.
    (row,) = metrics(tmp_path)
    assert (row["train_episodes"], row["train_return"]) == (1, pytest.approx(paid, rel=1e-4))


@needs_samples
def test_the_fqf_references_settings():
    template = [SAMPLES / "fqf/dopamine/agents/fqf/configs/fqf.gin"]
    assert "'FQFENT' is a template's placeholder" in refusal(*FQF[:3], files=template)
    runner = build(*FQF, "Runner.runtype = 'ws-sticky'", files=template)
    agent, rule = runner.agent, runner.agent.fraction_learner.optimizer
    assert (agent.fraction_loss, agent.entropy_coefficient) == ("sqloss", pytest.approx(1e-7))
    assert (rule.learning_rate, rule.epsilon, rule.centered) == (pytest.approx(5e-10), 1e-5, True)
    assert runner.config.values["create_atari_environment.sticky_actions"]


@needs_samples
def test_the_shipped_paper_file_is_the_fqf_references_experiment():
    theirs = build(*FQF, files=[SAMPLES / "fqf/dopamine/agents/fqf/configs/fqf.gin"])
    game = "create_atari_environment.game_name = 'Centipede'"
    ours = build(
        game, f"Runner.seed = {theirs.settings.seed}", files=["configs/fqf/atari_paper.gin"]
    )
    expected = {
        k: pytest.approx(v) if type(v) is float else v for k, v in theirs.config.values.items()
    }
    assert ours.config.values == expected


@needs_samples
def test_dopamines_redo_file_measures_and_with_four_lines_recycles(written, tmp_path):
    path = SAMPLES / "dopamine/dopamine/labs/redo/configs/dqn_dense.gin"
    assert build(files=[path]).agent.reset_mode is None
    lines = f"""include '{path}'
        atari_lib.create_atari_environment.game_name = 'DemonAttack'
        RecycledDQNAgent.reset_mode = 'neurons'
        NeuronRecycler.dead_neurons_threshold = 0.1
        NeuronRecycler.reset_period = 1"""
    short = ["Runner.num_iterations = 1", "Runner.training_steps = 20"]
    small = ["JaxDQNAgent.min_replay_history = 12", "RecycledDQNAgent.batch_size_statistics = 8"]
    runner = train(tmp_path / "run", *short, *small, files=written(lines))
    assert metrics(tmp_path / "run")[0]["recycled_units"] > 0
    assert runner.agent.loss_type == "huber"
    assert runner.config.values["NeuronRecycler.reset_end_step"] == 2_500_000


@pytest.mark.parametrize(
    ("lines", "step"),
    [
        (["jax_dqn", "create_optimizer.learning_rate = 1"], 0.870),
        (
            [
                "jax_dqn",
                "JaxDQNAgent.optimizer = 'rmsprop'",
                *(f"create_optimizer.{b}" for b in ("learning_rate=1", "beta2=0.95", "eps=1e-5")),
            ],
            0.315,
        ),
        (["dqn"], 0.00103 * 2.5e-4),
        (
            [
                "rainbow",
                "RainbowAgent.optimizer = @tf.compat.v1.train.AdamOptimizer()",
                "tf.train.AdamOptimizer.learning_rate = 1",
                "tf.train.AdamOptimizer.epsilon = 1.5e-4",
            ],
            0.174,
        ),
    ],
)
def test_the_optimizers_first_step_is_dopamines(lines, step, written):
    text = "\n".join([CARTPOLE, f"create_agent.agent_name = '{lines[0]}'", *lines[1:]])
    learner = build(files=written(text)).agent.learner
    learner.apply([tf.fill(variable.shape, 1e-3) for variable in learner.variables.values()])
    assert -learner.variables["output/bias"].numpy() == pytest.approx(step, rel=5e-3)


def test_annealing_counts_updates(written):
    lines = ["anneal_learning_rate = True", "anneal_steps = 10", "learning_rate = 1e-3"]
    text = CARTPOLE + "".join(f"create_optimizer.{line}\n" for line in lines)
    agent = ["create_agent.agent_name = 'jax_dqn'", "JaxDQNAgent.min_replay_history = 20"]
    runner = build(*agent, files=written(text))
    play(runner, 32)
    assert runner.agent.learner.rate.numpy() == pytest.approx(0.8e-3)  # In the third update.


def test_a_classic_control_file(written):
    runner = build(files=written(CLASSIC))
    agent, layer = runner.agent, runner.agent.model.torso.hidden[0]
    assert (agent.epsilon, agent.replay.batch_size, runner.evaluation) == (0.3, 16, None)
    features = agent.model.torso({"vector": tf.constant([[2.4, -10, 0, math.pi]])})
    expected = np.maximum([1, -2, 0, 0.5] @ layer.kernel.numpy(), 0)
    assert features.numpy()[0] == pytest.approx(expected, abs=1e-6)
    assert (layer.units, runner.settings.clip_rewards) == (512, True)


def test_the_step_limit_replaces_the_environments_own(written):
    car = ["create_gym_environment.environment_name = 'MountainCar'", "create_agent.agent_name=dqn"]
    steps = play(build(*car, "Runner.max_steps_per_episode = 230", files=written(CARTPOLE)), 230)
    assert [step.truncated[0] for step in steps] == [False] * 229 + [True]


def test_our_names_work_beside_dopamines_and_the_last_wins(written):
    ours = ["DQNAgent.gamma = 0.5", "Adam.learning_rate = 0.25", "ReplayBuffer.batch_size = 3"]
    agent = build("JaxDQNAgent.gamma = 0.7", *ours, files=written(CLASSIC)).agent
    assert (agent.gamma, agent.learner.rate.numpy(), agent.replay.batch_size) == (0.5, 0.25, 3)
    assert build(*ours, "JaxDQNAgent.gamma = 0.7", files=written(CLASSIC)).agent.gamma == 0.7


def test_the_operative_config_is_the_upgrade_path(written, tmp_path):
    train(tmp_path / "theirs", files=written(CLASSIC))
    ours = tmp_path / "theirs/operative_config.gin"
    assert "Jax" not in ours.read_text()
    train(tmp_path / "ours", files=[ours])
    assert_same_run(tmp_path / "theirs", tmp_path / "ours")


def test_defaults_that_differ_between_dopamines_agents(written):
    quantile = build("create_agent.agent_name = 'jax_quantile'", files=written(CARTPOLE)).agent
    assert (quantile.target_update_period, quantile.epsilon_train) == (10_000, 0.1)
    assert quantile.replay_scheme == "prioritized"
    names = ["create_agent.agent_name = 'implicit_quantile'", "RainbowAgent.gamma = 0.5"]
    iqn = build(*names, "RainbowAgent.replay_scheme = 'prioritized'", files=written(CARTPOLE)).agent
    assert (iqn.gamma, iqn.num_tau_samples, iqn.replay_scheme) == (0.5, 32, "uniform")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("DQNAgent.gamma = 0.5", "Dopamine would ignore DQNAgent.gamma"),
        ("WrappedReplayBuffer.batch_size = 8", "Dopamine would ignore WrappedReplayBuffer"),
        ("JaxDQNAgent.gama = 0.5", "Did you mean 'gamma'"),
        ("JaxDQNAgent.gamma = 5", "from 0 to 1"),
        ("JaxDQNAgent.preprocess_fn = @augment", "nothing like JaxDQNAgent.preprocess_fn"),
        (
            "JaxDQNAgent.network = @networks.ClassicControlMoE",
            "lacks the network ClassicControlMoE",
        ),
        ("JaxDQNAgent.optimizer = 'lion'", "'lion' is not allowed"),
        ("create_optimizer.momentum = 0.5", "nothing like create_optimizer.momentum"),
        ("get_mask_updater.mode = 'rigl'", "nothing like get_mask_updater"),
    ],
)
def test_what_dopamine_would_ignore_or_we_lack_is_refused(line, words, written):
    message = refusal(files=written(CLASSIC + line))
    assert f"theirs.gin, line {CLASSIC.count(chr(10)) + 1}" in message
    assert words in message
