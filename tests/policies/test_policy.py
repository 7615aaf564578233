"""A loaded policy and an export act as the evaluated policy does, on what the environment gives."""

import fractions
import json
import shutil

import gin
import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import dopa_ext
from dopa_ext import ConfigError
from dopa_ext.compute.backend import keras, tf
from dopa_ext.policies.evaluation import evaluate
from dopa_ext.policies.exporting import export
from tests.support import CONTROL, SHIPPED, run_here, tiny, train, without
from tests.tasks import Counter, Task

pytestmark = pytest.mark.usefixtures("without_xla")
HERE = "import tests.policies.test_policy"
BRIEF = ["Runner.training_steps = 8", "MLP.hidden_sizes = []"]
NORMALIZE = "@gymnasium.wrappers.NormalizeObservation"


@gin.configurable
class TenOrTwelve(Task):
    """It shows 10 or 12, and pays for naming which."""

    observation_space = spaces.Box(0, 20, (1,))

    def show(self):
        return np.float32([10 + 2 * self.cue])

    def pay(self, action):
        return float(action == self.cue)


@gin.configurable
class PaysDouble(gym.Wrapper):
    def step(self, action):
        observation, reward, *others = self.env.step(action)
        return observation.copy(), 2 * reward, *others


@gin.configurable
def clipped(env):
    return wrappers.TransformObservation(env, lambda x: x.clip(-10, 10), env.observation_space)


@gin.configurable
class ClipsItself(wrappers.NormalizeObservation):
    def observation(self, observation):
        return super().observation(observation).clip(-10, 10)


@gin.configurable
def stacked(env):
    return wrappers.FrameStackObservation(env, 2)


def wrapped(*names, task="TenOrTwelve"):
    return [HERE, "import gymnasium", *tiny(task=task), f"Runner.wrappers = [{', '.join(names)}]"]


def test_a_normalising_wrappers_statistics_are_part_of_the_policy(tmp_path):
    train(tmp_path, *wrapped(NORMALIZE, "@PaysDouble"), "Runner.training_steps = 400")
    policy, raw = dopa_ext.load_policy(tmp_path), np.float32([[10], [12]])
    assert [policy.act(each) for each in raw] == [0, 1]
    export(tmp_path, "latest", tmp_path / "a.onnx", onnx=True)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert session.run(None, {"observation": raw})[0].tolist() == [0, 1]
    stated = json.loads(session.get_modelmeta().custom_metadata_map["dopa_ext"])
    assert stated["environment"]["Runner.create_environment_fn"] == "@TenOrTwelve"
    assert stated["inputs"]["observation"]["shape"] == [None, 1]
    assert "Leave out NormalizeObservation" in stated["inputs"]["observation"]["meaning"]
    env = dopa_ext.load_environment(tmp_path)
    observation, _ = env.reset(seed=0)
    assert (observation[0] in (10, 12), env.observation_space.high[0]) == (True, 20)
    assert env.step(policy.act(observation))[1] == 2
    with pytest.raises(ValueError, match="has the shape"):
        policy.act([10, 12])


@pytest.mark.parametrize(
    "names",
    [[NORMALIZE, "@clipped"], [NORMALIZE, "@stacked"], [NORMALIZE] * 2, ["@ClipsItself"]],
)
def test_a_policy_whose_normalised_observations_are_changed_again_is_refused(names, tmp_path):
    train(tmp_path / "run", *wrapped(*names), *BRIEF)
    for load in (
        dopa_ext.load_policy,
        dopa_ext.load_environment,
        lambda run: export(run, "latest", tmp_path / "a.onnx", onnx=True),
    ):
        with pytest.raises(ConfigError, match="after NormalizeObservation"):
            load(tmp_path / "run")
    assert evaluate(tmp_path / "run", "latest", 2, 0)["lengths"] == [1, 1]


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cartpole")
    own = ["create_gym_environment.kwargs = {'sutton_barto_reward': True}"]
    own += ["Runner.max_steps_per_episode = 3", "Runner.num_iterations = 2"]
    train(folder, *tiny(task="create_gym_environment"), *BRIEF, *own)
    return folder


