"""No Mac runs these tests. They hide from the commands what only Linux has."""

import json
import os
import re
import subprocess
import sys

import pytest

from dopa_ext.core import machine
from tests.macos.sitecustomize import LINUX_ONLY
from tests.support import ROOT, command, environment, metrics, tiny, without


def test_the_package_names_only_one_call_of_linuxs_own():
    pattern = "|".join(rf"{module.__name__}\.(?:{names})" for module, names in LINUX_ONLY.items())
    found = {
        (path.name, name)
        for path in ROOT.glob("dopa_ext/**/*.py")
        for name in re.findall(r"\b\w+\.\w+|\bprctl\b|/proc/|/sys/", path.read_text())
        if re.fullmatch(f"{pattern}|prctl|/proc/|/sys/", name)
    }
    assert found == {("machine.py", name) for name in ("os.sched_getaffinity", "/proc/", "/sys/")}


def test_the_machine_is_described_without_linuxs_files(monkeypatch, tmp_path):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    for name in ("_MEMBERSHIP", "_CGROUPS", "_PROCESSOR", "_DEVICES"):
        monkeypatch.setattr(machine, name, tmp_path / "absent")
    assert machine.usable_cores() == os.cpu_count()
    assert machine.usable_memory() == os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    assert machine.processor_name() == os.uname().machine
    assert not (machine.processor_has_bfloat16() or machine.has_nvidia_card())


def as_on_a_mac(line):
    variables = environment()
    variables["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tests/macos"), variables["PYTHONPATH"]])
    result = subprocess.run(line, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
def test_the_commands_run_without_what_only_linux_has(tmp_path):
    probe = "import os; print(hasattr(os, 'sched_getaffinity'))"
    assert as_on_a_mac([sys.executable, "-c", probe]) == "False\n"
    bindings = without(tiny(task="Pictures"), "MLP")
    bindings += ["Runner.num_envs = 2", "Runner.num_workers = 1", "Runner.training_steps = 60"]
    as_on_a_mac(command("sweep", "--base_dir", tmp_path / "sweep", bindings=bindings))
    run = tmp_path / "sweep/run"
    assert metrics(run)[0]["updates"] > 0
    assert json.loads((run / "run.json").read_text())["hardware"]["processor"] == os.uname().machine
    scores = json.loads(as_on_a_mac(command("evaluate", "--base_dir", run, "--episodes", 1)))
    assert scores["lengths"] == [4]
    as_on_a_mac(command("report", tmp_path / "sweep", "--out", tmp_path / "report"))
    as_on_a_mac(command("export", "--base_dir", run, "--out", tmp_path / "model"))
    as_on_a_mac(command("record", "--base_dir", run, "--steps", 8, "--out", tmp_path / "data"))
    written = ["report/scores.csv", "model/saved_model.pb", "data/data/metadata.json"]
    assert all((tmp_path / name).is_file() for name in written)
