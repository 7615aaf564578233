"""Vector environments give the same steps as plain ones, in every mode that we serve."""

import collections
import functools

import gin
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from dopa_ext import ConfigError, RunError, load_gin_configs, load_policy
from dopa_ext.envs import tracks
from dopa_ext.envs.contract import ObservationBuffer
from dopa_ext.envs.environments import Environments
from dopa_ext.envs.factories import create_gym_environment
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.policies.evaluation import evaluate
from dopa_ext.runs import state_files
from tests import support
from tests.envs.vector_tasks import (
    Counter,
    FromGlobals,
    FromItsSpace,
    Margin,
    Reusing,
    Settling,
    Uneven,
)
from tests.support import build, encoded, metrics, refusal, tiny, train, train_until_stopped
from tests.tasks import SavedCurriculum, Spaces

pytestmark = pytest.mark.usefixtures("without_xla")
NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED
VECTORIZED = "create_gym_environment.vectorized = True"


def counters(kind, mode):
    def create(num_envs):
        return kind([functools.partial(Counter, i) for i in range(num_envs)], autoreset_mode=mode)

    return create


class Native(VectorEnv):
    """Behaves as a vector of `Counter`s, in arrays that it reuses."""

    single_observation_space, single_action_space = Counter.observation_space, Counter.action_space

    def __init__(self, mode, num_envs=5, heeds_mask=True):
        self.num_envs, self.metadata, self.heeds = num_envs, {"autoreset_mode": mode}, heeds_mask
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.t, self.index = np.zeros((num_envs, 1), np.float32), np.arange(num_envs)

    def reset(self, *, seed=None, options=None):
        self.t[options["reset_mask"] if options and self.heeds else ...] = 0
        return self.t, self.info()

    def step(self, actions):
        self.t += 1
        reward, ended, more = self.t[:, 0].copy(), self.t[:, 0] == 2 + self.index, {}
        if self.metadata["autoreset_mode"] is SAME:
            more = {"final_obs": self.t.copy(), "final_info": self.info()}
            self.t[ended] = 0
        flags = ended & (self.index == 1), ended & (self.index == 0)
        return self.t, reward, *flags, {**self.info(), **more}

    def info(self):
        return {"action_mask": np.arange(4) == self.t}


SERVED = {
    **{f"sync {mode.name}": counters(SyncVectorEnv, mode) for mode in AutoresetMode},
    "async": counters(AsyncVectorEnv, NEXT),
    **{f"native {mode.name}": functools.partial(Native, mode) for mode in (SAME, DISABLED)},
}


def played(create, size, steps, max_steps=None):
    env = Environments(EnvironmentRecipe(create, max_steps=max_steps), size, 0)
    results = [env.step(np.zeros(size, int), {}) for _ in range(steps)]
    env.close()
    return [step for step, _ in results], [each[:2] for _, ended in results for each in ended]


def column(steps, read):
    return np.array([read(step) for step in steps]).T.tolist()


@pytest.mark.parametrize("name", SERVED)
def test_last_observations_are_true_and_no_reset_is_a_step(name):
    steps, episodes = played(SERVED[name], 2, 6)
    before, after = [[0, 1, 0, 1, 0, 1], [0, 1, 2, 0, 1, 2]], [[1, 2] * 3, [1, 2, 3] * 2]
    assert column(steps, lambda s: s.observation["vector"][:, 0]) == before
    assert column(steps, lambda s: s.observation["legal"].argmax(1)) == before
    assert column(steps, lambda s: s.next_observation["vector"][:, 0]) == after
    assert column(steps, lambda s: s.next_observation["legal"].argmax(1)) == after
    assert column(steps, lambda s: s.reward) == after
    assert column(steps, lambda s: s.truncated) == [[0, 1] * 3, [0] * 6]
    assert column(steps, lambda s: s.terminated) == [[0] * 6, [0, 0, 1] * 2]
    assert episodes == [(3, 2), (6, 3), (3, 2), (3, 2), (6, 3)]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_one_of_a_vector_is_a_plain_environment(mode):
    steps, episodes = played(functools.partial(Native, mode), 1, 4)
    assert column(steps, lambda s: s.observation["vector"][:, 0]) == [[0, 1, 0, 1]]
    assert column(steps, lambda s: s.next_observation["legal"].argmax(1)) == [[1, 2, 1, 2]]
    assert episodes == [(3, 2), (3, 2)]