def test_what_a_policy_cannot_act_on_is_an_error(cartpole):
    policy = dopa_ext.load_policy(cartpole)
    for call in (policy.act, policy.q_values):
        for number in (np.nan, np.inf):
            with pytest.raises(ValueError, match="NaN or an infinite"):
                call([0, 0, number, 0])
    with pytest.raises(ValueError, match="trained without action masks"):
        policy.act([0, 0, 0, 0], [1, 0])


def test_a_policy_that_had_masks_needs_one(tmp_path):
    taxi = "create_gym_environment.environment_name = 'Taxi-v4'"
    train(tmp_path, *tiny(task="create_gym_environment"), taxi, *BRIEF)
    policy = dopa_ext.load_policy(tmp_path)
    assert [policy.act(7, mask) for mask in np.eye(6, dtype=np.int8)] == list(range(6))
    for mask, words in ((None, "trained with action masks"), ([0] * 6, "allows no action")):
        with pytest.raises(ValueError, match=words):
            policy.act(7, mask)


def test_a_loaded_environment_has_the_runs_arguments_and_limit_and_takes_more(cartpole):
    env = dopa_ext.load_environment(cartpole, render_mode="rgb_array")
    env.reset(seed=0)
    steps = [env.step(0)[1:4] for _ in range(3)]
    assert steps == [(0, False, False), (0, False, False), (0, False, True)]
    assert env.render_mode == "rgb_array"


def test_a_loaded_atari_game_is_preprocessed(tmp_path):
    small = ["AtariPreprocessing.screen_size = 42", "Agent.stack_size = 2"]
    train(tmp_path, *tiny(task="create_atari_environment"), *BRIEF, *small)
    env = dopa_ext.load_environment(tmp_path, game_name="Pong", render_mode="rgb_array")
    observation, _ = env.reset(seed=0)
    assert (observation.shape, env.render().shape) == ((42, 42, 1), (210, 160, 3))
    assert dopa_ext.load_policy(tmp_path).act(observation) in env.action_space
    with pytest.raises(ConfigError, match="no argument 'level'"):
        dopa_ext.load_environment(tmp_path, level=3)


@gin.configurable
def counters(num_envs, mode):
    return SyncVectorEnv([Counter] * num_envs, autoreset_mode=AutoresetMode[mode])


@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP"])
def test_a_vector_environment_loads_as_a_plain_one(mode, tmp_path):
    train(tmp_path, HERE, *tiny(task="counters"), f"counters.mode = '{mode}'", *BRIEF)
    env = dopa_ext.load_environment(tmp_path)
    for _ in range(2):
        assert env.reset()[0].tolist() == [0]
        steps = [env.step(0) for _ in range(3)]
        assert [(x.tolist(), ended) for x, _, ended, *_ in steps] == [
            ([t], t == 3) for t in (1, 2, 3)
        ]


@pytest.mark.parametrize(
    ("kind", "is_deleted", "words"),
    [
        ("policy", False, "000003.policy.npz fails its checksum"),
        ("manifest", True, "the checkpoint of step 16 is missing"),
    ],
)
def test_evaluate_says_why_it_scored_an_older_step(kind, is_deleted, words, cartpole, tmp_path):
    folder = shutil.copytree(cartpole, tmp_path / "run")
    path = max(folder.glob(f"checkpoints/*.{kind}.*"))
    path.unlink() if is_deleted else path.write_bytes(b"")
    result = run_here("evaluate", "--base_dir", folder, "--episodes=1")
    scored = json.loads(result.stdout)
    assert (scored["steps"], result.stderr) == (8, f"warning: {scored['note']}\n")
    assert "policy of step 8" in scored["note"]
    assert words in scored["note"]


