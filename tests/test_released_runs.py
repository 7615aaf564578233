"""Run folders that released versions wrote. Never regenerate them: add one for a new format."""

import shutil

import pytest

from dopa_ext.analysis.page import write_report
from dopa_ext.analysis.runs import group_runs, read_runs
from dopa_ext.policies.evaluation import evaluate
from tests.support import ROOT, build, metrics, train

RUNS = sorted(ROOT.glob("tests/released_runs/*/*"))


@pytest.mark.parametrize("saved", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_it_evaluates_reports_and_resumes(saved, tmp_path, caplog, without_xla):
    folder = shutil.copytree(saved, tmp_path / "run")
    (first,) = metrics(saved)
    assert evaluate(folder, "best", 1, 0)["steps"] == first["steps"]
    write_report([folder], tmp_path)
    assert f",{first['eval_return']}," in (tmp_path / "scores.csv").read_text()
    train(folder, "Runner.num_iterations = 2", files=[folder / "operative_config.gin"])
    old, new = metrics(folder)
    assert (old, new["steps"]) == (first, 2 * first["steps"])
    assert new["updates"] > first["updates"]
    assert "damaged" not in caplog.text


@pytest.mark.parametrize("saved", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_report_groups_it_with_a_new_run_of_its_configuration(saved, tmp_path):
    new = shutil.copytree(saved, tmp_path / "new")
    text = build(files=[saved / "operative_config.gin"]).config.text()
    (new / "operative_config.gin").write_text(text)
    assert len(group_runs(read_runs([saved, new])[0])) == 1
