"""Image augmentation and SPR."""

import numpy as np
import pytest

import dopa_ext
from dopa_ext.compute import noise
from dopa_ext.compute.backend import tf
from dopa_ext.networks.augmentation import ShiftAndIntensity
from dopa_ext.networks.predictive import rescaled
from tests import support
from tests.support import (
    build,
    each_agent,
    fix_outputs,
    metrics,
    play,
    refusal,
    tiny,
    train,
    without,
)
from tests.tasks import Pictures

pytestmark = pytest.mark.usefixtures("without_xla")
SHIFTS = "ReplayBuffer.augmentation = @ShiftAndIntensity"


def test_a_lone_pixel_reaches_all_81_offsets_in_all_frames_at_once():
    images = np.zeros((3000, 12, 12, 4), np.uint8)
    images[:, 6, 6] = 100
    with noise.seeded(0, 0):
        found = ShiftAndIntensity()(tf.constant(images)).numpy()
        edges = ShiftAndIntensity(intensity=0)(tf.ones([50, 12, 12, 1])).numpy()
    assert (found == found[..., :1]).all()
    rows, down, right = found[..., 0].nonzero()
    assert rows.tolist() == list(range(3000))
    assert set(zip(down - 6, right - 6, strict=True)) == {
        (i, j) for i in range(-4, 5) for j in range(-4, 5)
    }
    factors = found.max(axis=(1, 2, 3)) / 100
    # A normal clipped at two deviations has a deviation of 0.959.
    assert (factors.min(), factors.max(), factors.std()) == pytest.approx(
        (0.9, 1.1, 0.048), abs=2e-3
    )
    assert (edges == 1).all()


def test_updates_alone_see_it_and_both_observations_get_their_own():
    seen = []

    class Watching(dopa_ext.DQNAgent):
        def loss(self, batch):
            seen.append([batch.observation["picture_0"], batch.next_observation["picture_0"]])
            return super().loss(batch)

    class Grey(Pictures):
        length, truncates = 99, True

        def show(self):
            return np.full((32, 32, 1), 100, np.uint8)

    bindings = without(support.quick("dqn", Watching), "Matching")
    runner = build(*bindings, SHIFTS, "Runner.eager = True", create_environment_fn=Grey)
    with runner._scope():
        steps = play(runner, 8)
    assert {step.extras["picture_0"].max() for step in steps} == {100}
    assert np.abs(np.array(seen) - 100).max() <= 10.001
    assert len(np.unique(seen)) > 26  # Two updates of 2 x 8 stacks. A few are clipped alike.


@each_agent(dopa_ext.ReplayAgent, quick=("spr",))
def test_every_replay_agent_takes_it_and_resumes_exactly(name, tmp_path):
    continuous = issubclass(support.SHIPPED[name], dopa_ext.ActorCriticAgent)
    bindings = [*tiny(name, "Pictures"), "Runner.training_steps = 80"]
    bindings += [f"Pictures.continuous = {continuous}", "ReplayBuffer.batch_size = 4"]
    train(tmp_path / "plain", *bindings)
    train(tmp_path / "whole", *bindings, SHIFTS)
    support.train_until_stopped(tmp_path / "pieces", *bindings, SHIFTS, calls=66)
    train(tmp_path / "pieces", *bindings, SHIFTS)
    support.assert_same_run(tmp_path / "whole", tmp_path / "pieces")
    assert metrics(tmp_path / "whole")[0]["loss"] != metrics(tmp_path / "plain")[0]["loss"]


def test_augmentation_without_images_is_refused():
    assert "this environment shows none" in refusal(*tiny(), SHIFTS)


def counting(*bindings):
    own = ["SPRAgent.jumps = 5", "Counter.length = 8", "SPRAgent.min_replay_history = 99"]
    runner = build(*tiny("spr", "Counter"), *own, *bindings)
    play(runner, 11)
    return runner.agent


@pytest.mark.parametrize(("truncates", "steps_left"), [(False, 2), (True, 3)])
def test_futures_end_with_their_episode_and_with_the_replay(truncates, steps_left):
    agent = counting(f"Counter.truncates = {truncates}")
    batch = agent.batch_at(np.array([1, 5, 9]), agent.rng)
    assert batch.real.sum(axis=0).tolist() == [5, steps_left, 2]
    expected = np.array([1, 5, 1]) + np.arange(1, 6)[:, None]
    np.testing.assert_array_equal(
        batch.future_observation["vector"][batch.real, 0], expected[batch.real]
    )
    np.testing.assert_array_equal(
        batch.future_action[:, 0], agent.replay.storage.fields["action"][1:6]
    )


@pytest.mark.parametrize(
    ("prediction", "position", "added"),
    [((3, 0), 1, 0), ((0, 3), 1, 10), ((-3, 0), 1, 20), ((0, 3), 5, 4)],
)
def test_the_prediction_loss(prediction, position, added):
    agent = counting("MLP.hidden_sizes = [4, 2]")
    fix_outputs(agent.target.projection, [2, 0])
    fix_outputs(agent.transition.predictor, prediction)
    batch = agent.batch_at(np.array([position]), agent.rng)
    assert agent.compile(agent.added_loss)(batch) == pytest.approx([added], abs=1e-5)


def test_priorities_leave_the_prediction_out_and_it_trains_the_torso():
    moved, losses = [], []
    for weight in (0, 5):
        agent = counting(f"SPRAgent.spr_weight = {weight}", "Agent.optimizer = @SGD")
        losses.append(agent.update(agent.sample()))
        moved.append(agent.weights.get_state()["dense_0/kernel"])
    np.testing.assert_allclose(*losses, rtol=1e-6)
    assert not np.array_equal(*moved)


def test_latent_states_are_rescaled_by_sample():
    found = rescaled(tf.constant([[1.0, 2, 5], [-4, 0, -2]])).numpy()
    assert found == pytest.approx(np.array([[0, 0.25, 1], [0, 1, 0.5]]), abs=1e-5)
