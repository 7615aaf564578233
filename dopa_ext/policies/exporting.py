"""Saves a policy in a form that needs no dopa_ext."""

import inspect
import logging
import os
import tempfile
from pathlib import Path
from typing import Any

from dopa_ext.compute.backend import native_log_hidden, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import Manifest, begins, claim, in_the_way
from dopa_ext.policies.policy import (
    Which,
    read_policy,
    rebuild_agent,
    saved_configuration,
    statistics_outside,
)
from dopa_ext.policies.policy_graph import PolicyGraph

_ONNX_OPSET = 17
_PRODUCER = "dopa_ext"
_OUR_ONNX = begins(
    rb"\x08.\x12\x08" + _PRODUCER.encode()
)  # The IR's version precedes the producer.


def export(base_dir: str, checkpoint: Which, out: Path, onnx: bool) -> None:
    """Replaces an earlier export, and nothing else."""
    _claim(out, onnx)
    saved = read_policy(base_dir, checkpoint)
    with saved_configuration(saved), tf.device("/CPU:0"):
        agent, adapters = rebuild_agent(saved)
    statistics_outside(saved)
    graph = PolicyGraph(agent, adapters)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
            draft = Path(scratch, "policy")
            if onnx:
                _write_onnx(graph, draft)
            else:
                _write_saved_model(graph, [weight.value for weight in agent.model.weights], draft)
            _claim(out, onnx)
            if out.is_dir():
                out.rename(Path(scratch, "earlier"))
            draft.replace(out)
    except (OSError, tf.errors.OpError) as error:
        words = error.strerror if isinstance(error, OSError) else error.message.splitlines()[-1]
        raise ConfigError(
            f"cannot write {out}: {words}. Make room, or choose another --out."
        ) from None


def _claim(out: Path, onnx: bool) -> None:
    """A SavedModel's folder is replaced as a whole, so every file in it must be ours."""
    if onnx:
        claim(out, _OUR_ONNX, "--out")
    elif os.path.lexists(out):
        if out.is_symlink() or not out.is_dir() or out.resolve() == Path.cwd():
            raise in_the_way(out, "--out")
        manifest = Manifest(out, "--out")
        for path in _files(out):
            claim(path, manifest.lists, "--out")


def _files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.rglob("*")) if path.is_symlink() or not path.is_dir()]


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
    with native_log_hidden():
        tf.saved_model.save(module, str(path), _traced(graph, lambda *tensors: graph(*tensors)))
    manifest = Manifest(path, "--out")
    manifest.path.write_bytes(manifest.text_with({p: p.read_bytes() for p in _files(path)}))


def _write_onnx(graph: PolicyGraph, path: Path) -> None:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    try:
        import tf2onnx
    except ImportError:
        raise ConfigError('ONNX needs tf2onnx. In the clone: pip install ".[onnx]"') from None
    for name in ("tf2onnx", "tensorflow"):
        logging.getLogger(name).setLevel(logging.ERROR)
    function = _traced(graph, lambda *tensors: graph(*tensors)).get_concrete_function()
    with native_log_hidden():
        # We freeze it first, since tf2onnx's own way turns a captured constant into an input.
        frozen = convert_variables_to_constants_v2(function)
        inputs = {t.name: spec.name for t, spec in zip(frozen.inputs, graph.inputs, strict=False)}
        names = zip(frozen.outputs, sorted(function.structured_outputs), strict=True)
        outputs = {tensor.name: name for tensor, name in names}
        model, _ = tf2onnx.convert.from_graph_def(
            frozen.graph.as_graph_def(),
            input_names=list(inputs),
            output_names=list(outputs),
            opset=_ONNX_OPSET,
            tensors_to_rename=inputs | outputs,
        )
    model.producer_name = _PRODUCER
    model.ClearField("producer_version")  # That was the version of tf2onnx.
    path.write_bytes(model.SerializeToString())
