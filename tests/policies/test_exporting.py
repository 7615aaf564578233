import pickle
import subprocess
import sys
from unittest import mock

import gin
import numpy as np
import pytest
from gymnasium import spaces

import dopa_ext
from dopa_ext.compute.backend import keras, tf
from dopa_ext.policies import policy_graph
from dopa_ext.policies.exporting import export
from tests.support import CONTROL, SHIPPED, run_here, snapshot, tiny, train, without
from tests.tasks import Spaces

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.usefixtures("without_xla")

VECTOR, CHOICE = spaces.Box(-9, 9, (3,), np.float64), spaces.Discrete(5, start=2)
BOX = spaces.Box(np.float32([[0], [-10]]), np.float32([[1], [30]]))
NESTED = spaces.Dict(
    camera=spaces.Box(0, 255, (2, 5, 6), np.uint8),
    others=spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(0, 9, (2,), np.uint8)]),
)
MASKED = spaces.Dict(x=VECTOR, action_mask=spaces.MultiBinary(5))
STACKED, RECURRENT = ["Agent.stack_size = 3"], ["PPOAgent.recurrent = True"]
CASES = {
    **{name: (name, VECTOR, BOX if name in CONTROL else CHOICE, []) for name in SHIPPED},
    "nested": ("dqn", NESTED, spaces.MultiDiscrete([2, 3]), [*STACKED, "Agent.network = None"]),
    "masked": ("rainbow", MASKED, CHOICE, ["RainbowAgent.noisy = True"]),
    "normalised": ("acktr", VECTOR, BOX, ["ACKTRAgent.normalize_observations = True"]),
    "gru": ("ppo", VECTOR, BOX, [*RECURRENT, *STACKED, "RecurrentCore.cell = 'gru'"]),
    "factors": ("ppo", VECTOR, spaces.MultiBinary(3), RECURRENT),
    "drifting": ("ddpg", VECTOR, BOX, ["DDPGAgent.exploration = 'ornstein_uhlenbeck'"]),
}
# Plays every case's saved observations, where dopa_ext and Keras cannot be imported.
PLAYER = """
import pickle, sys
sys.modules["dopa_ext"] = sys.modules["keras"] = None
import numpy as np, onnxruntime, tensorflow as tf

def play(call, steps, width):
    state, actions = {"state": np.zeros((2, width), "f")} if width else {}, []
    for inputs in steps:
        action, *rest = call({**inputs, **state})
        state = {"state": np.asarray(rest[0])} if rest else {}
        actions.append(np.asarray(action))
    return actions

results = {}
for name, steps in pickle.load(open("observations", "rb")).items():
    session = onnxruntime.InferenceSession(f"{name}.onnx")
    width = sum(given.shape[1] for given in session.get_inputs() if given.name == "state")
    model = tf.saved_model.load(f"{name}.tf")
    signature = model.signatures["serving_default"]
    results[name] = [
        play(lambda inputs: session.run(None, inputs), steps, width),
        play(lambda inputs: tf.nest.flatten(model(**inputs)), steps, width),
        play(lambda inputs: tf.nest.flatten(signature(**inputs)), steps, width),
    ], [output.name for output in session.get_outputs()]
pickle.dump(results, open("actions", "wb"))
"""


class SomeLegal(Spaces):
    def show(self):
        observation = super().show()
        if self.observation_space == MASKED:
            observation["action_mask"][self.np_random.integers(5)] = 1
        return observation


def as_inputs(pair, space):
    if space is NESTED:
        columns = {"camera": [x["camera"] for x in pair]}
        columns |= {f"others_{i}": [x["others"][i] for x in pair] for i in (0, 1)}
        return {f"observation_{name}": np.array(column) for name, column in columns.items()}
    if space is MASKED:
        masks = np.array([x["action_mask"] for x in pair], bool)
        return {"observation": np.array([x["x"] for x in pair]), "action_mask": masks}
    return {"observation": np.array(pair)}


