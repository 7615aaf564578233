"""SAC, TQC and CrossQ, against values derived by hand."""

import math

import numpy as np
import pytest
from gymnasium import spaces

from dopa_ext.compute import noise
from dopa_ext.compute.backend import tf
from dopa_ext.networks.distributions import SquashedGaussian
from dopa_ext.networks.renorm import BatchRenorm
from tests.support import batch, build, fix_outputs, play, refusal, tiny, update, without
from tests.tasks import Spaces

pytestmark = pytest.mark.usefixtures("without_xla")
UNIT = spaces.Box(-1, 1, (1,))


def runner_on(name, *bindings, actions=UNIT, observations=None):
    return build(
        *tiny(name, None), *bindings, create_environment_fn=lambda: Spaces(observations, actions)
    )


def one_step(size=1, **values):
    return batch(size, width=1, **values)._replace(action=tf.zeros([size, 1]))


def fix_draws(agent, log_probability):
    agent.draw = lambda observation, training=False: (
        tf.zeros([1, 1]),
        tf.fill([1], log_probability),
    )


def flat(*networks):
    return np.concatenate([np.ravel(w) for network in networks for w in network.weights])


@pytest.mark.parametrize(
    ("normal", "radius", "log_probability"),
    [(0, 2, -1.6121), (1, 1, -0.5514), (20, 1, -200 - 0.9189 + 40 - math.log(4))],
)
def test_the_squashed_gaussians_density(normal, radius, log_probability):
    policy = SquashedGaussian(tf.zeros([1, 2]), math.log(radius), True)
    action, found = policy.draw(tf.constant([[float(normal)]]))
    assert np.append(action, found) == pytest.approx([math.tanh(normal), log_probability], abs=1e-4)


@pytest.mark.parametrize(("units", "shift"), [("scaled", 0), ("environment", math.log(2 * 0.01))])
def test_the_density_and_the_default_target_have_the_same_units(units, shift):
    box = spaces.Box(np.float32([0, 0]), np.float32([4, 0.02]))
    agent = runner_on("sac", f"SACAgent.entropy_units = '{units}'", actions=box).agent
    _, found = agent.distribution(tf.zeros([1, 4])).draw(tf.zeros([1, 2]))
    assert float(found[0]) == pytest.approx(2 * -0.9189 - shift, abs=1e-4)
    assert agent._wanted_entropy == pytest.approx(-2 + shift)


def test_sacs_target_and_losses():
    agent = runner_on(
        "sac", "SACAgent.reward_scale_factor = 0.1", "SACAgent.temperature = 0.5"
    ).agent
    for critics, values in ((agent.target_critics, (2, 3)), (agent.critics, (1, 4))):
        for head, value in zip(critics.heads, values, strict=True):
            fix_outputs(head, [value])
    fix_draws(agent, -1.0)
    sample = one_step(reward=1, discount=0.9)
    assert agent.targets(sample).numpy() == pytest.approx([2.35])
    assert agent.loss(sample).numpy() == pytest.approx([(1.35**2 + 1.65**2) / 2])
    # The entropy of 1 is 2 above its target.
    assert agent.actor_loss(sample).numpy() == pytest.approx([-0.5 - 1 + 2 * math.log(0.5)])


def test_dopamines_target_reads_the_target_actors_mean():
    own = ["bootstrap_action = 'target_mean'", "temperature = 0", "learn_temperature = False"]
    agent = runner_on("sac", *(f"SACAgent.{binding}" for binding in own)).agent
    fix_outputs(agent.target.head, [0.5, 1])
    agent.target_critics = lambda observation, actions: [actions[:, 0]]
    with noise.seeded(0, 0):
        assert agent.targets(one_step(discount=1)).numpy() == pytest.approx([math.tanh(0.5)])


def test_under_a_constant_value_the_policy_takes_the_most_entropy_and_the_temperature_falls():
    rates = ["critic/Adam.learning_rate = 0", "temperature/Adam.learning_rate = 1e-3"]
    agent, sample = runner_on("sac", *rates).agent, one_step(2048)
    for head in agent.critics.heads:
        fix_outputs(head, [3])
    fix_outputs(agent.model.head, [0.5, -1])
    sample = sample._replace(observation={"vector": tf.ones([2048, 1])})
    for steps in (200, 100):
        agent.averages.drain()
        for _ in range(steps):
            update(agent, sample)
    mean, log_std = agent.model(sample.observation).numpy()[0]
    assert (mean, math.exp(log_std)) == pytest.approx((0, 0.874), abs=0.04)
    assert agent.averages.drain()["entropy"] == pytest.approx(0.684, abs=0.01)
    assert float(agent.alpha) == pytest.approx(math.exp(-0.3), abs=0.02)


def test_hard_targets_stay_until_their_period():
    runner = runner_on("sac", "SACAgent.target_update_period = 3")
    agent, start = runner.agent, flat(runner.agent.critics)
    play(runner, 52)
    np.testing.assert_array_equal(flat(agent.target_critics), start)
    play(runner, 1)
    np.testing.assert_array_equal(flat(agent.target_critics), flat(agent.critics))
    assert not np.array_equal(flat(agent.critics), start)