@pytest.mark.parametrize("name", ["sync NEXT_STEP", "native SAME_STEP"])
def test_the_runners_time_limit_truncates_each_by_itself(name):
    steps, _ = played(SERVED[name], 3, 4, max_steps=3)
    assert column(steps, lambda s: s.next_observation["vector"][:, 0])[2] == [1, 2, 3, 1]
    assert column(steps, lambda s: s.truncated) == [[0, 1, 0, 1], [0] * 4, [0, 0, 1, 0]]


def uneven(kind=SyncVectorEnv, task=Uneven, mode=NEXT):
    """Its first three episodes end at the same step only once in 1,001 steps."""

    def create(num_envs):
        tasks = [functools.partial(task, length) for length in (7, 11, 13)[:num_envs]]
        return kind(tasks, autoreset_mode=mode)

    return create


def breakout(**kwargs):
    return functools.partial(create_gym_environment, "ALE/Breakout-v5", kwargs, vectorized=True)


def through_a_checkpoint(state):
    files = {}
    data = state_files.encode(state, lambda segment: files.update({segment.key: segment}))
    return state_files.decode(data, files.get)


def assert_resumes(create, size, steps, max_steps=None):
    """Gives the state that it resumed from, and the episodes before that."""
    first, second = (Environments(EnvironmentRecipe(create, (), max_steps), size, 0) for _ in "ab")
    actions = np.random.default_rng(0).integers(2, size=(steps + 60, size))
    first.restart(1)
    episodes = [each for action in actions[:steps] for each in first.step(action, {})[1]]
    state = through_a_checkpoint(first.get_state())
    expected = [first.step(action, {}) for action in actions[steps:]]
    assert not second.restore(state).any()
    np.testing.assert_equal([second.step(action, {}) for action in actions[steps:]], expected)
    first.close(), second.close()
    return state["sources"][0], episodes


@pytest.fixture
def frequent_seeds(monkeypatch):
    monkeypatch.setattr(tracks, "_STEPS_BETWEEN_SEEDS", 20)
    monkeypatch.setattr(tracks, "_STEPS_IN_A_SEGMENT", 50)