@gin.configurable
class EverySecond(Task):
    """Only every second episode succeeds, and only those give their info."""

    episodes = 0

    def step(self, action):
        self.episodes += 1
        return *super().step(action)[:4], {} if self.episodes % 2 else {"is_success": 1, "gap": 3}


def test_evaluate_counts_an_episode_without_is_success_as_a_failure(tmp_path):
    train(tmp_path, HERE, *tiny(task="EverySecond"), *BRIEF, "Runner.info_keys = ['gap']")
    result = evaluate(tmp_path, "latest", 4, 0)
    assert [result[key] for key in ("mean_is_success", "mean_gap", "gap_episodes")] == [0.5, 3, 2]
    assert evaluate(tmp_path, "latest", 1, 0)["mean_is_success"] == 0


def test_evaluate_takes_a_sweeps_folder(cartpole, tmp_path):
    names = ["seed=0", "trial=1/seed=0"]
    for name in names:
        shutil.copytree(cartpole, tmp_path / name)
    (tmp_path / "crashed").mkdir()
    (tmp_path / "crashed/train.log").touch()
    result = run_here("evaluate", "--base_dir", tmp_path, "--episodes=2")
    lines = map(json.loads, result.stdout.splitlines())
    assert [(line["run"], line["lengths"]) for line in lines] == [(n, [3, 3]) for n in names]
    assert result.returncode == 1
    assert "1 of 3 runs could not be scored:\n  crashed:" in result.stderr


OBSERVED = {
    "vector": spaces.Box(-9, 9, (3,)),
    "doubles": spaces.Box(90, 110, (2, 2), np.float64),
    "bytes": spaces.Box(0, 255, (4,), np.uint8),
    "image": spaces.Box(0, 255, (2, 5, 6), np.uint8),
    "index": spaces.Discrete(7, start=-2),
    "factors": spaces.MultiDiscrete([3, 4]),
    "nested": spaces.Dict(
        arm=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(-5, 5, (2,))]), cell=spaces.Discrete(3)
    ),
}
DISCRETE = {"choice": spaces.Discrete(5, start=2), "joint": spaces.MultiDiscrete([2, 3])}
CONTINUOUS = {"uneven": spaces.Box(np.float32([[0], [-10]]), np.float32([[1], [30]]))}
WRAPPERS = [[], [NORMALIZE], ["@gymnasium.wrappers.FlattenObservation", NORMALIZE], ["@stacked"]]
PLAYED = []


