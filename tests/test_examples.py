"""Each example, from its own gin file."""

import ast

import pytest

import dopa_ext
from dopa_ext.policies.evaluation import evaluate
from tests.support import ROOT, assert_same_run, metrics, run, train, train_until_stopped

EXAMPLES = sorted(ROOT.glob("examples/*.py"))
SHORT = ["seed = 0", "num_iterations = 2", "training_steps = 64", "evaluation_steps = 10"]
REPLAY = ["ReplayAgent.min_replay_history = 32", "ReplayBuffer.batch_size = 8"]
# Each one's further bindings, and a metric that its run must report.
CASES = {
    "contribution_redo": ([*REPLAY, "ContributionRecycler.reset_period = 4"], "feature_rank"),
    "curiosity": (REPLAY, "curiosity"),
    "munchausen_dqn": (REPLAY, "loss"),
    "ordered_fqf": ([*REPLAY, "OrderedFQFAgent.growth_steps = 100"], "crossing"),
    "patience": (REPLAY, "loss"),
    "recent_sampler": (REPLAY, "loss"),
    "residual_redo": ([*REPLAY, "NeuronRecycler.reset_period = 4"], "recycled_units"),
    "smooth_ppo": (["PPOAgent.rollout_steps = 32", "SmoothPPOAgent.input_noise = 1"], "roughness"),
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
@pytest.mark.usefixtures("without_xla")
def test_it_trains_resumes_exactly_and_evaluates(path, tmp_path):
    own, metric = CASES[path.stem]
    bindings, files = [*(f"Runner.{b}" for b in SHORT), *own], [path.with_suffix(".gin")]
    envs = train(tmp_path / "whole", *bindings, files=files).settings.num_envs
    train_until_stopped(tmp_path / "stopped", *bindings, calls=50 // envs, files=files)
    train(tmp_path / "stopped", *bindings, files=files)
    assert_same_run(tmp_path / "whole", tmp_path / "stopped")
    assert metrics(tmp_path / "whole")[0][metric] > 0
    assert evaluate(tmp_path / "stopped", "latest", 1, 0)["steps"] == 2 * 64


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_it_uses_public_names_alone(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    ours = [n for n in nodes if isinstance(n, ast.ImportFrom) and n.module.startswith("dopa_ext")]
    assert {node.module for node in ours} <= {"dopa_ext"}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    used = {node.attr for node in attributes if getattr(node.value, "id", "") == "dopa_ext"}
    assert used <= set(dopa_ext.__all__)
    assert {node.attr for node in attributes if node.attr[0] == "_"} <= {"_replace", "__init__"}


@pytest.mark.slow
def test_a_new_process_finds_the_module_that_lay_beside_the_gin_file(tmp_path, without_xla):
    short = [f"Runner.{b}" for b in [*SHORT, "training_steps = 4"]]
    train(tmp_path, *short, files=[ROOT / "examples/curiosity.gin"])
    result = run("evaluate", "--base_dir", ".", "--episodes", 1, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")


def test_patience_stops_after_that_many_iterations_without_a_best(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    hook = __import__("patience").Patience(iterations=2)
    history = [{"eval_return": score} for score in (1, 5, 4, 5)]
    assert [hook.should_stop(history[:end]) for end in range(5)] == [False] * 4 + [True]