def test_tqc_pools_before_it_drops_and_its_actor_sees_every_atom():
    own = ["num_atoms = 2", "dropped_atoms = 1", "learn_temperature = False"]
    agent = runner_on("tqc", *(f"TQCAgent.{binding}" for binding in own)).agent
    for critics in (agent.target_critics, agent.critics):
        for head, atoms in zip(critics.heads, [(5, 9), (2, 1)], strict=True):
            fix_outputs(head, atoms)
    fix_draws(agent, -1.0)
    sample = one_step(reward=1, discount=0.5)
    assert agent.targets(sample).numpy()[0] == pytest.approx([2, 2.5])
    assert agent.actor_loss(sample).numpy() == pytest.approx([-1 - 4.25])

    # Errors of 2 and 2.5 at tau 1/4, and of -1 and -0.5 at tau 3/4, in both critics.
    for head in agent.critics.heads:
        fix_outputs(head, [0, 3])
    by_hand = (0.25 * (1.5 + 2) + 0.25 * (0.5 + 0.125)) / 4
    assert agent.loss(sample).numpy() == pytest.approx([by_hand])


@pytest.mark.parametrize(
    ("warm_up", "deviation", "outputs"), [(1, 1, [-1, 1]), (0, 1, [1, 3]), (0, 0.25, [2, 8])]
)
def test_batch_renormalization(warm_up, deviation, outputs):
    layer, inputs = (
        BatchRenorm(epsilon=1e-12, warm_up=warm_up, unbiased_start=False).layer("norm"),
        tf.constant([[1.0], [3]]),
    )
    layer(inputs)
    layer.moving_variance.assign([deviation**2])
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        found = layer(inputs, training=True)
    assert found.numpy().ravel() == pytest.approx(outputs)
    assert tape.gradient(found, inputs).numpy().ravel() == pytest.approx([0, 0], abs=1e-6)
    variance = 0.99 * deviation**2 + 0.01
    assert layer(inputs).numpy()[0, 0] == pytest.approx((1 - 0.02) / math.sqrt(variance))


@pytest.mark.usefixtures("without_tracing")
def test_crossq_trains_each_networks_statistics_only_in_its_own_loss():
    agent = runner_on("crossq", "CrossQAgent.actor_update_period = 2").agent
    sample = one_step(8)._replace(
        observation={"vector": tf.ones([8, 1])}, next_observation={"vector": tf.fill([8, 1], 3.0)}
    )
    actors, critics = agent.model.torso.hidden[0].norm, agent.critics.torsos[1].hidden[0].norm
    update(agent, sample)
    assert np.append(critics.moving_mean[0], critics.moving_variance[0]) == pytest.approx((2, 1))
    assert (int(actors.passes), int(critics.passes)) == (0, 1)
    update(agent, sample)
    assert (int(actors.passes), int(critics.passes)) == (1, 2)
    assert not hasattr(agent, "target_critics")


def test_crossqs_loss_by_hand():
    agent = runner_on("crossq", "CrossQAgent.temperature = 0.5").agent
    fix_draws(agent, -1.0)
    weight = tf.Variable(1.0)
    agent.critics = lambda observation, _: [weight * tf.constant(q) for q in ([1.0, 2], [4.0, 3])]
    with tf.GradientTape() as tape:
        loss = agent.loss(one_step(reward=0.1, discount=0.9))
    assert loss.numpy() == pytest.approx([(1.35**2 + 1.65**2) / 2])
    assert tape.gradient(loss, weight).numpy() == pytest.approx(-1.35 * 1 + 1.65 * 4)


@pytest.mark.parametrize("name", ["sac", "tqc"])
@pytest.mark.usefixtures("without_tracing")
def test_recycling_dead_units_changes_no_output_target_or_temperature(name):
    recycled = [
        "ReplayAgent.recycler = @NeuronRecycler",
        "NeuronRecycler.dead_neurons_threshold = 0",
    ]
    runner = runner_on(name, *recycled, observations=spaces.Box(1, 1, (1,)))
    agent = runner.agent
    play(runner, 55)
    for torso in (agent.model.torso, *agent.critics.torsos):
        torso.hidden[0].bias.assign([-9.0] * 4 + [9.0] * 12)
        torso.hidden[1].bias.assign([-99.0] * 4 + [99.0] * 12)

    def outputs():
        inputs = {"vector": tf.ones([1, 1])}
        return np.hstack([agent.model(inputs)[0], np.ravel(agent.critics(inputs, tf.ones([1, 1])))])

    before, kept = outputs(), flat(agent.target_critics, agent.learnt_temperature)
    agent.updates = 1000
    agent.plasticity.after_update()
    assert agent.averages.drain()["recycled_units"] == 3 * 8
    assert outputs() == pytest.approx(before, rel=1e-5)
    np.testing.assert_array_equal(flat(agent.target_critics, agent.learnt_temperature), kept)


@pytest.mark.parametrize("name", ["sac", "tqc", "crossq"])
@pytest.mark.usefixtures("without_tracing")
def test_images_and_dictionaries_with_recycling(name, caplog):
    parts = spaces.Dict(x=UNIT, image=spaces.Box(0, 255, (8, 8, 1), np.uint8))
    bindings = without(tiny(name, None), "MLP")
    bindings += ["ReplayAgent.recycler = @NeuronRecycler", "NeuronRecycler.reset_period = 3"]
    runner = build(*bindings, create_environment_fn=lambda: Spaces(parts, UNIT))
    play(runner, 54)
    assert np.isfinite([*runner.agent.averages.drain().values()]).all()
    assert (len(runner.agent.plasticity.wiring.links), caplog.messages) == (6, [])


@pytest.mark.parametrize(
    ("name", "binding", "words"),
    [
        ("sac", "SACAgent.target_entropy = 0.7", "has an entropy above 0.693"),
        ("sac", "SACAgent.temperature = 0", "learn_temperature = False"),
        ("tqc", "TQCAgent.dropped_atoms = 25", "Drop fewer than num_atoms"),
        ("crossq", "CrossQAgent.tau = 0.1", "tau has no effect"),
    ],
)
def test_what_cannot_work_is_refused(name, binding, words):
    assert words in refusal(*tiny(name), "Matching.continuous = True", binding)
