import collections

import gin
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import dopa_ext
from tests import support
from tests.support import build, each_agent, play, refusal, tiny, train
from tests.tasks import Task

pytestmark = pytest.mark.usefixtures("without_xla")
OVERLAY = ["configs/hindsight.gin"]
WALK = ["import tests.replay.test_hindsight", "Runner.create_environment_fn = @Walk"]
WAITING = ["ReplayAgent.min_replay_history = 10_000", "ReplayBuffer.batch_size = 6000"]
BITS = "Runner.create_environment_fn = @create_bit_flipping_environment"


@gin.configurable
class Walk(Task):
    """Step t of an episode achieves its start + t. The goal, -5, is never reached."""

    observation_space = spaces.Dict(
        dict.fromkeys(["achieved_goal", "desired_goal", "observation"], spaces.Box(-9, 1e6, (1,)))
    )
    length, truncates = 3, True

    def __init__(self, continuous=False, batches=True, ends=False):
        self.batches, self.ends = batches, ends
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else self.action_space

    def show(self):
        if self.t == 0:
            self.start = 10 * int(self.np_random.integers(1, 1000))
        values = {"achieved_goal": self.start + self.t, "desired_goal": -5, "observation": self.t}
        return {name: np.float32([value]) for name, value in values.items()}

    def pay(self, action):
        return -1.0

    def compute_reward(self, achieved, desired, info):
        return -np.any(achieved != desired, axis=-1 if self.batches else None).astype(float)

    def compute_terminated(self, achieved, desired, info):
        return self.ends and bool(np.all(achieved == desired))


def walked(*bindings, agent="dqn", steps=11):
    runner = build(*tiny(agent, None), *WALK, *WAITING, *bindings, files=OVERLAY)
    play(runner, steps)
    return runner.agent


@pytest.mark.parametrize("scheme", ["uniform", "prioritized"])
@pytest.mark.parametrize("batches", [True, False])
def test_future_goals_are_uniform_over_the_rest_of_the_steps_own_episode(scheme, batches):
    options = [f"DQNAgent.replay_scheme = '{scheme}'", f"Walk.batches = {batches}"]
    runner = build(
        *tiny("dqn", None), *WALK, *WAITING, *options, "Runner.num_envs = 2", files=OVERLAY
    )
    for steps in (4, 1, 6):  # It has sampled while episodes were unfinished, and 2 steps still are.
        play(runner, steps)
        batch = runner.agent.sample()
    achieved, goal, t = batch.observation["vector"].T
    assert len(runner.agent.replay) == len(set(achieved)) == 18
    np.testing.assert_array_equal(batch.next_observation["vector"].T, [achieved + 1, goal, t + 1])
    new = goal != -5
    assert new.mean() == pytest.approx(0.8, abs=0.02)
    for step, ahead in enumerate([[1, 2, 3], [1, 2], [1]]):
        counts = collections.Counter((goal - achieved)[new & (t == step)])
        shares = {k: n / counts.total() for k, n in counts.items()}
        assert shares == pytest.approx(dict.fromkeys(ahead, 1 / len(ahead)), abs=0.04)
    np.testing.assert_array_equal(batch.reward, np.where(goal == achieved + 1, 0, -1))
    assert set(batch.discount) == {0.5}


def test_final_goals_terminations_and_stacks():
    options = ["Hindsight.strategy = 'final'", "Walk.ends = True", "Agent.stack_size = 2"]
    batch = walked(*options, "ReplayBuffer.max_capacity = 7").sample()
    _, older_goal, _, achieved, goal, t = batch.observation["vector"].T
    new = goal != -5
    np.testing.assert_array_equal(goal[new], (achieved - t + 3)[new])
    np.testing.assert_array_equal(older_goal, np.where(t == 0, 0, goal))
    np.testing.assert_array_equal(batch.next_observation["vector"][:, [1, 4]].T, [goal, goal])
    np.testing.assert_array_equal(batch.discount, np.where(new & (t == 2), 0, 0.5))


def test_a_window_has_one_goal_from_its_last_step_or_later():
    windows = walked(
        "Walk.ends = True", "RecurrentDQNAgent.sequence_length = 2", agent="drqn"
    ).sample()
    achieved, goal, _ = np.moveaxis(windows.observation["vector"], -1, 0)  # [1 + 2 + 1, batch]
    assert (goal == goal[0]).all()
    new = goal[0] != -5
    assert set((goal[0] - achieved[-1])[new]) == {0, 1}
    reached = (achieved[2:] == goal[0])[windows.real]
    np.testing.assert_array_equal(windows.reward[windows.real], reached - 1.0)
    np.testing.assert_array_equal(windows.discount[windows.real], 0.5 * ~reached)


@each_agent(dopa_ext.ReplayAgent, quick=("rainbow",))
def test_every_replay_agent_resumes_exactly(name, tmp_path):
    continuous = issubclass(support.SHIPPED[name], dopa_ext.ActorCriticAgent)
    bindings = [*tiny(name, None), *WALK, f"Walk.continuous = {continuous}", "Runner.num_envs = 2"]
    bindings += ["ReplayBuffer.max_capacity = 70", "Walk.ends = True"]
    train(tmp_path / "whole", *bindings, files=OVERLAY)
    support.train_until_stopped(tmp_path / "pieces", *bindings, calls=62, files=OVERLAY)
    train(tmp_path / "pieces", *bindings, files=OVERLAY)
    support.assert_same_run(tmp_path / "whole", tmp_path / "pieces")


