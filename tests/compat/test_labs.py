"""Dopamine's labs and its first release. Expected values are read from its source."""

import pytest

from dopa_ext.configuration.statements import Reference
from dopa_ext.policies.evaluation import evaluate
from tests.compat.samples import (
    CLASSIC,
    by_parameter,
    needs_samples,
    sample,
)
from tests.support import build, metrics, refusal, train

pytestmark = pytest.mark.usefixtures("without_xla")

SHIFTS = Reference("ShiftAndIntensity")
PROTOCOL = {"sticky_actions": False, "terminal_on_life_loss": True, "max_noop_starts": 30}
PROTOCOL |= {"evaluation_episodes": 100, "training_steps": 10_000, "update_period": 1}
PROTOCOL |= {"learning_rate": 1e-4, "epsilon": 1.5e-4, "update_horizon": 10, "dueling": True}
DRQ = {**PROTOCOL, "distributional": False, "loss_type": "huber", "replay_scheme": "uniform"}
DRQ |= {"augmentation": SHIFTS, "target_update_period": 1, "epsilon_decay_period": 5000}
SAMPLE_VALUES = {
    "DER.gin": {**PROTOCOL, "noise_sigma": 0.1, "epsilon_with_noise": False, "augmentation": None},
    "DrQ.gin": {**DRQ, "epsilon_train": 0.1, "epsilon_eval": 0.05},
    "DrQ_eps.gin": {**DRQ, "epsilon_train": 0.01, "epsilon_eval": 0.001},
    "DrQ_eps_dense.gin": {**DRQ, "recycler": Reference("DormancyMonitor")},
    "SPR.gin": {**PROTOCOL, "agent_name": "spr", "jumps": 5, "spr_weight": 5, "noise_sigma": 0.5}
    | {"updates_per_period": 2, "epsilon_with_noise": True, "epsilon_decay_period": 2001},
    "moes/configs/dqn.gin": {"agent_name": "dqn", "loss_type": "mse", "num_experts": 8}
    | {"torso": Reference("NatureCNN"), "num_selected_experts": None, "evaluation_steps": 0},
    "moes/configs/full_rainbow.gin": {"agent_name": "rainbow", "num_experts": 4, "noisy": True}
    | {"torso": Reference("ImpalaCNN"), "stack_sizes": (16, 32, 32), "update_horizon": 3},
    "dqn_fourier_cartpole.gin": {"order": 3, "batch_size": 128, "epsilon": 3.125e-4}
    | {"network": Reference("FourierBasis"), "target_update_period": 100},
}


@needs_samples
@pytest.mark.parametrize("name", SAMPLE_VALUES)
def test_each_sample_has_dopamines_values(name):
    found = by_parameter(build(files=sample(name)))
    assert {key: found[key] for key in SAMPLE_VALUES[name]} == SAMPLE_VALUES[name]


@needs_samples
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("DER", "rainbow/der"),
        ("DrQ", "rainbow/drq"),
        ("DrQ_eps", "rainbow/drq_eps"),
        ("SPR", "spr/atari_100k"),
    ],
)
@pytest.mark.slow
def test_the_shipped_file_differs_only_in_evaluating_once(theirs, ours):
    expected = build("Runner.seed = 0", files=sample(f"{theirs}.gin")).config.values
    found = build("Runner.seed = 0", files=[f"configs/{ours}.gin"]).config.values
    different = {key for key in {*found, *expected} if found.get(key) != expected.get(key)}
    assert different - {"Runner.keep_every"} == {"Runner.evaluation_period"}


