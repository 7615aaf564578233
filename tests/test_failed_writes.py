"""Every command ends whole, after a full disk, a signal or a kill."""

import contextlib
import errno
import itertools
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from unittest import mock

import pytest

from dopa_ext import ConfigError, RunError
from dopa_ext.core import drafts
from tests.support import command, environment, run_here, snapshot, tiny, train

pytestmark = pytest.mark.usefixtures("without_xla")
COMMANDS = {
    "saved_model": ["export", "--base_dir=run", "--out=x[1]/model"],
    "onnx": ["export", "--base_dir=run", "--out=x[1]/a.onnx"],
    "report": ["report", "run", "--out=x[1]", "--against=steps"],
    "video": ["evaluate", "--base_dir=run", "--episodes=2", "--video=x[1]/a.mp4"],
}
RECORD = ["record", "--base_dir=run", "--out=x[1]"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    train(folder, *tiny(task="create_gym_environment"), "Runner.training_steps = 40")
    return folder


@pytest.fixture
def home(trained, tmp_path):
    shutil.copytree(trained, tmp_path / "run")
    return tmp_path


def everything(folder):
    return snapshot(folder), sorted(folder.rglob("*"))


@contextlib.contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def assert_one_message(result):
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), (
        result.stderr
    )
    assert "What was there is intact" in result.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_a_full_disk_leaves_the_earlier_result_whole(name, home, capfd):
    assert run_here(*COMMANDS[name], cwd=home).returncode == 0
    metrics = home / "run/metrics.jsonl"  # So that a new report's small tables differ.
    metrics.write_text(json.dumps(json.loads(metrics.read_text()) | {"train_return": 1}))
    before = everything(home)
    capfd.readouterr()
    with files_of_at_most(2000):
        result = run_here(*COMMANDS[name], cwd=home)
    assert_one_message(result)
    assert (everything(home), capfd.readouterr()) == (before, ("", ""))
    assert run_here(*COMMANDS[name], cwd=home).returncode == 0


@pytest.mark.parametrize("size", [2000, 50_000])
def test_a_full_disk_leaves_nothing_of_a_recording(size, home):
    before = everything(home)
    with files_of_at_most(size):
        result = run_here(*RECORD, f"--steps={10**9}", cwd=home)
    assert_one_message(result)
    assert everything(home) == before
    assert json.loads(run_here(*RECORD, "--steps=5", cwd=home).stdout)["steps"] == 5
    before = everything(home)
    assert "is not empty" in run_here(*RECORD, "--steps=5", cwd=home).stderr
    assert everything(home) == before


WRITES_UNTIL_SIGNAL = """
import pathlib, signal, sys
from dopa_ext.core.drafts import draft_in
with draft_in(pathlib.Path("new/out"), "a") as draft:
    (draft / "half").write_text("")
    signal.raise_signal(int(sys.argv[1]))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_after_a_signal_the_same_write_works(number, tmp_path):
    line = [sys.executable, "-c", WRITES_UNTIL_SIGNAL, str(int(number))]
    result = subprocess.run(line, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    if number != signal.SIGKILL:
        message = f"Stopped by {number.name}. Nothing in new/out has changed.\n"
        assert (result.returncode, result.stderr) == (128 + number, message)
        assert list(tmp_path.iterdir()) == []
    drafts.write_files(tmp_path / "new/out", "a", {"whole": b"1"})
    assert os.listdir(tmp_path / "new/out") == ["whole"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "number"),
    [
        *itertools.product(["record", "saved_model"], [signal.SIGINT, signal.SIGTERM]),
        ("record", signal.SIGKILL),
    ],
)
def test_a_stopped_command_leaves_nothing_that_blocks_the_next(name, number, home):
    words, before = COMMANDS.get(name, [*RECORD, "--steps=5"]), everything(home)
    line = command(*words, *[f"--steps={10**9}"] * (name == "record"))
    options = {"cwd": home, "env": environment(), "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, **options) as process:
        while process.poll() is None and not list(home.glob(f"*/.*{drafts.SUFFIX}/*")):
            time.sleep(0.01)
        process.send_signal(number)
        message = process.stderr.read()
    if number != signal.SIGKILL:
        assert re.fullmatch(rf"Stopped by {number.name}\. Nothing in .* has changed\.\n", message)
        assert (process.returncode, everything(home)) == (128 + number, before)
    assert run_here(*words, cwd=home).returncode == 0
    assert os.listdir(home / "x[1]") == ["data" if name == "record" else "model"]


def test_two_commands_never_share_a_draft(tmp_path):
    with drafts.draft_in(tmp_path, "a") as draft:
        (draft / "first").touch()
        with pytest.raises(ConfigError, match="Another process"):
            drafts.write_files(tmp_path, "a", {"second": b""})
    assert os.listdir(tmp_path) == ["first"]


def test_a_disk_that_reports_its_limit_only_when_it_syncs(tmp_path):
    over_quota = mock.patch.object(os, "fsync", side_effect=OSError(errno.EDQUOT, ""))
    with over_quota, pytest.raises(RunError, match="quota"):
        drafts.write_files(tmp_path, "a", {"a": b"1"})
    assert os.listdir(tmp_path) == []
