"""Saves each tutorial's files and runs its commands, as a reader would."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from dopa_ext.configuration.syntax import parse
from tests.support import ROOT, command, environment, metrics, run_here

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page):
    """Gives each block's language, its text, and the name under which the reader saves it."""
    text = (ROOT / page).read_text()
    for found in re.finditer(r"^```(\w+)\n(.*?)^```", text, re.S | re.M):
        paragraph = text[: found.start()].rstrip().rpartition("\n\n")[2]
        saved = re.search(r"Save [^.]*?as\s`([\w.]+)`", paragraph)
        yield found[1], found[2], saved and saved[1]


def follow(steps, folder):
    """Gives all that the blocks have printed."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    printed = ""
    for language, text, name in steps:
        if name:
            (folder / name).write_text(text)
        elif language in ("bash", "python"):
            line = ["bash", "-ec", text] if language == "bash" else [sys.executable, "-c", text]
            options = {"cwd": folder, "env": {**environment(), "PATH": path}, "text": True}
            printed += subprocess.run(line, stdout=subprocess.PIPE, check=True, **options).stdout
    return printed


def up_to_the_first_command(page):
    """The seed makes the test repeat."""
    for language, text, name in blocks(page):
        if language == "bash":
            yield language, f"{text.strip()} --gin_bindings Runner.seed=0", name
            return
        yield language, text, name


def test_your_own_environment(tmp_path):
    follow(up_to_the_first_command("docs/own-environment.md"), tmp_path)
    (row,) = metrics(tmp_path / "runs/corridor")
    assert (row["steps"], row["eval_return"]) == (5000, 1)
    assert "Corridor.length = 8" in (tmp_path / "runs/corridor/operative_config.gin").read_text()


def test_your_own_agent(tmp_path):
    follow(up_to_the_first_command("docs/own-agent.md"), tmp_path)
    (row,) = metrics(tmp_path / "runs/mellow")
    assert row["mellowmax"] > 1  # Each step pays 1, so a value that has bootstrapped is above it.
    assert "MellowAgent.omega = 5.0" in (tmp_path / "runs/mellow/operative_config.gin").read_text()
    (tmp_path / "mellow.py").unlink()
    result = run_here("evaluate", "--base_dir", tmp_path / "runs/mellow", "--episodes", 3)
    assert json.loads(result.stdout)["mean_return"] > 60  # A random player scores 22.


@pytest.mark.slow
def test_your_own_agent_passes_the_check_that_ends_its_tutorial(tmp_path):
    steps = [step for step in blocks("docs/own-agent.md") if step[2] or "dopa_ext.check" in step[1]]
    printed = follow([step for step in steps if step[2] or step[0] == "bash"], tmp_path)
    assert printed.count("passed") >= 8


@pytest.mark.slow
def test_a_varied_agent_is_drawn_beside_the_plain_one(tmp_path):
    steps = [step for step in blocks("docs/own-agent.md") if step[2] or "runs/tail" in step[1]]
    short = "--seeds 0 --gin_bindings Runner.num_iterations=1"
    short += " --gin_bindings Runner.training_steps=1100 --gin_bindings Runner.evaluation_steps=10"
    follow([(kind, re.sub("--seeds.*", short, text), name) for kind, text, name in steps], tmp_path)
    with (tmp_path / "runs/tail/report/scores.csv").open() as file:
        assert {row["group"] for row in csv.DictReader(file)} == {"iqn", "tail_iqn"}
    (plain,), (varied,) = (tmp_path.glob(f"runs/tail/*{name},*") for name in ("cartpole", "tail"))
    assert metrics(varied)[0]["loss"] > metrics(plain)[0]["loss"]  # The added term is positive.


@pytest.mark.slow
def test_getting_started(tmp_path):
    printed = follow(blocks("docs/getting-started.md"), tmp_path)
    assert [row["steps"] for row in metrics(tmp_path / "runs/first")] == [5000, 10_000, 15_000]
    assert "The number of rewards that a target sums" in printed
    with (tmp_path / "runs/compared/report/scores.csv").open() as file:
        assert [row["seeds"] for row in csv.DictReader(file)] == ["3", "3"]
    assert float(printed.rpartition("Return:")[2]) > 100  # A random player scores 22.


@pytest.mark.slow
def test_the_notebook_trains_checks_and_trains_again(tmp_path):
    nbformat, nbclient = map(pytest.importorskip, ("nbformat", "nbclient"))
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", 4)
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}})
    client.execute(env=environment())
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
    assert "".join(output.get("text", "") for output in outputs).count(": passed") >= 8
    first, second = (metrics(tmp_path / f"runs/notebook/{name}") for name in ("dqn", "log_cosh"))
    assert min(max(row["eval_return"] for row in rows) for rows in (first, second)) > 100
    assert first[0]["loss"] != second[0]["loss"]


def test_every_fragment_of_gin_can_be_read():
    fragments = [(text, str(p)) for p in PAGES for kind, text, _ in blocks(p) if kind == "gin"]
    assert len(fragments) > 10
    assert all(parse(*fragment) for fragment in fragments)


@pytest.mark.slow
def test_the_readmes_two_scripts(tmp_path):
    """A stand-in for .venv spares the installation."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (venv := tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("python", "pip"):
        (venv / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
        (venv / name).chmod(0o755)
    for name in ("setup.py", ".venv/.installed", ".venv/.installedtest"):
        shutil.copy(ROOT / "setup.py", tmp_path / name)
    (tmp_path / "test_one.py").write_text("def test_one():\n    import dopa_ext\n")
    printed = follow(list(blocks("README.md"))[:1], tmp_path)
    assert metrics(tmp_path / "runs/quickstart")[-1]["eval_return"] >= 475
    assert "1 passed" in printed


@pytest.mark.slow
def test_the_readmes_training_and_video(tmp_path):
    printed = follow(list(blocks("README.md"))[1:], tmp_path)
    assert json.loads(printed)["mean_return"] > 200  # A random player scores 22.
    assert b"ftyp" in (tmp_path / "fqf.mp4").read_bytes()[:12]


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="This copy is no git repository.")
def test_it_trains_outside_the_checkout_from_a_wheel_built_from_its_git_url(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", f"git+{ROOT.as_uri()}"], cwd=tmp_path, check=True)
    (wheel,), site = tmp_path.glob("*.whl"), tmp_path / "site-packages"
    subprocess.run([*pip, "install", "--no-deps", "--target", site, wheel], check=True)
    short = ["Runner.num_iterations = 1", "Runner.training_steps = 1100"]
    line = command(
        "train", "--base_dir=run", "--gin_files=configs/dqn/cartpole.gin", bindings=short
    )
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}, "check": True}
    subprocess.run(line, **options)
    assert metrics(tmp_path / "run")[0]["updates"] == 25
    where = "import dopa_ext.configuration.files as f; print(f.SHIPPED_ROOT)"
    found = subprocess.run([sys.executable, "-c", where], capture_output=True, text=True, **options)
    assert found.stdout.strip() == str(site / "dopa_ext")
