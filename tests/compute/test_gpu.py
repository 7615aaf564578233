"""The GPU's branch, forced on a CPU: XLA for everything, deterministic kernels, and no NumPy."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import gin
import numpy as np
import pytest
from tensorflow.python.framework.config import disable_op_determinism

import dopa_ext
from dopa_ext.compute import dispatch, numpy_graph, runtime
from dopa_ext.compute.backend import keras, tf
from dopa_ext.core import machine
from dopa_ext.optim import kronecker
from dopa_ext.sweeps import checking, ray_backend
from dopa_ext.sweeps.plan import make_plan
from tests import support
from tests.recorded import on_matching
from tests.support import build, each_agent, metrics, quick, refusal, spied_traces, tiny, train

SHORT = "Runner.training_steps = 16"


@contextlib.contextmanager
def card(name="H100", capability=(9, 0)):
    details = {"device_name": name, "compute_capability": capability}
    with (
        mock.patch.object(
            runtime, "_take_gpu", lambda device: None if device == "cpu" else details
        ),
        mock.patch.object(dispatch, "is_on_gpu", return_value=True),
        mock.patch.object(numpy_graph, "translate", side_effect=AssertionError),
    ):
        try:
            yield
        finally:
            disable_op_determinism()


def compiled_by_xla(traces):
    return [call.kwargs["xla"] for call in traces.call_args_list]


@each_agent(quick=("dqn", "acktr"))
def test_every_agent_trains_and_resumes_exactly_through_xla_alone(name, tmp_path):
    bindings = [*quick(name), SHORT, "Runner.evaluation_steps = 3", "MLP.hidden_sizes = [4]"]
    with card(), spied_traces() as traces:
        train(tmp_path / "whole", *bindings)
        support.train_until_stopped(tmp_path / "pieces", *bindings, calls=9)
        train(tmp_path / "pieces", *bindings)
    assert compiled_by_xla(traces).count(False) == (
        5 if name == "redo" else 0
    )  # Wiring, gradients.
    assert True in compiled_by_xla(traces)
    assert metrics(tmp_path / "whole")[0]["updates"] > 1
    support.assert_same_run(tmp_path / "whole", tmp_path / "pieces")


@pytest.mark.slow
@pytest.mark.parametrize("name", support.OFFLINE)
def test_every_offline_agent_does_too(name, tmp_path):
    bindings = [*on_matching(name, tmp_path), SHORT, "Runner.evaluation_steps = 3"]
    with card(), spied_traces() as traces:
        for folder, count in (("whole", 2), ("pieces", 1), ("pieces", 2)):
            train(tmp_path / folder, *bindings, f"Runner.num_iterations = {count}")
    assert set(compiled_by_xla(traces)) == {True}
    support.assert_same_run(tmp_path / "whole", tmp_path / "pieces")


@gin.configurable
def pooling():
    layers = keras.layers
    return keras.Sequential([layers.Conv2D(2, 3), layers.MaxPool2D(4), layers.Flatten()])


@pytest.mark.parametrize("deterministic", [True, False])
def test_max_pooling_trains_though_xla_has_no_deterministic_gradient(
    deterministic, tmp_path, caplog
):
    caplog.set_level("INFO")
    own = ["Agent.network = @pooling", f"Runner.deterministic = {deterministic}", SHORT]
    bindings = [b.replace("@Matching", "@Pictures") for b in quick("dqn") if "MLP" not in b]
    with card():
        first = build(*bindings, *own).agent.weights.get_state()
        train(tmp_path, *bindings, *own)
    assert all((support.weights(tmp_path)[name] != first[name]).any() for name in first)
    assert ("deterministic XLA implementation" in caplog.text) == deterministic


@pytest.mark.parametrize("xla", [True, False])
def test_xla_can_be_bound(xla, tmp_path):
    bindings = [b.replace("@Matching", "@Pictures") for b in quick("dqn")]
    with (
        spied_traces() as traces,
        mock.patch.object(dispatch, "_MAX_PIXELS_FOR_XLA", 10**6 * (not xla)),
    ):
        train(tmp_path, *bindings, SHORT, f"Runner.xla = {xla}", "Runner.evaluation_steps = 1")
    assert set(compiled_by_xla(traces)) == {xla}


def test_a_run_names_its_device_and_moves_to_another_with_one_notice(tmp_path, caplog, without_xla):
    caplog.set_level("INFO")
    starts = [
        (contextlib.nullcontext(), "Training on the CPU", None),
        (card("A100"), "Training on the GPU, A100: float32 with TF32", "the CPU"),
        (card("A100"), "Training on the GPU, A100", None),
        (card("H100"), "Training on the GPU, H100", "A100"),
        (contextlib.nullcontext(), "Training on the CPU", "H100"),
    ]
    for count, (device, first_line, before) in enumerate(starts, 1):
        caplog.clear()
        with device:
            train(
                tmp_path, *tiny(), SHORT, f"Runner.num_iterations = {count}", "Runner.xla = False"
            )
        warnings = [record.message for record in caplog.records if "began with" in record.message]
        assert next(m for m in caplog.messages if "without an update" not in m).startswith(
            first_line
        )
        assert [f"another device ({before})" in each for each in warnings] == [True] * bool(before)


@pytest.mark.parametrize(
    ("variable", "device", "warns"),
    [
        (None, "auto", True),
        ("1", "auto", True),
        ("", "auto", False),
        ("-1", "auto", False),
        (None, "cpu", False),
    ],
)
def test_an_unused_card_gets_a_warning(variable, device, warns, tmp_path, monkeypatch, caplog):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(machine, "_DEVICES", tmp_path)
    monkeypatch.setattr(
        os, "environ", {} if variable is None else {"CUDA_VISIBLE_DEVICES": variable}
    )
    monkeypatch.setattr(runtime, "native_log_hidden", contextlib.nullcontext)
    with mock.patch.multiple(
        tf.config, get_visible_devices=lambda _: [], list_physical_devices=lambda _: []
    ):
        runtime._take_gpu(device)
    assert ('pip install ".[gpu]"' in caplog.text) == warns


def test_asking_for_an_absent_gpu():
    with mock.patch.object(tf.config, "get_visible_devices", return_value=[]):
        assert "TensorFlow sees none" in refusal(*tiny(), "Runner.device = 'gpu'")


def test_a_run_takes_only_the_first_card_and_a_cpu_run_none():
    with mock.patch.object(runtime.tf, "config") as config, mock.patch.object(runtime, "_settings"):
        config.get_visible_devices.return_value = ["first", "second"]
        runtime._take_gpu("auto")
        runtime._take_gpu("cpu")
    assert [call.args[0] for call in config.set_visible_devices.call_args_list] == [["first"], []]


@pytest.mark.slow
def test_loading_a_policy_lets_the_memory_grow_on_demand():
    script = (
        "import dopa_ext, os; dopa_ext.load_policy; print(os.environ['TF_FORCE_GPU_ALLOW_GROWTH'])"
    )
    variables = {k: v for k, v in support.environment().items() if not k.startswith("TF_")}
    assert subprocess.check_output([sys.executable, "-c", script], env=variables) == b"true\n"


def test_tf32_can_be_bound_and_never_reaches_kfacs_inverses(without_xla):
    enabled, seen = tf.config.experimental.tensor_float_32_execution_enabled, []
    build(*tiny(), "Runner.tensor_float_32 = False")
    assert not enabled()
    agent = build(*tiny("acktr"), "KFAC.factored_damping = True").agent

    def inverse(factor, _):
        seen.append(enabled())
        return np.zeros(factor.shape, np.float32)

    with mock.patch.object(kronecker, "_damped_inverse", inverse):
        agent.learner.blocks[0].decompose()
    assert (seen, enabled()) == ([False, False], True)


def test_a_sweep_takes_only_cards_of_the_preset(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    result = support.run("sweep", "--base_dir", tmp_path, "--gpus", "2,0", bindings=tiny())
    assert (result.returncode, "names the card 0" in result.stderr) == (2, True)
    with mock.patch.object(runtime, "count_gpus", side_effect=[2, 1]):
        checking._check_gpus()
        with pytest.raises(dopa_ext.ConfigError, match="sees no GPU 3"):
            checking._check_gpus()


@pytest.mark.slow
def test_a_head_node_checks_runs_that_are_for_gpus_elsewhere(tmp_path, monkeypatch):
    bindings = [*tiny(), SHORT, "Runner.device = 'gpu'", "Runner.xla = False"]
    with card():
        train(tmp_path / "run", *bindings)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    runs = make_plan(tmp_path, [], bindings, [], None, False)
    assert checking.check(runs, [], elsewhere=True)[0].signature
    with pytest.raises(dopa_ext.ConfigError, match="sees no GPU 7"):
        checking.check(runs, ["7"])


@pytest.mark.parametrize(("reserved", "visible"), [(False, ""), (True, None)])
def test_on_ray_a_run_that_reserves_no_card_sees_none(reserved, visible):
    (run,) = make_plan(Path.cwd(), [], [], [], None, False)
    with mock.patch.object(ray_backend, "Training") as training:
        ray_backend._train(run, 1, reserved, os.getcwd())
    training.assert_called_once_with(run, visible)
