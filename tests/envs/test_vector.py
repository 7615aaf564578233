"""Vector environments give the same steps as plain ones, in every mode that we serve."""

import functools

import gin
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from dopa_ext import ConfigError, RunError
from dopa_ext.envs import batch
from dopa_ext.envs.contract import ObservationBuffer
from dopa_ext.envs.environments import Environments
from dopa_ext.envs.factories import create_gym_environment
from dopa_ext.envs.recipe import EnvironmentRecipe
from dopa_ext.policies.evaluation import evaluate
from tests import support
from tests.envs.test_persistent import SavedCurriculum
from tests.envs.test_spaces import encoded
from tests.support import build, metrics, refusal, tiny, train, train_until_stopped
from tests.tasks import Spaces

pytestmark = pytest.mark.usefixtures("without_xla")
NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED
VECTORIZED = "create_gym_environment.vectorized = True"


class Counter(gym.Env):
    """Shows and pays the episode's step number. The first is truncated at 2; the next ends at 3."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(4)

    def __init__(self, index=0):
        self.index = index

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), self.info()

    def step(self, action):
        self.t += 1
        ended = self.t == 2 + self.index
        flags = ended and self.index == 1, ended and self.index == 0
        return np.float32([self.t]), float(self.t), *flags, self.info()

    def info(self):
        return {"action_mask": np.arange(4) == self.t}


def counters(kind, mode):
    def create(num_envs):
        return kind([functools.partial(Counter, i) for i in range(num_envs)], autoreset_mode=mode)

    return create


class Native(VectorEnv):
    """The same two, in arrays that it reuses."""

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
    "async": counters(functools.partial(AsyncVectorEnv, context="spawn"), NEXT),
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


def test_a_new_seed_truncates_the_others_and_reports_only_whole_episodes(monkeypatch):
    monkeypatch.setattr(batch, "_STEPS_BETWEEN_VECTOR_SEEDS", 4)
    steps, episodes = played(SERVED["native SAME_STEP"], 2, 5)
    assert column(steps, lambda s: s.next_observation["vector"][:, 0])[1] == [1, 2, 3, 1, 1]
    assert column(steps, lambda s: s.truncated)[1] == [0, 0, 0, 1, 0]
    assert episodes == [(3, 2), (6, 3), (3, 2)]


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
    monkeypatch.setattr(batch, "_STEPS_BETWEEN_VECTOR_SEEDS", 5)
    task = {"create_environment_fn": lambda num_envs: SyncVectorEnv([SavedCurriculum] * num_envs)}
    bindings = [*tiny(task=None), "Runner.num_envs = 2", "Runner.training_steps = 20"]
    bindings += ["Runner.evaluation_episodes = 2", "Runner.num_iterations = 2"]
    train(tmp_path / "whole", *bindings, **task)
    train(tmp_path / "pieces", *bindings, "Runner.num_iterations = 1", **task)
    train(tmp_path / "pieces", *bindings, **task)
    assert metrics(tmp_path / "pieces") == metrics(tmp_path / "whole")


PONG = ["create_gym_environment.environment_name = 'ALE/Pong-v5'", "NatureCNN.hidden_sizes = []"]
PONG += ["NatureCNN.convolutions = [(2, 8, 8)]", "Agent.network = @NatureCNN"]
SHORT_GAMES = "create_gym_environment.kwargs = {'max_num_frames_per_episode': 90, %s}"


@pytest.mark.parametrize(
    ("agent", "bindings"),
    [
        ("ppo", ["Runner.wrappers = [@Harder]"]),
        ("td3", ["create_gym_environment.environment_name = 'Pendulum-v1'"]),
        pytest.param("dqn", [*PONG, SHORT_GAMES % ""], marks=pytest.mark.slow),
        pytest.param(
            "dqn", [*PONG, SHORT_GAMES % "'autoreset_mode': 'SameStep'"], marks=pytest.mark.slow
        ),
    ],
)
def test_a_run_resumes_exactly_and_evaluates(agent, bindings, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(batch, "_STEPS_BETWEEN_VECTOR_SEEDS", 25)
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
