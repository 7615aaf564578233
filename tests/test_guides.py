"""Follows the guides to sweeps, reports, policies and Python, as a reader would."""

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


def test_running_from_python(tmp_path):
    printed = follow(blocks("docs/python.md"), tmp_path).splitlines()
    assert "from 0 to 1" in printed[1]
    assert [line.split()[0] for line in printed[2:]] == ["5000", "10000"]
    assert printed[0].split()[-1] == printed[-1].split()[-1]
