"""Follows the guides to sweeps, reports, policies, Python and recorded data, as a reader would."""

import csv
import json
import re

import pytest

from tests.support import metrics
from tests.test_tutorials import blocks, follow

pytestmark = pytest.mark.slow


def test_sweeps_searches_and_reports(tmp_path):
    follow([*blocks("docs/experiments.md"), *blocks("docs/reports.md")], tmp_path)
    with (tmp_path / "paper/scores.csv").open() as file:
        groups = {row["group"]: row["seeds"] for row in csv.DictReader(file)}
    assert groups == {"One-step DQN": "3", "16-step DQN": "3"}
    assert (tmp_path / "paper/curves.pdf").read_bytes().startswith(b"%PDF")
    assert len(json.loads((tmp_path / "runs/search/trials.json").read_text())["trials"]) == 6
    assert metrics(tmp_path / "runs/tuned/seed=3")[-1]["steps"] == 8000
    assert (tmp_path / "jobs.txt").read_text().count("dopa_ext.train") == 4


def test_using_a_trained_policy(tmp_path):
    printed = follow(blocks("docs/policies.md"), tmp_path)
    assert float(re.search(r"Return: (\S+)", printed)[1]) > 100  # A random player scores 22.
    assert "ONNX: [1 0]\nSavedModel: [1 0]" in printed  # Each pushes the way that the pole falls.
    assert metrics(tmp_path / "runs/longer")[0]["steps"] == 5000


def test_learning_from_recorded_data(tmp_path):
    """The page's own commands take ten minutes, so they get one seed and a few steps."""
    short = "--gin_bindings Runner.num_iterations=1 --gin_bindings Runner.training_steps=20"
    short += " --gin_bindings Runner.evaluation_episodes=1"
    script = "".join(text for kind, text, _ in blocks("docs/offline.md") if kind == "bash")
    script = re.sub(r"dopa_ext\.(train|sweep)", rf"\g<0> {short}", script)
    script = script.replace("--steps 20000", "--steps 300").replace("10,11,12", "10")
    follow([("bash", script, None)], tmp_path)
    with (tmp_path / "runs/offline/report/scores.csv").open() as file:
        assert {row["group"] for row in csv.DictReader(file)} == {"bc", "td3_bc", "iql"}
    minari = pytest.importorskip("minari")
    assert minari.MinariDataset(tmp_path / "data/noisy-v0/data").total_steps == 1000


def test_running_from_python(tmp_path):
    printed = follow(blocks("docs/python.md"), tmp_path).splitlines()
    assert "from 0 to 1" in printed[1]
    assert [line.split()[0] for line in printed[2:]] == ["5000", "10000"]
    assert printed[0].split()[-1] == printed[-1].split()[-1]
