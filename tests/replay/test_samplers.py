"""A replay sampler of the user's own."""

import gin
import numpy as np
import pytest

import dopa_ext
from tests import support
from tests.support import build, play, quick, refusal, train

pytestmark = pytest.mark.usefixtures("without_xla")


def sampled_by(**members):
    with gin.config.interactive_mode():
        gin.configurable(type("Mine", (dopa_ext.Sampler,), members))
    return [*quick("dqn"), "ValueAgent.replay_scheme = @Mine"]


def test_an_update_learns_from_its_positions_and_weights_and_gives_back_the_losses():
    seen = []

    def draw(self, rng, count, step):
        return np.resize(self.positions()[-2:], count), np.resize([0, 3], count)

    def update(self, positions, losses):
        seen.extend([self.transitions(positions).observation["vector"][:2, 0], losses[:2]])

    task = ["Runner.create_environment_fn = @Counter", "Counter.length = 4"]
    runner = build(*sampled_by(draw=draw, update=update), *task)
    for network in (runner.agent.model, runner.agent.target):
        support.fix_outputs(network.head.advantage, [4, 4])
    play(runner, 4)
    # The targets are 1 + 0.5 * 4, and 1 at the episode's end.
    assert np.array(seen).tolist() == [[2, 3], [1, 9]]
    assert runner.agent.averages.drain()["loss"] == 3 * 9 / 2


def test_its_arrays_and_numbers_resume(tmp_path):
    def build(self):
        self.uses, self.calls = np.zeros(self.slots), 0

    def draw(self, rng, count, step):
        positions, self.calls = self.positions(), self.calls + 1
        least_used = np.argsort(self.uses[positions % self.slots] + rng.random(len(positions)))
        chosen = np.resize(positions[least_used], count)
        self.uses[chosen % self.slots] += self.calls
        return chosen, np.ones(count) / self.calls

    bindings = [*sampled_by(build=build, draw=draw), "Runner.training_steps = 24"]
    bindings.append("Runner.eager = True")
    train(tmp_path / "whole", *bindings)
    support.train_until_stopped(tmp_path / "stopped", *bindings, calls=14)
    train(tmp_path / "stopped", *bindings)
    support.assert_same_run(tmp_path / "whole", tmp_path / "stopped")


@pytest.mark.parametrize(
    ("drawn", "words"),
    [
        (np.zeros(8, int), "must give a pair"),
        ((np.zeros(3, int), np.ones(3)), "must give a pair"),
        ((np.full(8, 4), np.ones(8)), "no whole transition"),
        ((np.full(8, 3), np.ones(8)), "no whole transition"),  # It lacks its second reward.
        ((np.zeros(8), np.ones(8)), "no whole transition"),
        ((np.zeros(8, int), np.full(8, np.nan)), "negative or NaN"),
    ],
)
def test_a_wrong_draw_is_refused(drawn, words):
    runner = build(*sampled_by(draw=lambda *_: drawn), "DQNAgent.update_horizon = 2")
    with pytest.raises(dopa_ext.RunError, match=words):
        play(runner, 4)


def test_state_that_would_be_lost_is_refused(tmp_path):
    with pytest.raises(dopa_ext.RunError, match=r"Mine\.seen is a set"):
        train(tmp_path, *sampled_by(build=lambda self: setattr(self, "seen", set())))


def test_a_reference_to_anything_else_is_refused():
    assert "subclass of dopa_ext.Sampler" in refusal(*quick("dqn"), "DQNAgent.replay_scheme = @MLP")


def test_the_manuals_sampler_uses_each_transition_equally_often():
    page = (support.ROOT / "docs/own-agent.md").read_text().partition("## Your own sampler")[2]
    source = page.partition("```python")[2].partition("```")[0]
    with gin.config.interactive_mode():
        exec(source, {"__name__": __name__, "gin": gin, "np": np, "dopa_ext": dopa_ext})
    own = ["DQNAgent.replay_scheme = @LeastUsed", "DQNAgent.min_replay_history = 12"]
    runner = build(*quick("dqn"), *own, "DQNAgent.updates_per_period = 4")
    play(runner, 16)
    assert runner.agent.parts["sampler"].uses[:17].tolist() == [2] * 16 + [0]
