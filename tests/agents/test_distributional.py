import math

import numpy as np
import pytest

import dopa_ext
from dopa_ext.compute import noise
from dopa_ext.compute.backend import tf
from tests.losses.test_fractions import wasserstein
from tests.support import batch, build, fix_outputs, metrics, play, refusal, tiny, train, update

QUICK = ["ReplayAgent.update_period = 1", "ReplayBuffer.max_capacity = 10_000"]


def exponential(taus):
    return -np.log1p(-taus)


def learnt_quantiles(folder, agent, kind, *bindings):
    settings = [f"Lottery.kind = '{kind}'", "Runner.training_steps = 4000", *QUICK]
    annealed = ["Adam.decay_steps = 'run'", "ReplayBuffer.batch_size = 64"]
    train(folder, *tiny(agent, "Lottery"), *settings, *annealed, *bindings)
    taus, values = dopa_ext.load_policy(folder).quantiles([1.0])
    return taus, values[0]


def test_c51s_loss_by_hand():
    agent = build(*tiny("rainbow"), "RainbowAgent.num_atoms = 3", "RainbowAgent.vmax = 1").agent
    fix_outputs(agent.target.head.advantage, np.log([[0.8, 0.1, 0.1], [0.2, 0.5, 0.3]]))
    fix_outputs(agent.model.head.advantage, np.log([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]))
    losses = agent.loss(batch(2, reward=0.5, discount=0.5, action=[0, 1])).numpy()
    assert losses == pytest.approx([math.log(4), -0.45 * math.log(0.1) - 0.55 * math.log(0.8)])


def test_a_support_may_start_at_zero():
    support = ["RainbowAgent.num_atoms = 3", "RainbowAgent.vmin = 0"]
    assert build(*tiny("rainbow"), *support).agent.support.numpy().tolist() == [0, 5, 10]
    assert "vmin below vmax" in refusal(*tiny("rainbow"), "RainbowAgent.vmin = 10")


def test_rainbow_without_its_distribution_is_dqn():
    agent = build(*tiny("rainbow"), "RainbowAgent.distributional = False").agent
    fix_outputs(agent.model.head.advantage, [1, 2])
    fix_outputs(agent.target.head.advantage, [5, 3])
    assert agent.loss(batch(reward=1, discount=0.9)).numpy() == pytest.approx([4.5**2])


def test_noisy_weights_have_the_papers_mean_and_variance():
    layer = build(*tiny("rainbow"), "RainbowAgent.noisy = True").agent.model.head.advantage
    assert layer.kernel_sigma.numpy() == pytest.approx(0.1 / 4)
    assert 0.24 < np.abs(layer.kernel.numpy()).max() <= 0.25
    inputs = tf.one_hot([0, -1], 16)  # The difference of these rows is the first row of weights.
    with noise.seeded(0, tf.constant(0)):
        draws = np.array([-np.diff(layer(inputs, noisy=True), axis=0)[0] for _ in range(1000)])
    deviations = draws - layer.kernel.numpy()[0]
    assert deviations.mean() == pytest.approx(0, abs=1e-4)
    assert deviations.var() == pytest.approx(2 * 0.025**2 / math.pi, rel=0.08)
    assert -np.diff(layer(inputs), axis=0)[0] == pytest.approx(layer.kernel[0].numpy(), abs=1e-7)


def test_each_noisy_layer_and_each_pass_draws_its_own_noise():
    with noise.seeded(0, tf.constant(0)):
        draws = [noise.normal([]).numpy() for _ in range(3)]
    with noise.seeded(0, tf.constant(1)):
        assert len({*draws, noise.normal([]).numpy()}) == 4


@pytest.mark.parametrize("agent", ["dqn", "rainbow", "quantile", "iqn", "fqf"])
@pytest.mark.usefixtures("without_xla")
def test_importance_weights_reach_the_gradient(agent):
    agent = build(*tiny(agent), "ValueAgent.replay_scheme = 'uniform'").agent
    before = agent.weights.get_state()
    update(agent, batch(2, reward=1)._replace(weight=tf.zeros(2)))
    np.testing.assert_equal(agent.weights.get_state(), before)


