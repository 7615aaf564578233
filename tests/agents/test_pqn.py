from unittest import mock

import numpy as np
import pytest

from dopa_ext.networks.layers import LayerNorm
from tests.support import build, fix_outputs, play, tiny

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
    assert LayerNorm()(x).numpy().reshape(2, -1) == pytest.approx(expected, abs=1e-3)


def test_every_hidden_layer_is_normalised():
    names = build(*tiny("pqn")).agent.weights.get_state()
    assert {name for name in names if "scale" in name} == {f"dense_{i}_norm/scale" for i in (0, 1)}
