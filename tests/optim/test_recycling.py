import numpy as np
import pytest
from gymnasium import spaces
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dopa_ext.compute.backend import tf
from dopa_ext.compute.context import EXPLORING
from dopa_ext.compute.dispatch import eagerly
from dopa_ext.networks.wiring import Link
from dopa_ext.optim.measures import dormancy_score
from dopa_ext.optim.recycling import LayerReset, NeuronRecycler
from dopa_ext.optim.scheduled_recycling import NeuronRecyclerScheduled
from tests import support
from tests.support import build, kill, metrics, play, tiny, train
from tests.tasks import Spaces

pytestmark = pytest.mark.usefixtures("without_xla")

PICTURE = spaces.Box(0, 255, (4, 5, 2), np.uint8)
MIXED = spaces.Dict(a=PICTURE, b=PICTURE, c=spaces.Box(0, 1, (3,)))


def trained(agent, space, *bindings, convolutions="[(4, 3, 1), (3, 2, 2)]"):
    actions = spaces.Box(-1, 1, (2,)) if agent == "td3" else None
    network = ["Agent.network = @SmallCNN", "SmallCNN.hidden_sizes = [6, 5]"]
    runner = build(
        *tiny(agent, None),
        *network,
        f"SmallCNN.convolutions = {convolutions}",
        "ReplayAgent.recycler = @DormancyMonitor",
        *bindings,
        create_environment_fn=lambda: Spaces(space, actions, pays=[1]),
    )
    with eagerly(True):  # Three updates.
        play(runner, 60)
    return runner.agent


def outputs(agent, sample):
    """Those of all the recycled networks, with the same noise at every call."""
    with eagerly(True):
        return tf.nest.flatten(agent.compile(agent.probe, EXPLORING)(*sample, counter=0))


def test_scores_by_hand():
    assert dormancy_score(tf.constant([[0.0, 1, -6], [0, 3, 2]])).numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        ("dqn", []),
        ("rainbow", ["RainbowAgent.dueling = True", "RainbowAgent.noisy = True"]),
        ("iqn", ["ValueAgent.dueling = True"]),
        pytest.param("fqf", [], marks=pytest.mark.slow),
        pytest.param("td3", [], marks=pytest.mark.slow),
        pytest.param("drqn", [], marks=pytest.mark.slow),
    ],
)
def test_recycling_dead_units_leaves_every_output_unchanged(agent, options):
    agent = trained(agent, MIXED, *options)
    wiring = agent.plasticity.wiring
    for link in wiring.links:
        kill(link.layer, 1)
    sample = agent.probe_sample(np.random.default_rng(0), 16)
    scores, before = (
        agent.compile(agent.plasticity._one_pass, EXPLORING)(*sample, counter=0).dormancy,
        outputs(agent, sample),
    )
    recycler = NeuronRecycler(dead_neurons_threshold=0)
    assert recycler.recycle(wiring, scores, agent.learners, 0) >= len(wiring.links) >= 6
    assert all(link.layer.bias[1] > -1 for link in wiring.links)
    for old, new in zip(before, outputs(agent, sample), strict=True):
        assert new == pytest.approx(old, abs=1e-6)


def test_exactly_the_recycled_weights_and_their_moments_change():
    two_positions = spaces.Box(0, 255, (3, 4, 1), np.uint8)
    agent = trained("dqn", two_positions, "SmallCNN.padding = 'valid'", convolutions="[(3, 3, 1)]")
    for variable in [*agent.learner.variables.values(), *agent.learner.state_variables().values()]:
        variable.assign(tf.ones_like(variable) * 7)
    target = [weight.numpy() for weight in agent.target.weights]
    scores = {"conv_0": [1, 0.1, 1], "dense_0": [0, 1, 1, 1, 1, 1], "dense_1": [0.11] * 5}
    scores = {name: np.array(values) for name, values in scores.items()}
    recycler = NeuronRecycler(warm_up=False)
    assert recycler.recycle(agent.plasticity.wiring, scores, agent.learners, 0) == 2

    weights, moments = agent.weights.get_state(), agent.learner.get_state()
    fresh, zero = ({name: np.zeros(w.shape, bool) for name, w in weights.items()} for _ in "12")
    fresh["conv_0/kernel"][..., 1] = fresh["dense_0/kernel"][:, 0] = True
    zero["conv_0/bias"][1] = zero["dense_0/bias"][0] = True
    zero["dense_0/kernel"][[1, 4]] = zero["dense_1/kernel"][0] = True  # Not rows 2 and 3.
    for name, values in weights.items():
        touched = fresh[name] | zero[name]
        np.testing.assert_array_equal(values != 7, touched)
        np.testing.assert_array_equal(values == 0, zero[name])
        for moment in ("mean", "square"):
            np.testing.assert_array_equal(moments[f"{name}/{moment}"], np.where(touched, 0, 7))
    assert moments["count"] == 7
    np.testing.assert_equal([weight.numpy() for weight in agent.target.weights], target)


