"""BC, TD3+BC, IQL and CQL, against values derived by hand."""

import itertools
import math
import signal
from unittest import mock

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import dopa_ext
from dopa_ext.compute.backend import tf
from dopa_ext.losses.offline import coadaptation, conservative_loss
from dopa_ext.policies.evaluation import evaluate
from dopa_ext.policies.exporting import export
from tests import support
from tests.recorded import episode, on_matching, written
from tests.support import OFFLINE, batch, build, each_agent, fix_outputs, tiny_offline, train
from tests.tasks import Constant, Counter

pytestmark = pytest.mark.usefixtures("without_xla")
every_offline_agent = pytest.mark.parametrize("name", OFFLINE)


def test_the_conservative_and_coadaptation_terms():
    values = tf.Variable([[0, math.log(3)]])
    with tf.GradientTape() as tape:
        loss = conservative_loss(values, tf.constant([0]))
    assert loss.numpy() == pytest.approx([math.log(4)])
    assert tape.gradient(loss, values).numpy()[0] == pytest.approx([-0.75, 0.75])
    assert coadaptation(tf.constant([[1.0, 2]]), tf.constant([[-3.0, -4]])).numpy() == [11]


def test_cql_adds_its_term_to_dqns_loss(tmp_path):
    agent = build(
        *on_matching("cql", tmp_path), "CQLAgent.alpha = 2", "Agent.optimizer = @SGD"
    ).agent
    fix_outputs(agent.model.head.advantage, [0, math.log(3)])
    assert support.update(agent, batch(reward=0.5)) == pytest.approx([0.5**2 / 2])
    moved = agent.model.head.advantage.bias.numpy() - [0, math.log(3)]
    assert moved == pytest.approx(1e-3 * np.array([0.5 + 2 * 0.75, -2 * 0.75]), abs=1e-6)


@each_agent(dopa_ext.ValueAgent, quick=("quantile", "fqf", "drqn"))
def test_both_terms_join_other_value_agents(name):
    terms = ["ValueAgent.offline_terms = [@CQLTerm, @DR3Term]", "CQLTerm.coefficient = 3"]
    bindings = [*support.tiny(name), *terms, "MLP.hidden_sizes = [2, 2]"]
    bindings += ["SPRAgent.spr_weight = 0"] * (name == "spr")
    if name == "drqn":
        assert "offline_terms need single steps" in support.refusal(*bindings)
        return
    runner = build(*bindings)
    support.play(runner, 9)
    agent = runner.agent
    fix_outputs(agent.model.torso.hidden[-1], [1, 2])
    fix_outputs(agent.model.head.advantage, np.zeros(agent.model.head.advantage.units))
    sample = agent.sample()
    expected = 3 * math.log(2) + 0.1 * 5 * (sample.discount > 0)
    assert agent.compile(agent.added_loss)(sample) == pytest.approx(expected, rel=1e-4)


def test_td3_bcs_actor_ignores_the_scale_of_the_values(tmp_path):
    agent = build(*on_matching("td3_bc", tmp_path)).agent
    fix_outputs(agent.model.head, [0])
    sample = batch()._replace(action=tf.constant([[0.5]]))
    for scale in (1, 100):
        agent.critics = lambda _, actions, training, scale=scale: [scale * (actions[:, 0] - 2)]
        with tf.GradientTape() as tape:
            loss = agent.actor_loss(sample)
        assert loss.numpy() == pytest.approx([0.25 + 2.5])
        assert tape.gradient(loss, agent.model.head.bias.value).numpy() == pytest.approx(
            [-1 - 1.25]
        )


@pytest.mark.parametrize(("name", "mean"), [("iql", math.tanh(1.5)), ("bc", 0)])
def test_one_step_with_a_good_and_a_bad_action(name, mean, tmp_path):
    parts = {"observations": np.ones((2, 1), "f"), "terminations": [True], "truncations": [False]}
    buffers = [
        EpisodeBuffer(actions=np.float32([[a]]), rewards=[(a + 1) / 2], **parts) for a in (1, -1)
    ]
    data = written(tmp_path, Constant(actions=0), buffers)
    own = ["Constant.actions = 0", "Runner.training_steps = 1500", "Adam.decay_steps = 'run'"]
    own += ["ReplayBuffer.batch_size = 256", *["IQLAgent.tau = 0.05"] * (name == "iql")]
    own += ["OfflineAgent.standardize_observations = False"]
    agent = train(tmp_path / "run", *tiny_offline(name, data, "Constant"), *own).agent
    assert dopa_ext.load_policy(tmp_path / "run").act([1.0]) == pytest.approx([mean], abs=0.02)
    if name == "iql":
        assert agent.value({"vector": tf.ones([1, 1])}).numpy() == pytest.approx([0.7], abs=0.01)


