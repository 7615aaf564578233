from unittest import mock

import numpy as np
import pytest
from gymnasium import spaces

import dopa_ext
from dopa_ext.networks.layers import LayerNorm
from tests.support import (
    assert_same_run,
    build,
    fix_outputs,
    play,
    refusal,
    tiny,
    train,
    train_until_stopped,
)
from tests.tasks import Spaces

pytestmark = pytest.mark.usefixtures("without_xla")


def test_targets_bootstrap_from_the_best_action_whatever_was_taken():
    task = ["Constant.actions = 2", "Constant.length = 2", "PQNAgent.gae_lambda = 0.5"]
    runner = build(*tiny("pqn", "Constant"), *task)
    fix_outputs(runner.agent.model.head.advantage, [-3, 4])
    with mock.patch.object(runner.agent, "minibatches", return_value=[]) as minibatches:
        play(runner, 40)
    rollout = minibatches.call_args.args[0]
    assert set(rollout["action"].flat) == {0, 1}
    assert rollout["target"][:, 0].tolist() == [1 + 0.5 * (2 + 1.5), 1 + 0.5 * 4] * 20


def test_layer_norm_spans_height_width_and_channels():
    x = np.random.default_rng(0).normal(3, 0.01, (2, 3, 4, 5)).astype(np.float32)
    rows = x.reshape(2, -1).astype(float)
    expected = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 1e-5)
    assert LayerNorm(lambda y: y)(x).numpy().reshape(2, -1) == pytest.approx(expected, abs=1e-3)


def test_every_hidden_layer_is_normalised():
    names = build(*tiny("pqn")).agent.weights.get_state()
    assert {name for name in names if "scale" in name} == {f"dense_{i}_norm/scale" for i in (0, 1)}


NORMALIZED = [*tiny("pqn", None), "PQNAgent.normalize_pictures = True", "PQNAgent.dueling = True"]
PICTURES = {"create_environment_fn": lambda: Spaces(spaces.Box(0, 255, (8, 8, 1), np.uint8))}


def test_pictures_are_normalised_by_each_rollouts_last_ones():
    runner = build(*NORMALIZED, "Runner.num_envs = 4", **PICTURES)
    seen = np.array([step.observation["picture_0"] for step in play(runner, 25)])
    last = seen[[9, 19]] / 255
    scores = (seen[-1] / 255 - last.mean(axis=(0, 1))) / np.hypot(last.std(axis=(0, 1)), 0.025)
    model = runner.agent.model
    expected = model.network({"picture_0": np.float32(255 * scores / 8)}).numpy()
    assert model({"picture_0": seen[-1]}).numpy() == pytest.approx(expected, abs=1e-5)
    assert model.network.head.value is not None


def test_the_pictures_statistics_belong_to_the_checkpoint_and_the_policy(tmp_path):
    agent = train(tmp_path / "whole", *NORMALIZED, **PICTURES).agent
    train_until_stopped(tmp_path / "stopped", *NORMALIZED, calls=100, **PICTURES)
    train(tmp_path / "stopped", *NORMALIZED, **PICTURES)
    assert_same_run(tmp_path / "whole", tmp_path / "stopped")
    picture = np.full((8, 8, 1), 200, np.uint8)
    expected = agent.action_values({"picture_0": picture[None]})[0].numpy()
    assert dopa_ext.load_policy(tmp_path / "whole").q_values(picture) == pytest.approx(
        expected, abs=1e-5
    )


def test_normalising_without_pictures_is_refused():
    assert "needs an environment with images" in refusal(*NORMALIZED)