def test_weight_scaling_gives_new_units_the_kept_ones_mean_norm():
    agent = trained("dqn", PICTURE)
    wiring = agent.plasticity.wiring
    kernel = wiring.links[0].layer.kernel
    kernel.assign(np.ones(kernel.shape) * [1, 9, 2, 6])  # Each unit has 18 weights.
    scores = {link.name: np.ones(link.layer.bias.shape) for link in wiring.links}
    scores["conv_0"][1] = 0
    NeuronRecycler(weight_scaling=True).recycle(wiring, scores, agent.learners, 0)
    units = kernel.numpy().reshape(18, 4)
    assert np.linalg.norm(units, axis=0) / 18**0.5 == pytest.approx([1, 3, 2, 6], 1e-5)
    assert len(set(units[:, 1])) == 18


def test_a_new_units_mean_square_starts_at_the_largest_of_the_kept_ones():
    agent = trained("dqn", PICTURE)
    wiring, slots = agent.plasticity.wiring, agent.learner.slots["conv_0/kernel"]
    slots["square"].assign(np.ones(slots["square"].shape) * [1, 9, 2, 6])
    scores = {link.name: np.ones(link.layer.bias.shape) for link in wiring.links}
    scores["conv_0"][1] = 0
    NeuronRecycler().recycle(wiring, scores, agent.learners, 0)
    assert slots["square"].numpy().reshape(18, 4).tolist() == [[1, 6, 2, 6]] * 18
    assert not slots["mean"].numpy()[..., 1].any()


def test_each_recycling_draws_new_values():
    runner = build(*tiny("redo"), "NeuronRecycler.reset_period = 1", "Adam.learning_rate = 0")
    layer, columns = runner.agent.model.torso.hidden[0], []
    play(runner, 48)
    for _ in range(3):
        kill(layer, 0)
        play(runner, 4)
        columns.append(tuple(layer.kernel.numpy()[:, 0]))
    assert len(set(columns)) == 3


def test_a_layer_reset_redraws_from_its_start_through_the_outputs():
    agent = trained("dqn", PICTURE, "DQNAgent.dueling = True")
    before = agent.weights.get_state()
    LayerReset(reset_start_layer_idx=3).recycle(agent.plasticity.wiring, {}, agent.learners, 0)
    after, moments = agent.weights.get_state(), agent.learner.get_state()
    for name in before:
        reset = name.split("/")[0] in ("dense_1", "output", "state_value")
        assert np.array_equal(before[name], after[name]) != reset
        assert not (reset and moments[f"{name}/square"].any())


def test_a_layer_reset_redraws_a_recurrent_agents_head_and_spares_its_cell():
    agent = trained("drqn", PICTURE)
    before = agent.weights.get_state()
    LayerReset().recycle(agent.plasticity.wiring, {}, agent.learners, 0)
    after = agent.weights.get_state()
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert {name.split("/")[0] for name in changed} == {"dense_1", "output"}


def test_a_new_iqns_embedding_is_scored_at_the_taus_of_training():
    runner = build(
        *tiny("iqn"), "MLP.hidden_sizes = [256, 8]", "ReplayAgent.recycler = @LayerReset"
    )
    play(runner, 10)
    assert runner.agent.diagnose()["dormant_fraction/embedding"] == 0


@pytest.mark.parametrize(
    ("mode", "recycles"), [(None, False), ("neurons", True), ("weights", True)]
)
def test_dormancy_is_reported_from_before_recycling_and_measuring_is_free(mode, recycles, tmp_path):
    recycler = {"neurons": "NeuronRecycler", "weights": "LayerReset"}.get(mode)
    period = [f"{recycler}.reset_period = 30"] if recycler else []
    train(tmp_path / "dqn", *tiny())
    settings = [f"RecycledDQNAgent.reset_mode = {mode!r}", "DormancyMonitor.period = 30", *period]
    train(tmp_path / "redo", *tiny("redo"), *settings)
    row = metrics(tmp_path / "redo")[0]
    assert row["dormant_fraction"] > 0
    assert 2 * row["dormant_fraction"] == sum(row[f"dormant_fraction/dense_{i}"] for i in (0, 1))
    kernels = [support.weights(tmp_path / run)["output/kernel"] for run in ("dqn", "redo")]
    assert np.array_equal(*kernels) != recycles


