import numpy as np
import pytest

from dopa_ext.compute import shortcuts
from dopa_ext.compute.backend import tf
from dopa_ext.compute.compiled import Compiled
from dopa_ext.compute.dispatch import Workload
from tests.support import batch, build, play, tiny

WIDE = ["MLP.hidden_sizes = [1024, 8]", "Runner.num_envs = 2"]


@pytest.fixture
def kept_units(monkeypatch):
    kept, live_units = [], shortcuts.live_units
    monkeypatch.setattr(shortcuts, "live_units", lambda x: kept.append(live_units(x)) or kept[-1])
    return kept


def test_live_units_are_padded_with_silent_ones_and_never_repeat():
    activations = np.zeros((2, 300), np.float32)
    activations[0, 299] = activations[1, 200] = 1
    assert shortcuts.live_units(activations).numpy().tolist() == [200, 299, *range(126)]
    assert shortcuts.live_units(activations + 1).numpy().tolist() == list(range(300))


@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-5), ("bfloat16", 3e-2)])
def test_skipping_changes_no_loss_and_no_gradient(precision, error, kept_units, monkeypatch):
    agent = build(*tiny("iqn"), *WIDE, f"Runner.precision = '{precision}'").agent
    sample = batch(size=2, width=agent.inputs["vector"].shape[0], reward=1, discount=0.5)

    def loss_and_gradients():
        with shortcuts.for_compiler("onednn"), tf.GradientTape() as tape:
            losses = agent.loss(sample)
        return [losses, *agent.learner.gradients(tape, losses)]

    skipping = loss_and_gradients()
    assert [len(units) < 1024 for units in kept_units] == [True] * 3
    monkeypatch.setattr(shortcuts, "_MIN_WIDTH_TO_SKIP", 10**9)
    for part, whole in zip(skipping, loss_and_gradients(), strict=True):
        assert np.linalg.norm(part - whole) < error * np.linalg.norm(whole)
    assert len(kept_units) == 3


@pytest.mark.parametrize(
    ("binding", "xla"),
    [("MLP.activation = 'tanh'", False), ("Agent.gamma = 0.9", True)],
)
def test_nothing_is_skipped_where_zeros_have_a_gradient_or_under_xla(binding, xla, kept_units):
    agent = build(*tiny("iqn"), *WIDE, binding).agent
    Compiled(agent.action_values, Workload(pixels=0 if xla else 10**6))(
        {"vector": np.ones((2, *agent.inputs["vector"].shape), "f")}
    )
    assert kept_units == []


@pytest.mark.usefixtures("without_xla")
def test_a_recycler_sees_every_unit(kept_units):
    runner = build(*tiny("fqf"), *WIDE, "ReplayAgent.recycler = @DormancyMonitor")
    play(runner, 30)
    assert kept_units
    assert 0 <= runner.agent.diagnose()["dormant_fraction/embedding"] <= 1
