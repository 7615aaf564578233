"""What earlier releases stored goes on as it would have under the release that wrote it."""

import shutil

import numpy as np
import pytest

import dopa_ext
from dopa_ext.configuration.statements import SAVED_HEADING
from dopa_ext.runs import migrations, state_files
from dopa_ext.runs.checkpoints import Checkpoints
from dopa_ext.runs.kept_policies import KeptPolicies
from tests.support import ROOT, build, metrics, train

pytestmark = pytest.mark.usefixtures("without_xla")
ATARI = "create_atari_environment"
RELEASED = ROOT / "tests/released_runs"
# Each run was stopped in its second iteration, after a change of seed. These are the training
# return, the training episodes and the evaluation return of its second and third iterations, as
# the release that wrote it went on. The agent acts at random, so no processor's rounding counts.
CONTINUED = {
    "env_list": [[13.2, 5, 14], [13.5, 4, 14]],
    "env_vector": [[13.4, 5, 14], [14, 3, 14]],
    "env_normalized": [[920 / 13, 13, 128 / 3], [1135 / 12, 12, 66]],
    "env_own_state": [[907 / 14, 14, 100 / 3], [1257 / 13, 13, 66]],
    "env_mid_evaluation": [[770 / 13, 13, 100 / 3], [1330 / 15, 15, 66]],
}


@pytest.mark.parametrize("name", CONTINUED)
def test_stored_environments_go_on_as_they_did_in_their_release(name, tmp_path, caplog):
    folder = shutil.copytree(RELEASED / "format_2" / name, tmp_path / "run")
    train(folder, "Runner.num_iterations = 3", files=[folder / "operative_config.gin"])
    keys = ("train_return", "train_episodes", "eval_return")
    assert [[row[key] for key in keys] for row in metrics(folder)[1:]] == CONTINUED[name]
    assert "did not repeat" not in caplog.text
    if name == "env_normalized":
        weights = dopa_ext.load_policy(folder).weights
        moments = [weights[f"NormalizeObservation/{key}"][0] for key in ("mean", "var")]
        assert moments == pytest.approx([4.2818146, 7.1115])


def test_a_saved_run_keeps_its_reading_of_a_stack(tmp_path):
    saved = shutil.copytree(RELEASED / "format_1/colour_stack", tmp_path / "run")
    files = [saved / "operative_config.gin"]
    shapes = [
        build(files=files, base_dir=folder).agent.setup.spec.observation["picture_0"].shape
        for folder in (saved, None)
    ]
    assert shapes == [(3, 5, 8), (5, 4, 6)]


@pytest.mark.parametrize("saved", ["format_1/colour_stack", "format_2/env_stack_from_format_1"])
def test_a_stack_keeps_its_first_reading_through_later_checkpoints(saved, tmp_path):
    folder = shutil.copytree(RELEASED / saved, tmp_path / "run")
    files = [folder / "operative_config.gin"]
    train(folder, "Runner.num_iterations = 3", files=files)
    assert build(files=files, base_dir=folder).agent.inputs["picture_0"].shape == (3, 5, 8)
    assert dopa_ext.load_policy(folder).act(np.zeros((2, 3, 5, 4), np.uint8)) in (0, 1)


def box(*shape):
    return {"kind": "Box", "low": np.zeros(shape), "high": np.ones(shape)}


@pytest.mark.parametrize(
    ("bound", "upgraded"),
    [
        ("auto", {"a/0": "channels_last", "a/1": "features"}),
        ({"a/0": "features", "a/1": "auto"}, {"a/0": "features", "a/1": "features"}),
        ("channels_first", "channels_first"),
    ],
)
def test_the_first_reading_of_stacks_becomes_a_layout_by_part(bound, upgraded):
    stacks = {"kind": "Tuple", "children": [box(2, 3, 5, 4), box(2, 2, 5, 4)]}
    space = {"kind": "Dict", "keys": ["a", "b"], "children": [stacks, box(3, 9, 9)]}
    reading = {"observation_layout": bound, "fixed_stack_layout": True}
    spaces = {"observation": space, "reading": reading}
    migrations.upgrade_policy({"config": "", "weights": {}, "spaces": spaces})
    assert reading == {"observation_layout": upgraded}


def test_numbered_weights_lose_their_numbers_in_kept_policies_and_optimizers(tmp_path):
    policy, state = Checkpoints(RELEASED / "format_2/env_list").load()
    policy["weights"] = {"own_0/variable_17": 1, "own_1/variable_1x": 2, "dense_0/kernel": 3}
    KeptPolicies(tmp_path).keep(0, policy)
    names = list(KeptPolicies(tmp_path).load(0)["weights"])
    assert names == ["own_0/variable", "own_1/variable_1x", "dense_0/kernel"]
    state["agent"]["learner"] = {"own_0/variable_17/m": 1}
    assert migrations.upgrade_state(state)["agent"]["learner"] == {"own_0/variable/m": 1}


@pytest.mark.parametrize("saved", sorted(RELEASED.glob("*/*")), ids=lambda path: path.name)
def test_a_second_upgrade_changes_nothing(saved):
    upgrades = (migrations.upgrade_policy, migrations.upgrade_state)
    for kind, upgrade in zip(("policy", "state"), upgrades, strict=True):
        data = max(saved.glob(f"checkpoints/*.{kind}.npz")).read_bytes()
        once, again = (upgrade(state_files.decode(data)) for _ in range(2))
        np.testing.assert_equal(upgrade(again), once)


@pytest.mark.parametrize(
    ("name", "sticky", "read"),
    [
        ("PongNoFrameskip-v4", True, "Pong"),
        ("Pong-v0", False, "Pong"),
        ("PongNoFrameskip-v4", False, "PongNoFrameskip-v4"),
        ("PongNoFrameskip-v4", None, "PongNoFrameskip-v4"),
    ],
)
def test_an_atari_id_that_only_picked_the_game_still_does(name, sticky, read):
    text = f"{SAVED_HEADING}\n{ATARI}.game_name = '{name}'\n{ATARI}.sticky_actions = {sticky}\n"
    assert [each.value for each in migrations.parse_config(text, "")] == [read, sticky]


@pytest.mark.parametrize(("name", "sticky"), [("Pong", True), ("PongNoFrameskip-v4", False)])
def test_stated_and_implied_stickiness_compare_equal(name, sticky):
    def compared(value):
        return migrations.comparable({f"{ATARI}.game_name": name, f"{ATARI}.sticky_actions": value})

    assert compared(None) == compared(sticky) != compared(not sticky)
