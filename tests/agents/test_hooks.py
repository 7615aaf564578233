"""What docs/own-agent.md lets a subclass override is really called."""

import re

import gin
import numpy as np
import pytest

import dopa_ext
from dopa_ext import losses
from dopa_ext.agents.registry import AGENTS
from dopa_ext.compute.backend import keras, tf
from dopa_ext.configuration import gin_state
from tests.recorded import on_matching
from tests.support import (
    OFFLINE,
    ROOT,
    SHIPPED,
    build,
    each_agent,
    play,
    quick,
    refusal,
    run_here,
    tiny,
    without,
)

pytestmark = pytest.mark.usefixtures("without_xla")

PAGE = (ROOT / "docs/own-agent.md").read_text().partition("## What a subclass may")[2]
EVERY_CLASS = re.findall(r"`(\w+)`", PAGE.partition("may also override")[2].partition("(")[0])
HOOKS = {
    name: re.findall(r"`(\w+)`", hooks)
    for names, hooks in re.findall(r"^\| (`[A-Z].*?) \|(.*)", PAGE.partition("\n## ")[0], re.M)
    for name in re.findall(r"`(\w+)`", names)
}


def spying(cls, hooks):
    """A subclass that notes each hook whose result is used, and the set of its notes."""
    called = set()

    def spy(name):
        def method(self, *arguments):
            result = getattr(cls, name)(self, *arguments)
            if not tf.is_tensor(result) or tf.executing_eagerly():
                called.add(name)
                return result
            # A graph drops what nothing reads, and so would drop this note with it.
            noted = tf.numpy_function(
                lambda x: called.add(name) or x, [result], result.dtype, stateful=False
            )
            return result + tf.stop_gradient(tf.ensure_shape(noted, result.shape) - result)

        return method

    return type("Spy", (cls,), {name: spy(name) for name in hooks}), called


@pytest.mark.parametrize("name", SHIPPED)
def test_every_hook_of_an_agent_is_called(name, tmp_path):
    hooks = {*EVERY_CLASS, *HOOKS[SHIPPED[name].__name__]}
    subclass, called = spying(SHIPPED[name], hooks)
    length = ["Runner.training_steps = 16", "Runner.evaluation_steps = 3"]
    build(*quick(name, subclass), *length, base_dir=tmp_path).run_experiment()
    assert called == hooks
    assert len(hooks) >= 10


@pytest.mark.parametrize("name", OFFLINE)
def test_every_hook_of_an_offline_agent_is_called(name, tmp_path):
    hooks = {*EVERY_CLASS, *HOOKS[OFFLINE[name].__name__]} - {"observe"}
    subclass, called = spying(OFFLINE[name], hooks)
    dopa_ext.register_agent("own")(subclass)
    own = ["create_agent.agent_name = 'own'", "Runner.training_steps = 2"]
    bindings = [*on_matching(name, tmp_path), *own, "Runner.evaluation_steps = 3"]
    build(*bindings, base_dir=tmp_path / "run").run_experiment()
    assert called == hooks


def test_a_recyclers_hooks_are_called():
    subclass, called = spying(dopa_ext.NeuronRecycler, HOOKS["NeuronRecycler"])
    with gin.config.interactive_mode():
        gin.configurable("SpyRecycler")(subclass)
    play(
        build(*quick("redo"), "DQNAgent.recycler = @SpyRecycler", "SpyRecycler.reset_period = 1"),
        12,
    )
    assert called == {"due", "score", "select"}


class Linear(keras.Layer):
    def __init__(self, units):
        super().__init__()
        self.dense = keras.layers.Dense(units)

    def call(self, inputs):
        return self.dense(inputs["vector"])


class Acting:
    """The network and the choice of actions, which the lowest bases leave to a subclass."""

    def create_network(self, builder):
        return Linear(self.actions.dimensions or self.actions.count)

    def greedy(self, inputs):
        outputs = self.model(inputs)
        action = tf.argmax(outputs, 1) if self.actions.discrete else tf.tanh(outputs)
        return {"action": action, "value": tf.reduce_max(outputs, 1)}

    def choose(self, inputs, rng, training):
        return {name: value.numpy() for name, value in self.greedy(inputs).items()}


class Critical:
    def targets(self, batch):
        return batch.reward

    def actor_loss(self, batch):
        return -self.critics(batch.observation, self.model(batch.observation))[0]


class OwnValue(dopa_ext.ValueAgent):
    def loss(self, batch):
        return losses.take(self.action_values(batch.observation), batch.action) ** 2


class OwnDeterministic(Critical, dopa_ext.DeterministicPolicyAgent):
    pass


class OwnActorCritic(Acting, Critical, dopa_ext.ActorCriticAgent):
    pass


class OwnPolicyGradient(dopa_ext.PolicyGradientAgent):
    def policy_loss(self, batch, policy):
        return -batch.advantage * policy.log_probability(batch.action)


