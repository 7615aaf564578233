"""The policies that `Runner.keep_every` keeps, and runs that start from another's policy."""

import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation

import dopa_ext
from dopa_ext import ConfigError, RunError
from dopa_ext.policies.evaluation import evaluate
from tests.support import (
    assert_same_run,
    build,
    each_agent,
    quick,
    refusal,
    run_here,
    snapshot,
    tiny,
    train,
    train_until_stopped,
    weights,
)

pytestmark = pytest.mark.usefixtures("without_xla")


def test_kept_policies_are_those_of_their_iterations(tmp_path):
    bindings = [*tiny(), "Runner.training_steps = 40", "Runner.keep_every = 2"]
    train(tmp_path / "three", *bindings, "Runner.num_iterations = 3")
    train_until_stopped(tmp_path, *bindings, "Runner.num_iterations = 6", calls=100)
    train(tmp_path, *bindings, "Runner.num_iterations = 6")
    np.testing.assert_equal(dopa_ext.load_policy(tmp_path, 2).weights, weights(tmp_path / "three"))
    assert evaluate(tmp_path, 4, 1, 0)["steps"] == 200
    before = snapshot(tmp_path)
    for name, words in [("3", "those of 0, 2, 4"), ("-1", "is unclear"), ("first", "is unclear")]:
        result = run_here("evaluate", "--base_dir", tmp_path, f"--checkpoint={name}")
        assert (result.returncode, words in result.stderr) == (2, True)
    assert snapshot(tmp_path) == before
    (mine := tmp_path / "policies/iteration_8.npz").write_text("mine")
    with pytest.raises(ConfigError, match="cannot tell that it wrote it"):
        train(tmp_path, *bindings, "Runner.num_iterations = 9")
    with pytest.raises(RunError, match="damaged"):
        dopa_ext.load_policy(tmp_path, 8)
    assert mine.read_text() == "mine"


def values(network):
    return [weight.numpy() for weight in network.weights]


@each_agent(quick=("dqn", "td3"))
def test_a_warm_start_has_the_networks_and_nothing_else(name, tmp_path):
    bindings = [*quick(name), "Runner.training_steps = 24"]
    source = train(tmp_path / "source", *bindings).agent
    bindings += ["Runner.seed = 1", f"Runner.init_from = '{tmp_path / 'source'}'"]
    agent = build(*bindings).agent
    np.testing.assert_equal(values(agent.model), values(source.model))
    for copy, online in [
        ("critics", "critics"),
        ("target_critics", "critics"),
        ("target", "model"),
    ]:
        if hasattr(agent, copy):
            np.testing.assert_equal(values(getattr(agent, copy)), values(getattr(source, online)))
    assert (agent.steps, agent.updates, {int(each.count) for each in agent.learners}) == (0, 0, {0})
    assert len(getattr(agent, "replay", ())) == 0
    train(tmp_path / "whole", *bindings)
    train_until_stopped(tmp_path / "pieces", *bindings, calls=15)
    (tmp_path / "source").rename(tmp_path / "moved")
    train(tmp_path / "pieces", *bindings)
    assert_same_run(tmp_path / "whole", tmp_path / "pieces")


def test_a_warm_start_that_does_not_fit_is_refused(tmp_path):
    train(tmp_path, *tiny(), "Runner.training_steps = 4")
    start = [*tiny(), f"Runner.init_from = '{tmp_path}'"]
    assert "'dense_0/bias' was (16,) and is (8,)" in refusal(*start, "MLP.hidden_sizes = [8, 16]")
    assert "The saved policy observes" in refusal(*start, *tiny(task="create_gym_environment"))
    assert "Only one of the two" in refusal(*start, wrappers=[NormalizeObservation])
    assert "MLP.activation: 'relu' -> 'tanh'" in refusal(*start, "MLP.activation = 'tanh'")
    assert "holds no checkpoint" in refusal(*start, f"Runner.init_from = '{tmp_path}/absent'")