@pytest.mark.slow
def test_the_values_of_bit_flipping_are_the_closed_form(tmp_path):
    own = ["create_bit_flipping_environment.bits = 4", "Runner.training_steps = 16_000"]
    own += ["MLP.hidden_sizes = [64, 64]", "Agent.gamma = 0.9", "Adam.decay_steps = 'run'"]
    own += ["DQNAgent.epsilon_train = 0.6", "DQNAgent.update_period = 2"]
    train(tmp_path, *tiny("dqn", None), BITS, *own, files=OVERLAY)
    observation = {"achieved_goal": np.int8([1, 1, 0, 0]), "desired_goal": np.int8([1, 0, 1, 0])}
    left = np.array([3, 1, 1, 3])
    values = dopa_ext.load_policy(tmp_path).q_values(observation)
    assert values == pytest.approx(-(1 - 0.9**left) / 0.1, abs=0.2)


def test_discrete_goals_inside_gymnasiums_vector_class():
    class Ladder(Task):
        observation_space = spaces.Dict(
            dict.fromkeys(["achieved_goal", "desired_goal"], spaces.Discrete(5, start=2))
        )
        length = 3

        def show(self):
            return {"achieved_goal": 2 + self.t, "desired_goal": 6}

        def pay(self, action):
            return self.compute_reward(3 + self.t, 6, {})

        def compute_reward(self, achieved, desired, info):
            return 10.0 * achieved + desired

    def vector(num_envs):
        return gym.vector.SyncVectorEnv([Ladder] * num_envs)

    bindings = [*tiny("dqn", None), *WAITING, "Runner.num_envs = 2"]
    runner = build(*bindings, files=OVERLAY, create_environment_fn=vector)
    play(runner, 6)
    assert set(runner.agent.sample().reward) == {33, 34, 35, 36, 44, 45, 46, 55, 56}


class Line(Task):
    """It walks right from 0, and a time limit cuts it at 6. It has no compute_terminated."""

    observation_space = spaces.Dict(
        dict.fromkeys(["achieved_goal", "desired_goal"], spaces.Box(0, 9, (1,)))
    )
    length, truncates = 6, True

    def __init__(self, ends_at_goal, dense=False):
        self.ends_at_goal, self.dense = ends_at_goal, dense

    def show(self):
        self.goal = (3.25 if self.dense else 3) if self.cue else 9
        return {"achieved_goal": np.float32([self.t]), "desired_goal": np.float32([self.goal])}

    def step(self, action):
        shown, _, _, cut, info = super().step(action)
        reward = self.compute_reward(*shown.values(), info)
        return shown, reward, self.ends_at_goal and abs(self.t - self.goal) < 0.5, cut, info

    def compute_reward(self, achieved, desired, info):
        distance = np.abs(achieved - desired).sum(axis=-1)
        return -distance if self.dense else (distance == 0) * 1.0


def on_a_line(**task):
    runner = build(
        *tiny("dqn", None), *WAITING, files=OVERLAY, create_environment_fn=lambda: Line(**task)
    )
    play(runner, 90)
    return runner.agent.sample()


@pytest.mark.parametrize("ends_at_goal", [True, False])
def test_a_task_that_ends_at_its_own_goal_ends_at_a_new_one_too(ends_at_goal):
    batch = on_a_line(ends_at_goal=ends_at_goal)
    assert set(batch.observation["vector"][batch.reward == 1, 1]) == {1, 2, 3, 4, 5, 6}
    assert set(batch.discount[batch.reward == 1]) == {0 if ends_at_goal else 0.5}
    assert set(batch.discount[batch.reward == 0]) == {0.5}


def test_reaching_the_goal_is_learnt_to_be_worth_its_reward_alone(tmp_path):
    own = ["Runner.training_steps = 1200", "DQNAgent.update_period = 1", "Adam.decay_steps = 'run'"]
    task = {"create_environment_fn": lambda: Line(ends_at_goal=True)}
    train(tmp_path, *tiny("dqn", None), *own, files=OVERLAY, **task)
    policy = dopa_ext.load_policy(tmp_path)
    for goal in (1, 2, 3):  # The task itself sets only the last of these.
        values = policy.q_values({"achieved_goal": [goal - 1], "desired_goal": [goal]})
        assert values == pytest.approx([1, 1], abs=0.05)


def test_a_dense_reward_cannot_tell_where_a_task_ends():
    assert set(on_a_line(ends_at_goal=False, dense=True).discount) == {0.5}
    with pytest.raises(dopa_ext.RunError, match="has no compute_terminated"):
        on_a_line(ends_at_goal=True, dense=True)


def test_rewards_that_compute_reward_does_not_know_stop_the_run():
    doubled = [lambda env: gym.wrappers.TransformReward(env, lambda reward: 2 * reward)]
    runner = build(*tiny("dqn", None), *WALK, files=OVERLAY, wrappers=doubled)
    with pytest.raises(dopa_ext.RunError, match="paid -2, and compute_reward gives -1"):
        play(runner, 60)


@pytest.mark.parametrize(
    ("bindings", "words"),
    [
        (["Runner.create_environment_fn = @Matching"], "of Matching has no part 'achieved_goal'"),
        ([BITS, "DQNAgent.update_horizon = 3"], "needs update_horizon = 1"),
    ],
)
def test_what_hindsight_cannot_serve_is_refused(bindings, words):
    assert words in refusal(*tiny("dqn", None), *bindings, files=OVERLAY)


def test_a_task_without_compute_reward_is_refused(monkeypatch):
    monkeypatch.delattr(Walk, "compute_reward")
    assert "and Walk has none" in refusal(*tiny("dqn", None), *WALK, files=OVERLAY)