@pytest.mark.parametrize("steps", [25, 120])  # After 25, only some have a seed of their own.
@pytest.mark.parametrize(
    ("create", "replay_is_short"),
    [
        (uneven(), True),
        (uneven(mode=SAME), True),
        (uneven(task=FromItsSpace), True),
        (uneven(AsyncVectorEnv, FromGlobals), True),
        pytest.param(uneven(AsyncVectorEnv, FromItsSpace, SAME), True, marks=pytest.mark.slow),
        (uneven(task=FromGlobals), False),  # They share one generator.
        (lambda num_envs: Harder(uneven()(num_envs)), False),
    ],
)
def test_no_episode_is_cut_for_a_new_seed_and_a_resume_is_exact(
    create, replay_is_short, steps, frequent_seeds
):
    state, episodes = assert_resumes(create, 3, steps)
    lengths = collections.Counter(episode.length for episode in episodes)
    assert lengths == {length: steps // length for length in (7, 11, 13)}
    assert len(state["actions"]) <= (20 + 13 if replay_is_short else 50 + 7)
    assert len(state["segments"]) == (0 if replay_is_short else steps // 52)


def test_episodes_that_end_together_take_a_new_seed_together(frequent_seeds):
    state, _ = assert_resumes(functools.partial(Native, DISABLED), 2, 200)
    assert len(state["actions"]) == 200 % 24  # Episodes of 2 and 3 steps end together every 6.


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_ales_games_take_new_seeds_one_by_one(mode, monkeypatch):
    monkeypatch.setattr(tracks, "_STEPS_BETWEEN_SEEDS", 100)
    state, _ = assert_resumes(breakout(autoreset_mode=mode), 2, 900)
    assert (len(state["row_seeds"]), state["segments"]) == (2, [])
    assert len(state["actions"]) < 600


def test_the_processes_of_an_async_vector_draw_their_own_numbers():
    steps, _ = played(uneven(AsyncVectorEnv, FromGlobals), 3, 1)
    assert len(set(steps[0].observation["vector"].flat)) == 3


def test_spawned_processes_get_the_bindings():
    def create(num_envs):
        return AsyncVectorEnv([Uneven] * num_envs, context="spawn")

    load_gin_configs([], [*tiny(task=None), "Uneven.length = 2"])
    assert played(create, 1, 4)[1] == [(2, 2), (2, 2)]


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_reused_array_does_not_hide_the_last_observation(kind):
    steps, _ = played(lambda num_envs: kind([Reusing] * num_envs, autoreset_mode=SAME), 2, 4)
    assert column(steps, lambda s: s.next_observation["vector"][:, 0]) == [[1, 2, 1, 2]] * 2


class Doubled(gym.vector.VectorWrapper):
    def __init__(self, env, finals):
        super().__init__(env)
        self.finals = finals

    def step(self, actions):
        observations, *outcome, info = self.env.step(actions)
        if self.finals and "final_obs" in info:
            info["final_obs"] *= 2
        return 2 * observations, *outcome, info


def test_a_wrapper_must_change_the_last_observation_as_it_does_the_others():
    def wrapped(wrap, num_envs):
        return wrap(SyncVectorEnv([Reusing] * num_envs, autoreset_mode=SAME))

    with pytest.raises(RunError, match=r"not the last one of an episode in info\['final_obs'\]"):
        played(functools.partial(wrapped, lambda env: Doubled(env, finals=False)), 2, 2)
    for wrap, shown in [(lambda env: Doubled(env, finals=True), [2, 4]), (Harder, [1, 2])]:
        steps, _ = played(functools.partial(wrapped, wrap), 2, 4)
        assert column(steps, lambda s: s.next_observation["vector"][:, 0]) == [shown * 2] * 2


def learn_to_settle(folder, reuses, wrap=lambda env: env):
    def create(num_envs):
        return wrap(SyncVectorEnv([lambda: Settling(reuses)] * num_envs, autoreset_mode=SAME))

    own = ["Runner.num_envs = 2", "Runner.training_steps = 800", "DQNAgent.update_period = 2"]
    train(folder, *tiny(task=None), *own, create_environment_fn=create)
    return load_policy(folder)


def test_the_value_beyond_a_time_limit_is_learnt_from_a_reused_array(tmp_path):
    assert learn_to_settle(tmp_path, reuses=True).q_values([1]) == pytest.approx([2, 2], abs=0.05)


def test_the_value_beyond_a_time_limit_is_learnt_under_a_wrapper_or_the_run_stops(tmp_path):
    policy = learn_to_settle(tmp_path / "a", False, functools.partial(Doubled, finals=True))
    assert policy.q_values([2]) == pytest.approx([2, 2], abs=0.05)
    with pytest.raises(RunError, match=r"info\['final_obs'\]"):
        learn_to_settle(tmp_path / "b", False, functools.partial(Doubled, finals=False))


@pytest.mark.parametrize("mode", [NEXT, SAME])
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_an_integer_in_one_info_does_not_round_the_next(kind, mode):
    def create(num_envs):
        return kind(
            [functools.partial(Margin, x) for x in (-1, 0.75)[:num_envs]], autoreset_mode=mode
        )

    env = Environments(EnvironmentRecipe(create, info_keys=["margin"]), 2, 0)
    *_, (_, episodes) = (env.step(np.zeros(2, int), {}) for _ in range(2))
    env.close()
    assert [episode.numbers["margin"] for episode in episodes] == [0, 0.75]


@pytest.mark.parametrize("mode", [NEXT, SAME])
def test_a_life_that_is_lost_at_the_time_limit_ends_the_bootstrapping(mode):
    class Dying(Reusing):
        def step(self, action):
            *outcome, truncated, _ = super().step(action)
            return *outcome, truncated, {"life_lost": truncated}

    steps, _ = played(lambda num_envs: SyncVectorEnv([Dying] * num_envs, autoreset_mode=mode), 2, 4)
    assert column(steps, lambda s: s.terminated) == [[0, 1, 0, 1]] * 2


@pytest.mark.parametrize("argument", ["episodic_life", "life_loss_info"])
def test_ales_lives_end_the_bootstrapping_and_whole_games_are_reported(argument):
    env, steps, episodes = (
        Environments(EnvironmentRecipe(breakout(**{argument: True})), 1, 0),
        [],
        [],
    )
    rng = np.random.default_rng(0)
    while not episodes:
        step, episodes = env.step(rng.integers(4, size=1), {})
        steps.append(step)
    assert sum(step.terminated[0] for step in steps) == 5
    assert episodes[0][:2] == (sum(step.reward[0] for step in steps), len(steps))
    with pytest.raises(ConfigError, match="a life would be reported as a game"):
        played(lambda: gym.make_vec("ALE/Breakout-v5", 1, **{argument: True}), 1, 0)


def test_ales_games_run_in_gymnasiums_own_vector_class():
    steps, _ = played(breakout(vectorization_mode="sync"), 1, 1)
    assert steps[0].observation["picture_0"].shape == (1, 210, 160, 3)


def test_the_replay_bootstraps_a_truncation_from_the_last_observation():
    bindings = ["Runner.num_envs = 2", "Agent.gamma = 0.5", "DQNAgent.update_horizon = 2"]
    runner = build(*tiny(task=None), *bindings, create_environment_fn=SERVED["sync NEXT_STEP"])
    for _ in range(4):
        runner.agent.store(runner.training.step()[0])
    drawn = runner.agent.replay.batch(np.array([0, 2, 3]))
    assert drawn.reward.tolist() == [1 + 2 / 2, 2, 2 + 3 / 2]
    assert drawn.discount.tolist() == [0.25, 0.5, 0]
    assert drawn.next_observation["vector"][:2, 0].tolist() == [2, 2]


def test_gymnasiums_cartpole_follows_its_physics_across_resets():
    create = functools.partial(create_gym_environment, vectorized=True)
    steps, episodes = played(create, 3, 40)
    plain = gym.make("CartPole-v1").unwrapped
    for step in steps:
        for i in range(3):
            plain.reset()
            plain.state = step.observation["vector"][i].astype(float)
            shown, reward, terminated, *_ = plain.step(0)
            assert step.next_observation["vector"][i] == pytest.approx(shown, abs=1e-5)
            assert (step.reward[i], step.terminated[i]) == (reward, terminated)
    assert len(episodes) >= 9
    assert all(8 <= length == total <= 11 for total, length in episodes)


@pytest.mark.parametrize(
    ("observed", "acted"),
    [
        (spaces.Box(0, 255, (3, 9, 8), np.uint8), spaces.MultiDiscrete([2, 3], start=[1, 0])),
        (spaces.Box(0, 9, (3,), np.uint8), spaces.Box(np.float32([-1, 2]), np.float32([0, 6]))),
        (
            spaces.Dict(
                a=spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 3])])
            ),
            spaces.Discrete(6, start=-1),
        ),
        (spaces.MultiBinary(3), spaces.MultiBinary(3)),
    ],
)
def test_many_are_read_and_acted_in_as_each_one_is(observed, acted):
    adapters = Environments(EnvironmentRecipe(lambda: Spaces(observed, acted)), 1, 0).adapters
    many = batch_space(observed, 4)
    many.seed(0)
    values = many.sample()
    buffer = ObservationBuffer(adapters.observations, 4, pytest.fail)
    buffer.write(slice(None), values, None)
    actions = (
        np.arange(1, 5) if adapters.spec.action.discrete else np.linspace(-2, 1, 8).reshape(4, 2)
    )
    for i, value in enumerate(gym.vector.utils.iterate(many, values)):
        own = {name: part[i] for name, part in buffer.encode().items()}
        np.testing.assert_equal(own, encoded(adapters.observations, value))
        decoded = adapters.actions.decode_many(actions)[i]
        np.testing.assert_equal(decoded, adapters.actions.decode(actions[i]))