@gin.configurable
class Drawn(Task):
    """It shows random observations, and notes in PLAYED its seed and the actions since."""

    length = 16

    def __init__(self, observed, acted_in, masked):
        self.observation_space = OBSERVED[observed]
        self.action_space, self.masked = (DISCRETE | CONTINUOUS)[acted_in], masked

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            PLAYED[:] = [seed]
        return super().reset(seed=seed)[0], self.info()

    def step(self, action):
        PLAYED.append(action)
        return *super().step(action)[:4], self.info()

    def show(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def info(self):
        return {"action_mask": self.np_random.permutation([1, 1, 1, 0, 0])} if self.masked else {}


def draw(seed):
    rng = np.random.default_rng(seed)

    def one_of(options):
        return list(options)[rng.integers(len(options))]

    agent, observed = one_of(sorted(SHIPPED)), one_of(OBSERVED)
    takes_both = issubclass(SHIPPED[agent], dopa_ext.PolicyGradientAgent)
    only = CONTINUOUS if agent in CONTROL else DISCRETE
    acted_in = one_of(DISCRETE | CONTINUOUS if takes_both else only)
    fitting = WRAPPERS if isinstance(OBSERVED[observed], spaces.Box) else WRAPPERS[::2]
    bindings = [f"Runner.wrappers = [{', '.join(one_of(fitting))}]"]
    bindings += [f"Drawn.observed = {observed!r}", f"Drawn.acted_in = {acted_in!r}"]
    bindings += [f"Drawn.masked = {acted_in == 'choice' and one_of([False, True])}"]
    bindings += [f"Agent.stack_size = {one_of([1, 3])}", "Runner.training_steps = 16"]
    if hasattr(SHIPPED[agent], "epsilon_eval"):
        bindings.append(f"{SHIPPED[agent].__name__}.epsilon_eval = 0")
    return [HERE, "import gymnasium", *tiny(agent, "Drawn"), *bindings]


def play(folder, seed, act):
    env, actions = dopa_ext.load_environment(folder), []
    observation, info = env.reset(seed=seed)
    for _ in range(Drawn.length):
        actions.append(act(observation, info.get("action_mask")))
        observation, *_, info = env.step(actions[-1])
    return np.array(actions)


def exported(call, inputs):
    """Plays an export from nothing but the inputs that its metadata states."""
    state = [np.zeros((1, inputs["state"]["shape"][1]))] if "state" in inputs else []

    def act(observation, mask):
        values = [*tf.nest.flatten(observation), *([] if mask is None else [mask])]
        pairs = zip(inputs.items(), [*([value] for value in values), *state], strict=True)
        action, *state[:] = call({name: np.array(x, its["dtype"]) for (name, its), x in pairs})
        return np.asarray(action)[0]

    return act


@pytest.mark.parametrize(
    "seed", [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 60))]
)
def test_evaluate_load_policy_and_both_exports_choose_the_same_actions(seed, tmp_path):
    folder = tmp_path / "run"
    train(folder, *draw(seed))
    evaluate(folder, "latest", 1, seed)
    episode_seed, *evaluated = PLAYED
    export(folder, "latest", tmp_path / "a.onnx", onnx=True)
    export(folder, "latest", tmp_path / "model", onnx=False)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    model = tf.saved_model.load(str(tmp_path / "model"))
    inputs = json.loads((tmp_path / "model/assets.extra/dopa_ext.json").read_text())["inputs"]
    players = {
        "load_policy": dopa_ext.load_policy(folder).act,
        "onnx": exported(lambda given: session.run(None, given), inputs),
        "saved_model": exported(lambda given: tf.nest.flatten(model(**given)), inputs),
    }
    for name, act in players.items():
        actions = play(folder, episode_seed, act)
        np.testing.assert_allclose(actions, evaluated, rtol=1e-4, atol=1e-4, err_msg=name)


@gin.configurable
def torso(activation="relu"):
    return keras.layers.Dense(2, activation)


@pytest.mark.parametrize(
    ("key", "value", "load"),
    [
        ("torso.activation", lambda x: -x, dopa_ext.load_policy),
        (
            "Runner.create_agent_fn",
            lambda setup: dopa_ext.create_agent(setup),
            dopa_ext.load_policy,
        ),
        ("Counter.length", fractions.Fraction(2), dopa_ext.load_environment),
    ],
)
def test_no_default_stands_in_for_a_python_object(key, value, load, tmp_path):
    own = [HERE, "Agent.network = @torso", "Runner.training_steps = 8"]
    dopa_ext.load_gin_configs([], [*without(tiny(task="Counter"), "MLP"), *own])
    gin.bind_parameter(key, value)
    dopa_ext.Runner(tmp_path).run_experiment()
    with pytest.raises(ConfigError, match=f"{key} as a Python object"):
        load(tmp_path)


def test_wrappers_that_a_run_could_not_store_are_not_left_out_in_silence(tmp_path):
    train(tmp_path, HERE, *tiny(task="Counter"), *BRIEF, wrappers=[lambda env: PaysDouble(env)])
    for load in (dopa_ext.load_environment, lambda run: evaluate(run, "latest", 1, 0)):
        with pytest.raises(ConfigError, match=r"Runner\.wrappers as a Python object"):
            load(tmp_path)
    assert evaluate(tmp_path, "latest", 1, 0, ["Runner.wrappers = [@PaysDouble]"])["returns"] == [6]