@pytest.mark.slow
def test_every_exported_policy_picks_load_policys_actions_without_dopa_ext(tmp_path):
    observations, expected = {}, {}
    for name, (agent, space, actions, bindings) in CASES.items():
        env = SomeLegal(space, actions)
        arguments = {"create_environment_fn": lambda env=env: env, "training_steps": 60}
        short = without(tiny(agent, None), "training_steps")
        # So that the actions still depend on the observation, in a task that pays nothing.
        short.append(f"{SHIPPED[agent].optimizer.__name__}.learning_rate = 1e-6")
        train(tmp_path / name, *short, *bindings, **arguments)
        export(tmp_path / name, "latest", tmp_path / f"{name}.onnx", onnx=True)
        export(tmp_path / name, "latest", tmp_path / f"{name}.tf", onnx=False)
        pairs, policy = (
            [(env.show(), env.show()) for _ in range(15)],
            dopa_ext.load_policy(tmp_path / name),
        )
        observations[name], expected[name] = [as_inputs(pair, space) for pair in pairs], []
        for episode in zip(*pairs, strict=True):
            policy.reset()
            expected[name].append([policy.act(observation) for observation in episode])
    (tmp_path / "observations").write_bytes(pickle.dumps(observations))
    subprocess.run([sys.executable, "-c", PLAYER], cwd=tmp_path, check=True)

    for name, (plays, outputs) in pickle.loads((tmp_path / "actions").read_bytes()).items():
        wanted = np.swapaxes(expected[name], 0, 1)
        assert len(np.unique(wanted)) > 1, name
        for actions in plays:
            np.testing.assert_allclose(
                np.array(actions), wanted, atol=1e-4, err_msg=name, strict=True
            )
        has_state = name in ("drqn", "nested", "gru", "factors")
        assert outputs == ["action", "next_state"][: 1 + has_state]


def test_the_command_replaces_an_export_and_nothing_else(tmp_path, capfd):
    train(tmp_path / "run", *tiny(), "Runner.training_steps = 8")
    export(tmp_path / "run", "latest", tmp_path / "old.onnx", onnx=True)
    capfd.readouterr()
    result = run_here("export", "--base_dir", "run", "--out", "old.onnx", cwd=tmp_path)
    assert capfd.readouterr() == ("", "")  # Native code prints nothing either.
    assert (result.returncode, result.stdout, result.stderr) == (0, "old.onnx\n", "")
    assert onnxruntime.InferenceSession(tmp_path / "old.onnx").get_inputs()[0].name == "observation"
    with pytest.raises(dopa_ext.ConfigError, match="cannot tell that it wrote it"):
        export(tmp_path / "run", "latest", tmp_path / "run", onnx=False)


layers = keras.layers
NETWORKS = {
    "functions": lambda: [
        *(layers.Dense(6, name) for name in ("gelu", "celu", "relu")),
        layers.Activation(keras.ops.log1p),
    ],
    "lstm": lambda: [layers.Dense(8), layers.Reshape((4, 2)), layers.LSTM(3)],
    "grouped": lambda: [
        *(layers.Dense(36), layers.Reshape((3, 3, 4))),
        *(layers.Conv2D(4, 2, groups=2), layers.Flatten()),
    ],
    "lgamma": lambda: [layers.Dense(4, "sigmoid"), layers.Activation(tf.math.lgamma)],
}


@gin.configurable
def unusual(kind):
    return keras.Sequential(NETWORKS[kind]())


def train_unusual(folder, kind):
    """The action is continuous, so that any change in what the network computes shows."""
    own = ["Agent.network = @unusual", f"unusual.kind = {kind!r}", "Matching.continuous = True"]
    usual = without(tiny("ddpg"), "MLP")
    train(folder, *usual, *own, "Runner.training_steps = 3")


@pytest.mark.parametrize("kind", ["functions", "lstm", "grouped"])
def test_what_tf2onnx_lacks_is_converted(kind, tmp_path):
    train_unusual(tmp_path, kind)
    export(tmp_path, "latest", tmp_path / "a.onnx", onnx=True)
    batch, policy = np.float32([[0, 1], [1, 0], [0.5, 0.2]]), dopa_ext.load_policy(tmp_path)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"observation": batch})
    np.testing.assert_allclose(actions, [policy.act(each) for each in batch], atol=1e-5)
    assert np.ptp(actions) > 1e-3


def test_an_export_that_fails_or_disagrees_replaces_nothing(tmp_path):
    for kind in ("functions", "lgamma"):
        train_unusual(tmp_path / kind, kind)
    export(tmp_path / "functions", "latest", tmp_path / "a.onnx", onnx=True)
    before = snapshot(tmp_path)
    with pytest.raises(dopa_ext.ConfigError, match="uses Lgamma"):
        export(tmp_path / "lgamma", "latest", tmp_path / "a.onnx", onnx=True)
    wrong = policy_graph._TENSORFLOW._replace(clip=lambda actions, *_: actions + 0.01)
    for name in ("a.onnx", "model"):
        with (
            mock.patch.object(policy_graph, "_TENSORFLOW", wrong),
            pytest.raises(dopa_ext.ConfigError, match="other actions than load_policy on 64 of 64"),
        ):
            export(tmp_path / "functions", "latest", tmp_path / name, onnx=name != "model")
    assert snapshot(tmp_path) == before
