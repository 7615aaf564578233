"""Run folders that released versions wrote. Never regenerate them: add one for a new format."""

import shutil

import pytest

from dopa_ext.analysis.groups import group_runs
from dopa_ext.analysis.report_files import write_report
from dopa_ext.analysis.runs import read_runs
from dopa_ext.configuration.binding import resolve
from dopa_ext.configuration.statements import FROM_PYTHON
from dopa_ext.policies.evaluation import evaluate
from dopa_ext.runs.run_folder import read_config
from tests.support import ROOT, build, metrics, train

RUNS = sorted(ROOT.glob("tests/released_runs/*/*"))


@pytest.fixture(autouse=True)
def their_data(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(ROOT / "tests/released_data"))


@pytest.mark.parametrize("saved", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_it_evaluates_reports_and_resumes(saved, tmp_path, caplog, without_xla):
    folder = shutil.copytree(saved, tmp_path / "run")
    before = metrics(saved)
    last = before[-1]
    assert evaluate(folder, "best", 1, 0)["steps"] in [row["steps"] for row in before]
    write_report([folder], tmp_path)
    assert f",{last['eval_return']}," in (tmp_path / "scores.csv").read_text()
    longer = f"Runner.num_iterations = {len(before) + 1}"
    if annealed := read_config(folder)["Runner.schedule_steps"]:  # It would go on at a rate of 0.
        build(files=[folder / "operative_config.gin"], base_dir=folder).dry_run()
        longer += f"\nRunner.schedule_steps = {10 * annealed}"
    train(folder, longer, files=[folder / "operative_config.gin"], allow_changed_config=annealed)
    *old, new = metrics(folder)
    assert (old, new["steps"]) == (before, last["steps"] + before[0]["steps"])
    assert new["updates"] > last["updates"]
    assert "damaged" not in caplog.text


@pytest.mark.parametrize("saved", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_report_groups_it_with_a_new_run_of_its_configuration(saved, tmp_path):
    new = shutil.copytree(saved, tmp_path / "new")
    text = build(files=[saved / "operative_config.gin"]).config.text()
    (new / "operative_config.gin").write_text(text)
    (new / "metrics.jsonl").write_text(
        (saved / "metrics.jsonl")
        .read_text()
        .replace('"eval_return": ', '"eval_return": 0.5, "was": ')
    )  # So that it is no copy.
    assert len(group_runs(read_runs([saved, new])[0])) == 1


def test_every_name_that_a_release_could_save_is_still_known():
    keys = (ROOT / "tests/released_runs/names.txt").read_text().split()
    names = [key.split(".") for key in keys]
    assert [n for n in names if n[1] not in resolve(n[0], FROM_PYTHON).parameters()] == []
    assert len(keys) > 700
