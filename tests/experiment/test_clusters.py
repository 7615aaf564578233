"""Signals, hanging workers, file systems without locks, and limits on memory and cores."""

import errno
import json
import os
import signal
import subprocess
import time
from unittest import mock

import psutil
import pytest

from dopa_ext import ConfigError
from dopa_ext.core import drafts, locks, machine
from tests.support import command, environment, metrics, tiny, train, train_until_stopped

pytestmark = pytest.mark.usefixtures("without_xla")
BRIEF = [*tiny(), "Runner.training_steps = 40"]  # It ends before an update is traced.


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2])
def test_slurms_and_sshs_signals_save(number, tmp_path, caplog):
    caplog.set_level("INFO")
    before = signal.signal(number, signal.SIG_DFL)
    try:
        train_until_stopped(tmp_path, *BRIEF, calls=30, number=number)
    finally:
        signal.signal(number, before)
    assert "Saved at step 30" in caplog.text
    train(tmp_path, *BRIEF)
    assert "Resuming at step 30" in caplog.text


def test_under_nohup_a_hangup_stays_ignored(tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
            train_until_stopped(tmp_path, *BRIEF, calls=30, number=signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert metrics(tmp_path)[0]["steps"] == 40


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "number", "workers", "words"),
    [
        ("train", signal.SIGTERM, 1, ["waiting for the environments' worker", "from step 0"]),
        ("train", signal.SIGTERM, 0, ["waiting for the environment.", "Stopped without saving"]),
        ("train", signal.SIGKILL, 1, []),
        ("sweep", signal.SIGUSR1, 1, ["waiting for run", "These runs stopped without saving"]),
    ],
)
def test_an_environment_that_hangs_is_named_and_no_process_is_left(
    module, number, workers, words, tmp_path
):
    sign = tmp_path / "hanging"
    bindings = [*tiny(task="Hangs"), "Runner.num_envs = 2", f"Runner.num_workers = {workers}"]
    bindings += [f"Hangs.sign = {str(sign)!r}", f"Hangs.in_worker = {bool(workers)}"]
    line = command(module, "--base_dir", tmp_path / "out", bindings=bindings)
    with subprocess.Popen(line, env=environment(), stderr=subprocess.PIPE, text=True) as process:
        while not sign.exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        log = process.communicate(timeout=90)[1]
    assert [each for each in words if each not in log] == [], log
    assert "is saved" not in log
    psutil.wait_procs(family, timeout=3)
    assert list(filter(is_running, family)) == []


@pytest.mark.parametrize("code", [errno.EBADF, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_keeps_a_second_process_out(code, tmp_path):
    with mock.patch.object(locks.fcntl, "flock", side_effect=OSError(code, os.strerror(code))):
        with locks.locked(tmp_path), pytest.raises(ConfigError, match=r"remove .*in-use"):
            train(tmp_path, *tiny())
        train(tmp_path, *tiny(), "Runner.training_steps = 8")
        with drafts.draft_in(tmp_path / "out", "report") as draft:
            (draft / "first").write_text("whole")
            with pytest.raises(ConfigError, match="Another process is writing"):
                drafts.write_files(tmp_path / "out", "report", {"second": b""})
    assert metrics(tmp_path)[0]["steps"] == 8
    assert os.listdir(tmp_path / "out") == ["first"]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job/step",
            {
                "slurm/job/memory.max": "4000000",
                "slurm/job/step/memory.max": "max",
                "slurm/cpu.max": "250000 100000",
                "slurm/job/cpu.max": "max 100000",
            },
        ),
        (
            "5:memory:/job/step\n4:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": "4000000",
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "cpu/job/cpu.cfs_quota_us": "300000",
                "cpu/job/cpu.cfs_period_us": "100000",
            },
        ),
        ("0::/", {"memory.max": "4000000", "cpu.max": "300000 100000"}),  # In Docker.
    ],
)
def test_nested_cgroups_limit_memory_and_cores(membership, files, tmp_path):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    with (
        mock.patch.multiple(machine, _MEMBERSHIP=tmp_path / "membership", _CGROUPS=tmp_path),
        mock.patch.object(os, "sched_getaffinity", return_value=range(64), create=True),
    ):
        assert (machine.usable_memory(), machine.usable_cores()) == (4_000_000, 3)


@pytest.mark.parametrize(
    "edit",
    [lambda run: run["packages"].update(dopa_ext="0.0"), lambda run: run.update(source_sha256="")],
)
def test_a_resume_under_another_version_warns(edit, tmp_path, caplog):
    bindings = [*tiny(), "Runner.training_steps = 8"]
    train(tmp_path, *bindings)
    train(tmp_path, *bindings, "Runner.num_iterations = 2")
    assert "another version" not in caplog.text
    edit(description := json.loads((tmp_path / "run.json").read_text()))
    (tmp_path / "run.json").write_text(json.dumps(description))
    train(tmp_path, *bindings, "Runner.num_iterations = 3")
    assert "another version of dopa_ext" in caplog.text


def test_an_unwritable_checkpoints_folder_gets_one_message(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    # The tests may run as root, who can write anywhere.
    denied = mock.patch.object(os, "access", lambda path, _: path != tmp_path / "checkpoints")
    with denied, pytest.raises(ConfigError, match=r"cannot write to the folder .*checkpoints"):
        train(tmp_path, *tiny())