class OwnReplay(Acting, dopa_ext.ReplayAgent):
    def learn(self, batch):
        with tf.GradientTape() as tape:
            errors = losses.td_loss(
                losses.take(self.model(batch.observation), batch.action), batch.reward
            )
            loss = tf.reduce_mean(errors)
        self.learner.minimize(tape, loss)
        return errors


class OwnOnPolicy(Acting, dopa_ext.OnPolicyAgent):
    def state_values(self, inputs):
        return self.greedy(inputs)["value"]

    def batches(self, rollout):
        return self.minibatches(self.with_targets(rollout), 1, 4)

    def loss(self, batch):
        return losses.td_loss(
            losses.take(self.model(batch.observation), batch.action), batch.target
        )


class OwnAgent(Acting, dopa_ext.Agent):
    def build_training(self, example):
        self.learner = self.new_learner("learner", self.model)

    def observe(self, transition):
        self.steps += 1
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(self.model(transition.observation))
        self.learner.minimize(tape, loss)


OWN = [
    OwnValue,
    OwnDeterministic,
    OwnActorCritic,
    OwnPolicyGradient,
    OwnReplay,
    OwnOnPolicy,
    OwnAgent,
]


@pytest.mark.parametrize("cls", OWN)
def test_a_base_trains_with_what_the_page_asks_for_and_calls_every_hook(cls, tmp_path):
    hooks = {*EVERY_CLASS, *HOOKS[cls.__bases__[-1].__name__]}
    subclass, called = spying(cls, hooks)
    length = ["Runner.training_steps = 16", "Runner.evaluation_steps = 3"]
    runner = build(*quick("own", subclass), *length, base_dir=tmp_path)
    before = runner.agent.weights.get_state()
    runner.run_experiment()
    assert called == hooks
    after = dopa_ext.load_policy(tmp_path).weights
    assert any(not np.array_equal(before[name], after[name]) for name in before)


def test_the_page_lists_every_public_class():
    classes = {name for name in dopa_ext.__all__ if name.endswith(("Agent", "Recycler"))}
    assert HOOKS.keys() == classes


class Discounting:
    gamma = 0.8


@each_agent()
def test_a_default_changes_without_an_annotation(name):
    subclass = type("Shorter", (SHIPPED[name],), {"gamma": 0.9})
    bindings = without(quick(name, subclass), "gamma")
    assert build(*bindings).config.values["Shorter.gamma"] == 0.9
    assert "from 0 to 1" in refusal(*bindings, "Shorter.gamma = 2")


def test_a_default_from_a_mixin_or_a_list_counts_where_no_file_binds_it():
    @dopa_ext.register_agent("own")
    class Mixed(Discounting, dopa_ext.DQNAgent):
        dueling = True
        widths: list = [1, 2]  # noqa: RUF012

    agent = build("create_agent.agent_name = 'own'").agent
    assert (agent.gamma, list(agent.widths)) == (0.8, [1, 2])
    assert build(
        "create_agent.agent_name = 'own'", files=["configs/dqn/cartpole.gin"]
    ).agent.dueling


def test_defining_an_agent_again_replaces_it():
    for value in (1.0, 2.0):

        @dopa_ext.register_agent("own")
        class Again(dopa_ext.DQNAgent):
            weight: float = value
            other: float = 0.0

        agent = build(*tiny("own"), "Again.other = 7").agent
        assert (type(agent), agent.weight, agent.other) == (Again, value, 7)


def test_a_users_agent_wins_over_ours_of_the_same_name(monkeypatch, caplog):
    monkeypatch.setitem(AGENTS, "dqn", dopa_ext.DQNAgent)  # The test's end puts it back.
    mine = dopa_ext.register_agent("dqn")(type("Namesake", (dopa_ext.DQNAgent,), {}))
    assert type(build(*tiny("dqn")).agent) is mine
    assert "'dqn' now means" in caplog.text


def test_a_users_own_sac_is_used_in_place_of_ours(tmp_path, monkeypatch):
    monkeypatch.setitem(AGENTS, "sac", AGENTS["sac"])
    (tmp_path / "own_sac.py").write_text(
        "import dopa_ext, gin\n@dopa_ext.register_agent('sac')\n"
        "class SACAgent(dopa_ext.TD3Agent):\n    softness: float = 1.0\n"
        "gin.bind_parameter('SACAgent.softness', 3.0)\n"
    )
    own = ["import own_sac", "create_agent.agent_name = 'sac'", "SACAgent.softness = 2"]
    files = ["--gin_files", "configs/common/pendulum.gin"]
    with gin_state.replacing(lambda module: module == "own_sac"):
        result = run_here("train", "--dry_run", *files, bindings=own, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert '"SACAgent.softness": 2' in result.stdout