def test_iql_bootstraps_from_the_states_value_and_bounds_its_weights(tmp_path):
    agent = build(*on_matching("iql", tmp_path)).agent
    for head, value in zip(agent.target_critics.heads, (9, 7), strict=True):
        fix_outputs(head, [value])
    fix_outputs(agent.value.head, [4])
    fix_outputs(agent.model.actor.head, [0])
    sample = batch(reward=1, discount=0.5)._replace(action=tf.ones([1, 1]))
    assert agent.targets(sample).numpy() == pytest.approx([3])
    assert agent.value_loss(sample).numpy() == pytest.approx([0.7 * 9])
    assert agent.actor_loss(sample).numpy() == pytest.approx([100 * (0.5 + 0.9189)], rel=1e-4)


def test_every_network_sees_standardised_observations(tmp_path):
    env = Counter()
    env.action_space = spaces.Box(-1, 1, (1,))
    data = written(tmp_path, env, [episode(3, actions=np.zeros((3, 1), "f"))])
    bindings = [*tiny_offline("td3_bc", data, None), "Agent.stack_size = 2"]
    runner = build(*bindings, create_environment_fn=lambda: env)
    runner.dry_run()
    agent = runner.agent
    for torso in (agent.model.torso, agent.target.torso, *agent.target_critics.torsos):
        seen = torso._encode({"vector": tf.constant([[1.0, 2]])}, training=False).numpy()[0]
        assert seen == pytest.approx([0, 1 / (math.sqrt(2 / 3) + 1e-3)])


@every_offline_agent
def test_it_resumes_exactly_after_a_signal_and_evaluates_and_exports(name, tmp_path):
    bindings = [
        *on_matching(name, tmp_path),
        "Runner.training_steps = 30",
        "Runner.evaluation_steps = 6",
    ]
    bindings += ["ReplayAgent.recycler = @NeuronRecycler", "NeuronRecycler.reset_period = 20"]
    train(tmp_path / "whole", *bindings)
    advance, counter = dopa_ext.ReplayAgent.advance, itertools.count(1)

    def stopping(agent):
        if next(counter) == 13:
            signal.raise_signal(signal.SIGTERM)
        advance(agent)

    with mock.patch.object(dopa_ext.ReplayAgent, "advance", stopping), pytest.raises(SystemExit):
        train(tmp_path / "pieces", *bindings)
    train(tmp_path / "pieces", *bindings)
    support.assert_same_run(tmp_path / "whole", tmp_path / "pieces")

    (tmp_path / "data-v0").rename(tmp_path / "gone")
    assert evaluate(tmp_path / "whole", "best", 1, 0)["lengths"] == [3]
    export(tmp_path / "whole", "latest", tmp_path / "policy.onnx", onnx=True)
    session, cue = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), np.float32([[0, 1]])
    (action,) = session.run(["action"], {session.get_inputs()[0].name: cue})
    assert action[0] == pytest.approx(
        dopa_ext.load_policy(tmp_path / "whole").act(cue[0]), abs=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "continuous"),
    [("bc", False), ("bc", True), ("td3_bc", True), ("iql", True), ("cql", False)],
)
def test_it_learns_to_match_a_cue(name, continuous, tmp_path):
    """BC from an expert's play, and the others from a random player's."""

    def expert(cue):
        return np.float32([1 + 2 * cue[1]]) if continuous else int(cue[1])

    bindings = on_matching(name, tmp_path, 300, expert if name == "bc" else None, continuous)
    train(tmp_path / "run", *bindings, "Runner.training_steps = 2000", "Adam.decay_steps = 'run'")
    policy = dopa_ext.load_policy(tmp_path / "run")
    for cue in np.eye(2, dtype=np.float32):
        assert policy.act(cue) == pytest.approx(expert(cue), abs=0.45)


@pytest.mark.slow
def test_a_sweep_over_the_four(tmp_path):
    for name in OFFLINE:
        bindings = [*on_matching(name, tmp_path / name), "Runner.evaluation_steps = 3"]
        (tmp_path / f"{name}.gin").write_text("\n".join(b for b in bindings if ".seed" not in b))
    variants = ",".join(str(tmp_path / f"{name}.gin") for name in OFFLINE)
    result = support.run(
        "sweep", "--base_dir", tmp_path / "runs", "--variants", variants, "--seeds", "0"
    )
    assert result.returncode == 0, result.stderr
    assert [row["updates"] for row in dopa_ext.read_metrics(tmp_path / "runs")] == [200] * 4