@pytest.mark.parametrize(("target", "loss"), [(2, 1.35), (-2, 0.15)])
def test_iqn_pairs_each_tau_with_its_prediction(target, loss):
    agent = build(*tiny("iqn"), "ImplicitQuantileAgent.num_tau_samples = 1").agent
    agent.model.taus = lambda features, count: tf.fill([1, count], 0.9)
    fix_outputs(agent.model.head.advantage, [0, 0])
    assert agent.loss(batch(reward=target)).numpy() == pytest.approx([loss])


@pytest.mark.parametrize(("kappa", "expected"), [(1, [1 / 3, 29 / 3]), (0, [0, 10])])
@pytest.mark.slow
def test_huber_quantiles_are_biased_and_plain_ones_are_not(kappa, expected, tmp_path):
    settings = ["QuantileAgent.num_atoms = 2", f"QuantileAgent.kappa = {kappa}"]
    _, values = learnt_quantiles(tmp_path, "quantile", "coin", *settings)
    assert values == pytest.approx(expected, abs=0.06)


@pytest.mark.slow
def test_iqn_learns_the_identity_from_uniform_rewards(tmp_path):
    taus, values = learnt_quantiles(tmp_path, "iqn", "uniform", "ImplicitQuantileAgent.kappa = 0")
    assert values == pytest.approx(taus, abs=0.04)


@pytest.mark.parametrize(("agent", "cls"), [("quantile", "Quantile"), ("iqn", "ImplicitQuantile")])
@pytest.mark.slow
def test_a_skewed_distribution_is_recovered(agent, cls, tmp_path):
    taus, values = learnt_quantiles(tmp_path, agent, "exponential", f"{cls}Agent.kappa = 0")
    assert values == pytest.approx(exponential(taus), rel=0.08, abs=0.04)


@pytest.mark.slow
def test_fqf_recovers_it_with_better_fractions_than_uniform_ones(tmp_path):
    settings = ["kappa = 0", "fraction_learning_rate = 1e-4", "quantile_embedding_dim = 1"]
    settings = [f"FQFAgent.{setting}" for setting in settings]
    taus, values = learnt_quantiles(tmp_path, "fqf", "exponential", *settings)
    assert values == pytest.approx(exponential(taus), rel=0.12, abs=0.05)
    edges = [0]
    for midpoint in taus[:-1]:
        edges.append(2 * midpoint - edges[-1])
    uniform = wasserstein(exponential, np.arange(1, 8) / 8)
    assert wasserstein(exponential, edges[1:]) < 0.95 * uniform
    assert metrics(tmp_path)[0]["fraction_drift"] > 0.01


def test_iqn_keeps_samples_and_taus_apart():
    network = build(*tiny("iqn")).agent.model
    features = network.torso(batch(3).observation)
    taus = np.random.default_rng(0).random((3, 5), np.float32)
    together = network.quantile_values(features, taus).numpy()
    for i, j in np.ndindex(3, 5):
        cosines = np.cos(np.pi * np.arange(1, 65) * taus[i, j])
        value = cosines
        for layer in (network.embedding, network.hidden):
            value = np.maximum(value @ layer.kernel.numpy() + layer.bias.numpy(), 0)
            value = value * features[i].numpy() if layer is network.embedding else value
        alone = value @ network.head.advantage.kernel.numpy()
        assert together[i, :, j] == pytest.approx(alone, abs=1e-6)


def test_munchausen_target_by_hand():
    munchausen = [*tiny("iqn"), "ImplicitQuantileAgent.munchausen = True"]
    agent = build(*munchausen).agent
    fix_outputs(agent.target.head.advantage, [0, 0])
    assert agent.targets(batch(discount=0.99)).numpy() == pytest.approx(0.0018715, abs=1e-7)
    assert "one-step" in refusal(*munchausen, "Agent.gamma = 0.5", "ValueAgent.update_horizon = 3")


def fqf(*bindings):
    return build(*tiny("fqf"), *(f"FQFAgent.{binding}" for binding in bindings)).agent


