"""Most tests leave XLA out, to save its compile time. Here each family of agents runs under it."""

import numpy as np
import pytest

from dopa_ext.compute import noise
from dopa_ext.compute.backend import tf
from tests.recorded import on_matching
from tests.support import build, quick, spied_traces, train, weights, without

SMALL = ["MLP.hidden_sizes = [4]", "Runner.training_steps = 8"]
RECURRENT = ["RecurrentCore.size = 4"]
# tests/compute has DQN, TD3, PPO and ACKTR under XLA.
FAMILIES = {
    "rainbow": ["RainbowAgent.num_atoms = 5"],
    "fqf": [],
    "drqn": RECURRENT,
    "sac": ["SACAgent.num_critics = 1"],
    "pqn": [],
    "bc": [],
}


@pytest.mark.parametrize("name", FAMILIES)
def test_two_updates_under_xla_move_the_weights_as_eager_ones_do(name, tmp_path, monkeypatch):
    bindings = on_matching(name, tmp_path) if name == "bc" else quick(name)
    bindings = without(bindings, "learning_rate")
    bindings += [*SMALL, *FAMILIES[name], "Agent.optimizer = @SGD", "SGD.learning_rate = 0.1"]
    # XLA draws other numbers from a seed, so here every draw is one number.
    monkeypatch.setattr(noise, "normal", lambda shape: tf.fill(shape, 0.5))
    first = build(*bindings).agent.weights.get_state()
    with spied_traces() as traces:
        train(tmp_path / "xla", *bindings, "Runner.xla = True")
    assert {call.kwargs["xla"] for call in traces.call_args_list} == {True}
    train(tmp_path / "eager", *bindings, "Runner.eager = True")
    compiled, eager = weights(tmp_path / "xla"), weights(tmp_path / "eager")
    assert not np.allclose(compiled["output/kernel"], first["output/kernel"], atol=1e-4)
    for key, values in eager.items():
        assert compiled[key] == pytest.approx(values, abs=1e-5)
