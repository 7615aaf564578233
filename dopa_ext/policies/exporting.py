"""Saves a policy in a form that needs no dopa_ext."""

import inspect
import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any

from dopa_ext.compute.backend import native_log_hidden, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.policies.policy import Which, read_policy, rebuild_agent, saved_configuration
from dopa_ext.policies.policy_graph import PolicyGraph

_ONNX_OPSET = 17
_SAVED_MODEL_ENTRIES = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}


def export(base_dir: str, checkpoint: Which, out: Path, onnx: bool) -> None:
    """Replaces an earlier export, and nothing else."""
    _check_free(out, onnx)
    saved = read_policy(base_dir, checkpoint)
    with saved_configuration(saved), tf.device("/CPU:0"):
        agent, adapters = rebuild_agent(saved)
    graph = PolicyGraph(agent, adapters)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
            draft = Path(scratch, "policy")
            if onnx:
                _write_onnx(graph, draft)
            else:
                _write_saved_model(graph, [weight.value for weight in agent.model.weights], draft)
            if out.is_dir():
                shutil.rmtree(out)
            draft.replace(out)
    except OSError as error:
        raise ConfigError(f"cannot write {out}: {error.strerror}. Choose another --out.") from None


def _check_free(out: Path, onnx: bool) -> None:
    if onnx:
        free = out.is_file() and out.suffix == ".onnx"
    else:
        free = out.is_dir() and {path.name for path in out.iterdir()} <= _SAVED_MODEL_ENTRIES
    if out.exists() and not (free and out.resolve() != Path.cwd()):
        raise ConfigError(f"{out} exists, and is no earlier export. Choose another --out.")


def _traced(graph: PolicyGraph, function: Any) -> Any:
    """Gives the arguments their names, by which callers may pass them."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    function.__signature__ = inspect.Signature(
        [inspect.Parameter(s.name, kind) for s in graph.inputs]
    )
    return tf.function(function, input_signature=graph.inputs, autograph=False)


def _write_saved_model(graph: PolicyGraph, variables: list[tf.Variable], path: Path) -> None:
    def call(*tensors: tf.Tensor) -> Any:
        outputs = tuple(graph(*tensors).values())
        return outputs if len(outputs) > 1 else outputs[0]

    module = tf.Module()
    module.weights, module.__call__ = variables, _traced(graph, call)
    logging.getLogger("absl").setLevel(logging.ERROR)
    tf.saved_model.save(module, str(path), _traced(graph, lambda *tensors: graph(*tensors)))


def _write_onnx(graph: PolicyGraph, path: Path) -> None:
    try:
        import tf2onnx
        from tensorflow.python.framework.convert_to_constants import (
            convert_variables_to_constants_v2,
        )
    except ImportError:
        raise ConfigError('ONNX needs tf2onnx. In the clone: pip install ".[onnx]"') from None
    for name in ("tf2onnx", "tensorflow"):
        logging.getLogger(name).setLevel(logging.ERROR)
    function = _traced(graph, lambda *tensors: graph(*tensors)).get_concrete_function()
    with native_log_hidden():
        # Frozen first: tf2onnx's own way turns a captured constant into an input.
        frozen = convert_variables_to_constants_v2(function)
        inputs = {t.name: spec.name for t, spec in zip(frozen.inputs, graph.inputs, strict=False)}
        names = zip(frozen.outputs, sorted(function.structured_outputs), strict=True)
        outputs = {tensor.name: name for tensor, name in names}
        tf2onnx.convert.from_graph_def(
            frozen.graph.as_graph_def(),
            input_names=list(inputs),
            output_names=list(outputs),
            opset=_ONNX_OPSET,
            tensors_to_rename=inputs | outputs,
            output_path=str(path),
        )
