"""The replay files of Dopamine's TensorFlow agents, and its offline gin files."""

import gzip
import os

import numpy as np
import pytest

from dopa_ext.configuration.statements import Reference
from tests.compat.samples import by_parameter, needs_samples, sample
from tests.recorded import everything, loaded, refused
from tests.support import build, refusal, train

pytestmark = pytest.mark.usefixtures("without_xla")


def saved(folder, lengths, capacity, checkpoints, side=32):
    """As its ring holds episodes: three blank rows, then step t's frame, full of t, paying t."""
    rows, t = [], 0
    for length in lengths:
        rows += [(0, 0)] * 3 + [(t := t + 1, i == length - 1) for i in range(length)]
    folder.mkdir(exist_ok=True)
    for number, added in enumerate(checkpoints):
        ring = np.zeros((capacity, 2), int)
        for position in range(added):
            ring[position % capacity] = rows[position]
        files = {
            "$store$_observation": np.tile(ring[:, 0, None, None], (side, side)).astype(np.uint8),
            "$store$_action": (ring[:, 0] % 2).astype(np.int32),
            "$store$_reward": ring[:, 0].astype(np.float32),
            "$store$_terminal": ring[:, 1].astype(np.uint8),
            "add_count": np.array(added),
        }
        for name, values in files.items():
            with gzip.open(folder / f"{name}_ckpt.{number}.gz", "wb") as file:
                np.save(file, values, allow_pickle=False)
    return folder


@pytest.mark.parametrize(
    ("capacity", "checkpoints", "bindings", "steps"),
    [
        (30, [18], [], [1, 2, 3, 4, 5, 6, 7, 8]),  # Step 9's successor is missing.
        (10, [18], [], [4, 5, 6, 7, 8]),  # It wrapped, and begins within the padding.
        (12, [11, 19], [], [1, 2, 3, 4, 6, 7, 8, 9, 10]),  # They overlap.
        (12, [11, 19], ["DopamineReplay.steps_per_file = 5"], [1, 6, 7]),
    ],
)
def test_the_ring_is_read_in_order_without_padding(
    capacity, checkpoints, bindings, steps, tmp_path
):
    data = saved(tmp_path / "replay_logs", [3, 4, 3], capacity, checkpoints).parent
    batch = everything(loaded(data, *bindings, task="Pictures").agent)
    assert batch.observation["picture_0"][:, 5, 5, 0].tolist() == batch.reward.tolist() == steps
    assert batch.action.tolist() == [t % 2 for t in steps]
    goes_on = ~np.isin(steps, [3, 7, 10])
    np.testing.assert_array_equal(batch.discount, 0.5 * goes_on)
    later = batch.next_observation["picture_0"][goes_on, 0, 0, 0]
    np.testing.assert_array_equal(later, batch.reward[goes_on] + 1)


def test_an_episode_as_long_as_the_step_limit_is_truncated(tmp_path):
    data = saved(tmp_path / "data", [3, 4, 3], 30, [19])
    batch = everything(loaded(data, "Runner.max_steps_per_episode = 4", task="Pictures").agent)
    # Step 7 has no successor to bootstrap from, so its episode ends with step 6.
    assert batch.reward.tolist() == [1, 2, 3, 4, 5, 6, 8, 9, 10]
    assert batch.discount.tolist() == [0.5, 0.5, 0, 0.5, 0.5, 0.5, 0.5, 0.5, 0]
    assert batch.next_observation["picture_0"][5].max() == 7


def test_files_that_cannot_serve(tmp_path):
    data = saved(tmp_path / "data", [3, 4, 3], 30, [18])
    assert "DopamineReplay.stack_size" in refused(
        data, "DopamineReplay.stack_size = 6", task="Pictures"
    )
    vectors = saved(tmp_path / "vectors", [3, 4, 3], 30, [18], side=1)
    assert "more than 0 blank rows" in refused(vectors)
    assert len(loaded(vectors, "DopamineReplay.stack_size = 4").agent.replay) == 8
    assert "has the shape (32, 32), not (1,)" in refused(data)
    with gzip.open(data / "$store$_action_ckpt.0.gz", "wb") as file:
        np.save(file, np.array([{}] * 30), allow_pickle=True)
    assert "allow_pickle=False" in refused(data, task="Pictures")
    frames = saved(data, [3, 4, 3], 30, [18]) / "$store$_observation_ckpt.0.gz"
    os.truncate(frames, frames.stat().st_size - 50)
    assert "cut off or damaged" in refused(data, task="Pictures")
    (tmp_path / "checkpoint.msgpack").touch()
    assert "holds a pickle" in refused(tmp_path)


@needs_samples
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("jax_dqn", {"loss_type": "mse", "target_update_period": 2000, "offline_terms": ()}),
        (
            "jax_rainbow",
            {"noisy": False, "offline_terms": (Reference("CQLTerm"),), "coefficient": 0.1},
        ),
        (
            "jax_dr3",
            {"loss_type": "huber", "offline_terms": (Reference("DR3Term"),), "coefficient": 0.1},
        ),
    ],
)
def test_dopamines_offline_files_train(name, values, tmp_path):
    data = saved(tmp_path / "data", [3, 4, 3], 30, [18], side=84)
    short = [
        "num_iterations = 1",
        "training_steps = 2",
        "evaluation_steps = 0",
        f"dataset = '{data}'",
    ]
    assert (
        build(f"Runner.{short[-1]}", files=sample(f"{name}.gin")).settings.evaluation_steps
        == 125_000
    )
    runner = train(tmp_path / "run", *(f"Runner.{b}" for b in short), files=sample(f"{name}.gin"))
    assert by_parameter(runner).items() >= {**values, "batch_size": 32}.items()
    assert runner.agent.updates == 2


@needs_samples
@pytest.mark.parametrize("name", ["classy_cql", "return_conditioned_bc"])
def test_the_other_two_are_refused_by_name(name):
    assert f"lacks the agent '{name}'" in refusal(files=sample(f"jax_{name}.gin"))