def normalized(num_envs):
    return gym.make_vec("Acrobot-v1", num_envs, wrappers=[gym.wrappers.NormalizeReward])


@pytest.mark.parametrize(
    ("create", "binding", "words"),
    [
        (functools.partial(Native, NEXT), "", "Native has the autoreset mode NEXT_STEP"),
        (uneven(functools.partial(AsyncVectorEnv, shared_memory=False)), "", "mode SAME_STEP"),
        (functools.partial(Native, None), "", "metadata['autoreset_mode']"),
        (lambda: Native(SAME), "", "must take the argument num_envs"),
        (lambda num_envs: Native(SAME), "", "and make that many"),
        (normalized, "", "NormalizeReward cannot be saved"),
        (None, "Runner.num_workers = 1", "Bind Runner.num_workers = 0"),
        (None, "Runner.wrappers = [@gymnasium.wrappers.ClipReward]", "Use a VectorWrapper"),
        (None, "Runner.wrappers = [@gymnasium.wrappers.vector.NormalizeReward]", "cannot be saved"),
        (None, "create_gym_environment.environment_name = 'Cartpole-v1'", "Did you mean"),
        (None, "create_gym_environment.num_envs = 3", "num_envs"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(create, binding, words):
    own = {"create_environment_fn": create} if create else {}
    bindings = [*tiny(task=None), "Runner.num_envs = 2", *([] if create else [VECTORIZED])]
    assert words in refusal("import gymnasium", *bindings, *filter(None, [binding]), **own)


def test_a_mask_that_one_environment_leaves_out_stops_the_run():
    class Silent(Counter):
        def info(self):
            return {} if self.t == self.index == 1 else super().info()

    with pytest.raises(RunError, match="the info has no 'action_mask'"):
        played(
            lambda num_envs: SyncVectorEnv([functools.partial(Silent, i) for i in range(num_envs)]),
            2,
            1,
        )


def test_a_reset_that_ignores_its_mask_is_noticed():
    with pytest.raises(RunError, match="outside the mask"):
        played(functools.partial(Native, DISABLED, heeds_mask=False), 2, 2)


def test_a_violation_is_reported():
    class Turned(Native):
        def step(self, actions):
            return np.zeros((self.num_envs, 2)), *super().step(actions)[1:]

    with pytest.raises(RunError, match=r"the shape \(2, 2\), not \(2, 1\)"):
        played(functools.partial(Turned, SAME), 2, 1)


@gin.configurable
class Harder(gym.vector.VectorWrapper):
    """Pays more at every step of the run."""

    count = 0

    def step(self, actions):
        self.count += 1
        observation, reward, *rest = self.env.step(actions)
        return observation, reward * self.count, *rest

    def get_state(self):
        return self.count

    def set_state(self, state):
        self.count = state


def test_the_state_of_environments_inside_a_vector_is_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(tracks, "_STEPS_BETWEEN_SEEDS", 5)
    task = {"create_environment_fn": lambda num_envs: SyncVectorEnv([SavedCurriculum] * num_envs)}
    bindings = [*tiny(task=None), "Runner.num_envs = 2", "Runner.training_steps = 20"]
    bindings += ["Runner.evaluation_episodes = 2", "Runner.num_iterations = 2"]
    train(tmp_path / "whole", *bindings, **task)
    train(tmp_path / "pieces", *bindings, "Runner.num_iterations = 1", **task)
    train(tmp_path / "pieces", *bindings, **task)
    assert metrics(tmp_path / "pieces") == metrics(tmp_path / "whole")


PENDULUM = "create_gym_environment.environment_name = 'Pendulum-v1'"
PONG = ["create_gym_environment.environment_name = 'ALE/Pong-v5'", "NatureCNN.hidden_sizes = []"]
PONG += ["NatureCNN.convolutions = [(2, 8, 8)]", "Agent.network = @NatureCNN"]
SHORT_GAMES = "create_gym_environment.kwargs = {'max_num_frames_per_episode': 90, %s}"


@pytest.mark.parametrize(
    ("agent", "bindings"),
    [
        ("a2c", ["Runner.wrappers = [@Harder]"]),
        ("td3", [PENDULUM, "ReplayAgent.min_replay_history = 200"]),
        pytest.param("dqn", [*PONG, SHORT_GAMES % ""], marks=pytest.mark.slow),
        pytest.param(
            "dqn", [*PONG, SHORT_GAMES % "'autoreset_mode': 'SameStep'"], marks=pytest.mark.slow
        ),
    ],
)
def test_a_run_resumes_exactly_and_evaluates(agent, bindings, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(tracks, "_STEPS_BETWEEN_SEEDS", 25)
    monkeypatch.setattr(tracks, "_STEPS_IN_A_SEGMENT", 30)
    limit = ["Runner.max_steps_per_episode = 21", "Runner.evaluation_steps = 5"]
    kept = [b for b in tiny(agent, "create_gym_environment") if agent != "dqn" or "MLP" not in b]
    bindings = [*kept, VECTORIZED, "Runner.num_envs = 3", *limit, *bindings]
    train(tmp_path / "whole", *bindings)
    for calls in (9, 40):
        train_until_stopped(tmp_path / "pieces", *bindings, calls=calls)
    if agent == "td3":
        plain = VECTORIZED.replace("True", "False")
        with pytest.raises(ConfigError, match="cannot change between"):
            train(tmp_path / "pieces", *bindings, plain, allow_changed_config=True)
    train(tmp_path / "pieces", *bindings)
    support.assert_same_run(tmp_path / "whole", tmp_path / "pieces")
    assert metrics(tmp_path / "whole")[0]["train_episodes"] >= 6
    assert "did not repeat" not in caplog.text
    assert evaluate(tmp_path / "whole", "latest", 1, 0)["lengths"][0] <= 21