@needs_samples
@pytest.mark.parametrize("name", SAMPLE_VALUES)
@pytest.mark.slow
def test_each_sample_trains_resumes_and_evaluates(name, tmp_path):
    short = ["JaxDQNAgent.min_replay_history = 14", "ReplayBuffer.batch_size = 2"]
    short += [f"Runner.{b}" for b in ("training_steps = 16", "max_steps_per_episode = 12")]
    short += ["Runner.evaluation_episodes = 1"]
    short += ["RecycledAtari100kRainbowAgent.batch_size_statistics = 2"] * ("dense" in name)
    for count in (1, 2):
        train(tmp_path, *short, f"Runner.num_iterations = {count}", files=sample(name))
    first, second = metrics(tmp_path)
    assert 0 < first["updates"] < second["updates"]
    assert evaluate(tmp_path, "latest", 1, 0)["steps"] == 32


@needs_samples
def test_redos_resnet_with_scheduled_recycling(tmp_path, caplog):
    own = ["network = 'resnet'", "reset_mode = 'neurons_scheduled'", "batch_size_statistics = 2"]
    short = [
        "Runner.num_iterations = 1",
        "Runner.training_steps = 8",
        "ReplayBuffer.batch_size = 2",
    ]
    short += ["JaxDQNAgent.min_replay_history = 4", "NeuronRecycler.reset_period = 1"]
    bindings = [*short, *(f"RecycledDQNAgent.{binding}" for binding in own)]
    train(tmp_path, *bindings, files=sample("dqn_dense.gin"))
    # 30% of each block's first convolution, and of the dense layer.
    assert metrics(tmp_path)[0]["recycled_units"] == 2 * (10 + 19 + 19) + 154


MIXTURE = """
import dopamine.labs.moes.architectures.networks
create_agent.agent_name = 'moe_der'
Atari100kRainbowAgent.network = @FullRainbowMoENetwork
FullRainbowMoENetwork.encoder_type = 'CNN'
FullRainbowMoENetwork.nn_scale = 0.5
"""


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("MOE", {"SoftMoE.num_selected_experts": 1, "NatureCNN.hidden_sizes": (512,)}),
        ("BASELINE", {"RainbowAgent.network": Reference("NatureCNN")}),
    ],
)
def test_other_mixtures(kind, values, written):
    text = f"{MIXTURE}FullRainbowMoENetwork.moe_type = '{kind}'"
    runner = build("Runner.evaluation_steps = 0", files=written(text))
    values["NatureCNN.convolutions"] = ((16, 8, 4), (32, 4, 2), (32, 3, 1))
    assert runner.config.values.items() >= values.items()
    assert runner.evaluation is None


@pytest.mark.parametrize(
    ("classes", "agent"),
    [(["DQN"], "dqn"), (["Rainbow"], "rainbow"), (["Rainbow", "ImplicitQuantile"], "iqn")],
)
def test_a_file_of_dopamine_1(classes, agent, written):
    own = {"ImplicitQuantile": "kappa = 0.5"}
    text = "import dopamine.atari.run_experiment\nRunner.game_name = 'Asterix'\n"
    text += "Runner.sticky_actions = False\n"
    text += "".join(f"{name}Agent.{own.get(name, 'gamma = 0.5')}\n" for name in classes)
    found = by_parameter(build("Runner.evaluation_steps = 0", files=written(text)))
    wanted = {"agent_name": agent, "game_name": "Asterix", "sticky_actions": False, "gamma": 0.5}
    assert found.items() >= wanted.items()


def test_a_logging_binding_is_dropped_on_whichever_class(written, caplog):
    caplog.set_level("INFO")
    build(files=written(CLASSIC + "JaxRainbowAgent.collector_allowlist = []"))
    assert "JaxRainbowAgent.collector_allowlist" in caplog.text


@pytest.mark.parametrize(
    "line",
    [
        "Runner.create_environment_fn = @grid.create_grid_environment",
        "create_gym_environment.environment_name = 'Grid'",
        "Grid.size = 3",
    ],
)
def test_a_forks_missing_module_is_named(line, written):
    text = f"import dopamine.environments.grid\n{CLASSIC}{line}"
    assert "the module dopamine.environments.grid is missing" in refusal(files=written(text))
