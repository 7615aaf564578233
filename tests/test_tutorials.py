"""Saves each tutorial's files and runs its command, as a reader would."""

import json
import os
import re
import subprocess
import sys

from benchmarks import results_page
from tests.support import ROOT, environment, metrics, run


def follow(page, name, folder):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[:3])
    (folder / f"{name}.py").write_text(blocks["python"])
    (folder / f"{name}.gin").write_text(blocks["gin"])
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    seeded = blocks["bash"].strip() + " --gin_bindings Runner.seed=0"
    subprocess.run(seeded, shell=True, cwd=folder, env={**environment(), "PATH": path}, check=True)
    return metrics(folder / "runs" / name)[-1]


def test_your_own_environment(tmp_path):
    assert follow("own-environment.md", "corridor", tmp_path)["eval_return"] == 1


def test_your_own_agent(tmp_path):
    row = follow("own-agent.md", "mellow", tmp_path)
    assert row["mellowmax"] > 1
    result = run("evaluate", "--base_dir", "runs/mellow", cwd=tmp_path)
    assert json.loads(result.stdout)["mean_return"] > 60  # A random player scores 22.


def test_the_results_page_shows_the_kept_metrics():
    page = (ROOT / "docs/results.md").read_text()
    assert results_page.rewritten(page) == page
    assert page.count("<!-- table:") == len(results_page.tables())
