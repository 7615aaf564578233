import numpy as np
import pytest

import dopa_ext
from dopa_ext.compute.backend import tf
from tests.support import build, fix_outputs, metrics, play, tiny, train

RECURRENT = {"drqn": [], "ppo": ["PPOAgent.recurrent = True"]}
WINDOW = ["sequence_length = 4", "burn_in = 2", "update_horizon = 2", "min_replay_history = 999"]


def frozen_drqn(*bindings, task="Matching"):
    window = [f"RecurrentDQNAgent.{binding}" for binding in WINDOW]
    runner = build(*tiny("drqn", task), *window, f"{task}.length = 7", *bindings)
    steps = play(runner, 40)
    batch = runner.agent.sample()
    return runner.agent, steps, batch


def tensors(batch):
    return tf.nest.map_structure(tf.constant, batch)


def test_unrolling_gives_the_values_seen_when_acting():
    agent, steps, batch = frozen_drqn("Agent.stack_size = 2", task="Counter")
    acted = [agent.action_values(step.extras).numpy()[0] for step in steps[:7]]
    unrolled = agent.unroll(agent.model, tensors(batch)).numpy()
    assert batch.before_start.any()
    assert batch.memory.any()
    for t, i in np.argwhere(batch.real):
        age = int(batch.observation["vector"][2 + t, i, -1])
        assert unrolled[t, i] == pytest.approx(acted[age], abs=1e-6)


@pytest.mark.parametrize("double", [False, True])
def test_the_loss_equals_a_plain_loop_over_the_real_steps(double):
    agent, _, batch = frozen_drqn(f"RecurrentDQNAgent.double_dqn = {double}")
    fix_outputs(agent.target.recurrent.from_state[0], np.ones(256))
    online, target = (agent.unroll(n, tensors(batch)).numpy() for n in (agent.model, agent.target))
    errors = []
    for t, i in np.argwhere(batch.real):
        later = t + batch.steps[t, i]
        best = (online if double else target)[later, i].argmax()
        wanted = batch.reward[t, i] + batch.discount[t, i] * target[later, i, best]
        errors.append(wanted - online[t, i, batch.action[t, i]])
    assert np.mean(agent.loss(tensors(batch))) == pytest.approx(np.mean(np.square(errors)), 1e-5)


def test_burn_in_gets_no_gradient_and_padding_changes_nothing():
    agent, _, batch = frozen_drqn()
    inputs = tensors(batch)
    with tf.GradientTape() as tape:
        tape.watch(inputs.observation)
        losses = agent.loss(inputs)
    gradient = tape.gradient(losses, inputs.observation["vector"]).numpy()
    assert not gradient[:2].any()
    assert gradient[2].all()

    last_read = np.max((np.arange(4)[:, None] + batch.steps) * batch.real, axis=0)
    padding = np.concatenate([batch.before_start, np.arange(6)[:, None] > last_read])
    batch.observation["vector"][padding], batch.reward[~batch.real] = 99, 99
    assert padding[-1].any()
    np.testing.assert_array_equal(agent.loss(tensors(batch)), losses)


@pytest.mark.parametrize("agent", RECURRENT)
def test_memory_is_cleared_for_exactly_the_environment_that_ended(agent):
    runner = build(*tiny(agent, "Counter"), *RECURRENT[agent], "Runner.num_envs = 2")
    runner.training.env.local_envs[1].length = 5
    memory = np.array([step.extras["memory"] for step in play(runner, 7)])
    assert memory[2].all()
    assert not memory[3, 0].any()
    assert memory[3, 1].all()
    np.testing.assert_array_equal(memory[:3, 0], memory[3:6, 0])


def test_a_loaded_policy_remembers_until_it_is_reset(tmp_path, without_xla):
    train(tmp_path, *tiny("drqn", "Counter"), "Runner.training_steps = 4")
    policy = dopa_ext.load_policy(tmp_path)
    first = policy.q_values([1.0])
    policy.act([1.0])
    assert not np.array_equal(policy.q_values([1.0]), first)
    policy.reset()
    np.testing.assert_array_equal(policy.q_values([1.0]), first)


@pytest.mark.parametrize(
    ("file", "bindings", "steps", "remembers"),
    [
        ("drqn/memory", [], 8000, True),
        ("dqn/cartpole", [], 8000, False),
        ("ppo/memory", [], 30_000, True),
        ("ppo/memory", ["Recall.continuous = True"], 30_000, True),
        ("ppo/memory", ["PPOAgent.recurrent = False"], 30_000, False),
    ],
)
@pytest.mark.slow
def test_a_cue_is_recalled_after_ten_steps(file, bindings, steps, remembers, tmp_path):
    task = ["import tests.tasks", "Runner.create_environment_fn = @Recall", "Runner.seed = 0"]
    length = ["num_iterations = 1", f"training_steps = {steps}", "evaluation_steps = 2200"]
    length = [f"Runner.{binding}" for binding in length]
    train(tmp_path, *task, *length, *bindings, files=[f"configs/{file}.gin"])
    success = metrics(tmp_path)[0]["eval_return"]
    assert success > 0.95 if remembers else success == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("file", "bindings"),
    [
        ("drqn/atari", ["ValueAgent.min_replay_history = 24", "ReplayBuffer.batch_size = 2"]),
        ("ppo/atari_recurrent", ["Runner.num_envs = 2", "PPOAgent.rollout_steps = 16"]),
    ],
)
@pytest.mark.slow
def test_training_on_flickering_pong(file, bindings):
    runner = build(*bindings, "Runner.evaluation_steps = 0", files=[f"configs/{file}.gin"])
    before = runner.agent.weights.get_state()
    steps = play(runner, 32 // runner.settings.num_envs)
    assert {step.observation["picture_0"][0].any() for step in steps} == {True, False}
    for name, values in runner.agent.weights.get_state().items():
        assert not np.array_equal(values, before[name]), name
