"""No command deletes or overwrites a file that it did not write."""

import contextlib
import io
import json
import os
import pickle
import shutil
import tempfile
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dopa_ext import ConfigError, RunError
from dopa_ext.analysis.report_files import write_report
from dopa_ext.core.ownership import Manifest
from dopa_ext.policies.evaluation import evaluate
from dopa_ext.policies.exporting import export
from dopa_ext.sweeps.plan import make_plan
from tests.support import metrics, run_here, snapshot, tiny, train

RUN = [*tiny("dqn", "create_gym_environment"), "Runner.training_steps = 8"]
RUN += ["Runner.max_steps_per_episode = 4", "MLP.hidden_sizes = []"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    train(folder, *RUN)
    return folder


def sweep(out):
    """All that a sweep does to a run's folder, but for starting `train`."""
    (each,) = make_plan(out.parent, [], [], [], "0", False)
    each = each._replace(folder=out)
    each.claim()
    each.begin_log()
    each.mark_finished()


def users_npz():
    data = io.BytesIO()
    np.savez(data, params=np.ones(3))
    return data.getvalue()


CONTENTS = [
    b"my notes\n",
    b"\x89PNG\r\n\x1a\n\xff\xfe",
    json.dumps({"format_version": 1, "steps": 5}).encode(),
    b"<!doctype html>\n<html><title>Mine</title>",
    b"group,score\n",
    b"Runner.seed = 1\n",
    pickle.dumps({"iteration_0": {"train_episode_lengths": [1]}}, 4),
    users_npz(),
]
RUN_NAMES = [
    "run.json",
    "operative_config.gin",
    "metrics.jsonl",
    ".lock",
    "logs",
    "logs/log_0",
    "logs/log_1",
    "logs/log_9",
    "checkpoints",
    "checkpoints/000001.policy.npz",
    "checkpoints/000003.state.npz",
    "checkpoints/000003.manifest.json",
    "checkpoints/100000.params.npz",
    "events.out.tfevents.1.dopa_ext",
    "events.out.tfevents.9999999999.dopa_ext",
]
MODEL_NAMES = ["saved_model.pb", "fingerprint.pb", "variables/variables.index", "assets/fig.svg"]
MANIFEST = ".dopa_ext.sha256"
REPORT_NAMES = ["index.html", "curves.png", "scores.csv", MANIFEST]
COMMANDS = {
    "train": (RUN_NAMES, lambda out, _: train(out, *RUN, "Runner.num_iterations = 2")),
    "sweep": (["train.log", ".finished"], lambda out, _: sweep(out)),
    "report": (REPORT_NAMES, lambda out, r: write_report([r], out, against="steps")),
    "saved_model": (MODEL_NAMES, lambda out, saved: export(saved, "latest", out, False)),
    "onnx": (["a.onnx"], lambda out, saved: export(saved, "latest", out / "a.onnx", True)),
    "video": (["a.mp4"], lambda out, r: evaluate(r, "latest", 1, 0, (), str(out / "a.mp4"))),
}


def plant(path, content, as_link):
    """In the place of whatever of ours is there."""
    for parent in path.parents:
        if parent.is_file():
            return None
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        return None
    path.unlink(missing_ok=True)
    if as_link:
        path.symlink_to(tempfile.mkstemp(dir=as_link)[1])
    path.write_bytes(content)
    return path


@pytest.mark.parametrize("name", COMMANDS)
def test_files_planted_under_our_names_stay_as_they_are(name, trained, tmp_path, without_xla):
    names, command = COMMANDS[name]
    earlier = tmp_path / "earlier"
    if name == "train":
        shutil.copytree(trained, earlier)
    else:
        earlier.mkdir()
        command(earlier, trained)
    # In a folder of one of our names too, and in one that we never use.
    places = st.builds(
        Path, st.sampled_from(["", "", "", "mine", *names[:2]]), st.sampled_from(names)
    )
    files = st.dictionaries(places, st.sampled_from(CONTENTS), min_size=1, max_size=2)

    @settings(max_examples=60 if name in ("train", "sweep", "saved_model") else 12)
    @given(files, st.booleans(), st.booleans())
    def check(files, beside_ours, as_links):
        out = Path(tempfile.mkdtemp(dir=tmp_path))
        if beside_ours:
            shutil.copytree(earlier, out, dirs_exist_ok=True)
        paths = [plant(out / place, data, as_links and tmp_path) for place, data in files.items()]
        before = snapshot(out)
        try:
            command(out, trained)
        except (ConfigError, RunError):
            assert {path: data for path, data in snapshot(out).items() if path.name != ".lock"} == {
                path: data for path, data in before.items() if path.name != ".lock"
            }
        for path in filter(None, paths):
            assert (path.read_bytes(), path.is_symlink()) == (before[path], as_links)

    check()


@pytest.mark.parametrize("name", COMMANDS)
def test_what_we_wrote_is_replaced_beside_other_files(name, trained, tmp_path, without_xla):
    if name == "train":
        shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    else:
        COMMANDS[name][1](tmp_path, trained)
    (tmp_path / ".DS_Store").write_text("Finder has shown this folder.")
    if name != "saved_model":  # Its folder is replaced as a whole.
        (tmp_path / "slurm-1.out").write_text("mine")
    for path in snapshot(tmp_path):
        os.utime(path, (0, 0))  # A report or a video comes out the same, so its bytes cannot tell.
    COMMANDS[name][1](tmp_path, trained)
    changed = {path.name for path in snapshot(tmp_path) if path.stat().st_mtime}
    assert changed & {Path(each).name for each in COMMANDS[name][0]}
    assert "slurm-1.out" not in changed


def test_an_edited_table_is_no_longer_ours(trained, tmp_path):
    write_report([trained], tmp_path)
    with (tmp_path / "scores.csv").open("a") as file:
        print("the paper's,CartPole-v1,500", file=file)
    before = snapshot(tmp_path)
    with pytest.raises(ConfigError, match=r"scores\.csv exists"):
        write_report([trained], tmp_path)
    assert snapshot(tmp_path) == before


def test_a_kill_between_a_manifest_and_its_file_disowns_neither_version(tmp_path):
    path, earlier, old, new = tmp_path / "a.csv", b"0", b"1", b"2"
    for data in (earlier, old, new):
        manifest = Manifest(tmp_path, "--out")
        manifest.path.write_bytes(manifest.text_with({path: data}))
        path.write_bytes(data)
    for data, listed in {earlier: False, old: True, new: True}.items():
        path.write_bytes(data)
        assert Manifest(tmp_path, "--out").lists(path) == listed


def test_another_programs_video_with_our_encoders_settings_is_refused(trained, tmp_path):
    path = tmp_path / "a.mp4"
    writer = imageio_ffmpeg.write_frames(
        str(path), (400, 400), output_params=["-movflags", "+faststart"]
    )
    writer.send(None), writer.send(bytes(400 * 400 * 3)), writer.close()
    with pytest.raises(ConfigError, match=r"a\.mp4 exists"):
        evaluate(trained, "latest", 1, 0, (), str(path))


@pytest.mark.parametrize(
    ("module", "flags", "mine"),
    [
        ("export", ["--out", "site"], "site/assets/fig.svg"),
        ("train", ["--base_dir", "site"], "site/checkpoints/100000.params.npz"),
        ("train", ["--base_dir", "site"], "site/run.json"),
        ("sweep", ["--base_dir", "site"], "site/run/metrics.jsonl"),
        *(
            ("tune", ["--base_dir", "site", "--search", "Agent.gamma = [0.5]"], f"site/{name}")
            for name in ("best.gin", "trials.json", "trial=0")
        ),
    ],
)
@pytest.mark.slow
def test_the_commands_exit_2_and_name_the_file(module, flags, mine, trained, tmp_path):
    plant(tmp_path / mine, users_npz(), False)
    before, bindings = snapshot(tmp_path), RUN
    if module == "export":
        flags, bindings = [*flags, "--base_dir", trained], ()
    result = run_here(module, *flags, bindings=bindings, cwd=tmp_path)
    assert (result.returncode, snapshot(tmp_path)) == (2, before)
    assert f"{mine} exists" in result.stderr


def test_a_run_copied_without_its_manifests_keeps_its_policies(trained, tmp_path):
    lacking = shutil.ignore_patterns("*.json", "*.jsonl", "logs", "events*")
    folder = shutil.copytree(trained, tmp_path / "copy", ignore=lacking)
    before = snapshot(folder)
    with pytest.raises(ConfigError, match=r"but not the NNNNNN\.manifest\.json"):
        train(folder, *RUN)
    assert snapshot(folder) == before


def test_a_copied_event_file_is_left_alone(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "copy")
    (events,) = folder.glob("events*")
    twin = shutil.copy(events, events.with_name(f"{events.stem} (1).dopa_ext"))
    train(folder, *RUN, "Runner.num_iterations = 2")
    assert (len(metrics(folder)), twin.read_bytes()) == (2, (trained / events.name).read_bytes())


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "HOME", str(tmp_path / "home"))
    with contextlib.chdir(tmp_path):
        train("~/t", *RUN)
        assert evaluate("~/t", "latest", 1, 0)["steps"] == 8
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_a_policy_kept_under_a_longer_name_stays(tmp_path, without_xla):
    train(tmp_path, *RUN)
    newest = max(tmp_path.glob("checkpoints/*.policy.npz"))
    kept = Path(shutil.copy(newest, newest.with_suffix("").with_suffix(".policy-for-paper.npz")))
    train(tmp_path, *RUN, "Runner.num_iterations = 4")
    assert kept.exists()
