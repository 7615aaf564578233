"""Saves a policy in a form that needs no dopa_ext."""

import inspect
import logging
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from dopa_ext.compute.backend import native_log_hidden, tf
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import claim, in_the_way
from dopa_ext.envs.reading import ACTION_MASK
from dopa_ext.policies.policy import (
    Which,
    read_policy,
    rebuild_agent,
    saved_configuration,
    statistics_outside,
)
from dopa_ext.policies.policy_graph import STATE, PolicyGraph

_ONNX_OPSET = 17
_ONNX_MAKER = ("tf2onnx", "converted from unknown", [_ONNX_OPSET])
_SAVED_MODEL_FILES = {
    "saved_model.pb",
    "fingerprint.pb",
    "variables/variables.index",
    "variables/variables.data-00000-of-00001",
}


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
    if onnx:
        claim(out, _is_our_onnx, "--out")
    elif os.path.lexists(out):
        if out.is_symlink() or not out.is_dir() or out.resolve() == Path.cwd():
            raise in_the_way(out, "--out")
        files = [path for path in sorted(out.rglob("*")) if path.is_symlink() or not path.is_dir()]
        for path in files:
            claim(path, lambda p: p.relative_to(out).as_posix() in _SAVED_MODEL_FILES, "--out")
        if files and not _is_our_saved_model(out):
            raise in_the_way(out, "--out")


def _is_our_saved_model(folder: Path) -> bool:
    """By its signature and attributes. Every other file must be whole, and what it says it is."""
    from tensorflow.core.protobuf import saved_model_pb2

    try:
        model = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
        (graph,) = model.meta_graphs
        attributes = {child.local_name for child in graph.object_graph_def.nodes[0].children}
        with native_log_hidden():
            tf.saved_model.experimental.read_fingerprint(str(folder))
            reader = tf.train.load_checkpoint(str(folder / "variables" / "variables"))
            for name in reader.get_variable_to_shape_map():
                reader.get_tensor(name)
    except Exception:  # Three parsers, each with errors of its own.
        return False
    signature = graph.signature_def["serving_default"]
    is_ours = attributes == {"weights", "__call__", "signatures"}
    return is_ours and _has_our_names(signature.inputs, signature.outputs)


def _is_our_onnx(path: Path) -> bool:
    """By its maker's settings and its names, the only marks that the first release left."""
    _tf2onnx()
    import onnx

    try:
        model = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        return False
    graph, opsets = model.graph, [opset.version for opset in model.opset_import]
    made_so = (model.producer_name, graph.doc_string, opsets[:1]) == _ONNX_MAKER
    return made_so and _has_our_names(*([x.name for x in xs] for xs in (graph.input, graph.output)))


def _has_our_names(inputs: Iterable[str], outputs: Iterable[str]) -> bool:
    ours = all(name.startswith("observation") or name in (ACTION_MASK, STATE) for name in inputs)
    return ours and set(outputs) - {f"next_{STATE}"} == {"action"}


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


def _tf2onnx() -> Any:
    try:
        import tf2onnx
    except ImportError:
        raise ConfigError('ONNX needs tf2onnx. In the clone: pip install ".[onnx]"') from None
    return tf2onnx


def _write_onnx(graph: PolicyGraph, path: Path) -> None:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    tf2onnx = _tf2onnx()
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