def test_each_recycling_reports_the_units_that_it_found_dormant(tmp_path):
    """The monitor's own period never comes, and the iteration ends with a recycling."""
    often = ["NeuronRecycler.reset_period = 1", "Runner.summary_period = 4"]
    same = ["DormancyMonitor.threshold = 0.1", "Runner.training_steps = 64"]
    train(tmp_path, *tiny("redo"), *often, *same)
    events = EventAccumulator(str(tmp_path)).Reload()
    shares, units = (events.Scalars(f"Agent/{x}") for x in ("dormant_fraction", "recycled_units"))
    assert [point.step for point in shares] == [52, 56, 60, 64]
    assert [32 * point.value for point in shares] == [point.value for point in units]
    row = metrics(tmp_path)[0]
    assert 32 * row["dormant_fraction"] == row["recycled_units"] > 0


@pytest.mark.slow
def test_the_documented_atari_example_trains_recycles_and_resumes(tmp_path):
    bindings = [
        "create_atari_environment.game_name = 'DemonAttack'",
        "RecycledDQNAgent.reset_mode = 'neurons'",
        "NeuronRecycler.dead_neurons_threshold = 0.1",
        "NeuronRecycler.reset_period = 1",
        "DQNAgent.min_replay_history = 16",
        "DormancyMonitor.batch_size = 8",
        *(f"Runner.{b}" for b in ("seed=0", "training_steps=32", "num_iterations=1")),
        "Runner.evaluation_steps = 0",
    ]
    files = ["configs/redo/atari.gin"]
    train(tmp_path / "whole", *bindings, files=files)
    support.train_until_stopped(tmp_path / "stopped", *bindings, calls=25, files=files)
    train(tmp_path / "stopped", *bindings, files=files)
    support.assert_same_run(tmp_path / "whole", tmp_path / "stopped")
    assert metrics(tmp_path / "whole")[0]["recycled_units"] > 0


@pytest.mark.parametrize(("updates", "count"), [(0, 30), (500, 21), (999, 1)])
def test_the_scheduled_share_falls_on_a_cosine_and_ties_go_by_index(updates, count):
    recycler = NeuronRecyclerScheduled(reset_end_step=1000, reset_period=1)
    assert recycler.due(updates)
    chosen = recycler._pick(None, np.zeros(100), 0)
    assert np.flatnonzero(chosen).tolist() == list(range(count))


@pytest.mark.parametrize(
    ("kind", "units"), [("redo", {1}), ("redo_inverted", {0}), ("random", {0, 1, 2})]
)
def test_scheduled_score_types(kind, units):
    recycler, link = NeuronRecyclerScheduled(score_type=kind), Link("layer", None, [], [], None)
    assert recycler.due(0)
    picks = [recycler._pick(link, np.array([3.0, 1, 2]), seed) for seed in range(20)]
    assert {np.flatnonzero(chosen).item() for chosen in picks} == units


def test_the_utility_is_the_deviation_times_outgoing_over_incoming():
    own = ["score_type = 'cbp'", "reset_period = 1"]
    bindings = [*(f"NeuronRecyclerScheduled.{b}" for b in own), "MLP.hidden_sizes = [3]"]
    runner = build(*tiny("redo"), "RecycledDQNAgent.reset_mode = 'neurons_scheduled'", *bindings)
    play(runner, 40)
    agent, hidden = runner.agent, runner.agent.model.torso.hidden[0]
    # On the two cues, the utilities are 1 x 2 / 2, 0.5 x 6 / 7 and 0.5 x 2 / 1.
    hidden.kernel.assign([[2.0, 4, 1], [0, 3, 0]])
    agent.model.head.advantage.kernel.assign([[1.0, -1], [3, 3], [1, 1]])
    agent.updates = 1
    agent.plasticity.after_update()
    assert agent.model.head.advantage.kernel.numpy()[:, 0].tolist() == [1, 0, 1]