@pytest.mark.parametrize("form", ["direct", "sqloss"])
@pytest.mark.parametrize("silenced", [0, 1])
@pytest.mark.usefixtures("without_xla")
def test_each_fqf_loss_moves_only_its_own_variables_in_one_step(form, silenced):
    agent = fqf(f"fraction_loss = '{form}'", "fraction_learning_rate = 0.01")
    hook, before = ("loss", "proposal_loss")[silenced], agent.weights.get_state()
    loss = getattr(agent, hook)
    setattr(agent, hook, lambda sample: 0 * loss(sample))
    update(agent, batch(8, reward=1, discount=0.5))
    after = agent.weights.get_state()
    moved = {name for name in before if not np.array_equal(before[name], after[name])}
    proposal = {"proposal/kernel", "proposal/bias"}
    assert moved == (set(before) - proposal if silenced else proposal)
    assert [learner.count.numpy() for learner in agent.learners] == [1, 1]


@pytest.mark.parametrize(("weighting", "share"), [("uniform", 0.5), ("width", 0.75)])
def test_fqfs_targets_and_values_by_hand(weighting, share):
    agent = fqf("num_fractions = 2", "kappa = 0", f"target_weighting = '{weighting}'")
    fix_outputs(agent.model.proposal, np.log([0.25, 0.75]))  # Midpoints 0.125 and 0.625.
    fix_outputs(agent.target.proposal, [9, -9])  # Never read.
    for network, scale in ((agent.model, 0.0), (agent.target, 1.0)):
        network.quantile_values = lambda _, tau, noisy=None, s=scale: (
            s * tf.stack([-tau, tau], axis=1)
        )
    mean_target = 1 + 0.5 * ((1 - share) * 0.125 + share * 0.625)
    loss = agent.loss(batch(reward=1, discount=0.5)).numpy()
    assert loss == pytest.approx([(0.125 + 0.625) * mean_target], abs=1e-4)
    agent.model.quantile_values = agent.target.quantile_values
    assert agent.action_values(batch().observation).numpy()[0] == pytest.approx([-0.5, 0.5])


def test_fqfs_targets_at_the_target_networks_own_fractions():
    own = ["target_fractions = 'target'", "target_weighting = 'width'"]
    agent = fqf("num_fractions = 2", "kappa = 0", *own)
    fix_outputs(agent.model.proposal, [0, 0])
    fix_outputs(agent.target.proposal, np.log([0.2, 0.8]))  # Midpoints 0.1 and 0.6.
    for network, scale in ((agent.model, 0.0), (agent.target, 1.0)):
        network.quantile_values = lambda _, tau, noisy=None, s=scale: s * tf.stack([tau**2] * 2, 1)
    loss = agent.loss(batch(reward=1, discount=0.5)).numpy()
    assert loss == pytest.approx([(0.25 + 0.75) * (1 + 0.5 * (0.2 * 0.01 + 0.8 * 0.36))], abs=1e-4)


def test_the_proposal_starts_small_and_has_an_optimizer_of_its_own():
    main = ["FQFAgent.optimizer = @RMSProp", "RMSProp.epsilon = 0.5", "RMSProp.centered = True"]
    agent = build(*tiny("fqf"), *main).agent
    rule = agent.fraction_learner.optimizer
    assert (rule.learning_rate, rule.epsilon, rule.centered) == (2e-5 / 16, 1e-10, False)
    glorot = math.sqrt(6 / (16 + 8))
    assert np.abs(agent.model.proposal.kernel).max() == pytest.approx(0.01 * glorot, rel=0.05)


@pytest.mark.parametrize(("batch_size", "fractions"), [(1, 1), (3, 2), (2, 5)])
@pytest.mark.slow
def test_fqf_trains_on_centipede_at_any_size(batch_size, fractions):
    sizes = [f"ReplayBuffer.batch_size = {batch_size}", f"FQFAgent.num_fractions = {fractions}"]
    runner = build(
        *sizes,
        "create_atari_environment.game_name = 'Centipede'",
        "FQFAgent.fraction_loss = 'sqloss'",
        "FQFAgent.min_replay_history = 8",
        "NatureCNN.hidden_sizes = [16]",
        "Runner.evaluation_steps = 0",
        files=["configs/fqf/atari.gin"],
    )
    play(runner, 16)
    assert runner.agent.fraction_learner.count.numpy() == 2
    assert runner.agent.diagnose()["fractions"].shape == (32, fractions)
