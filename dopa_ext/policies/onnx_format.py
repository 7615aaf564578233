"""Converts a policy's graph to ONNX. tf2onnx goes on after an error, so its result is checked."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dopa_ext.compute.backend import native_log_hidden
from dopa_ext.core.errors import ConfigError
from dopa_ext.core.ownership import begins
from dopa_ext.core.specs import Arrays
from dopa_ext.policies.policy_graph import PolicyGraph

_OPSET = 17
_PRODUCER = "dopa_ext"
IS_OURS = begins(rb"\x08.\x12\x08" + _PRODUCER.encode())  # The IR's version precedes the producer.
_WAY_OUT = "Export a SavedModel instead, with --format saved_model."


def write(graph: PolicyGraph, metadata: str, path: Path) -> Callable[[Arrays], Arrays]:
    """Writes the file, and gives it as ONNX Runtime loads it."""
    try:
        import onnx
        import onnxruntime
        import tf2onnx  # noqa: F401
    except ImportError as error:
        raise ConfigError(f'ONNX needs {error.name}. In the clone: pip install ".[onnx]"') from None
    model = _convert(graph)
    if unknown := {
        n.op_type for n in _nodes(model.graph) if not onnx.defs.has(n.op_type, n.domain)
    }:
        raise ConfigError(
            f"This policy's network uses {' and '.join(sorted(unknown))}, which cannot be "
            f"converted to ONNX. {_WAY_OUT}"
        )
    model.producer_name = _PRODUCER
    model.ClearField("producer_version")  # That was the version of tf2onnx.
    onnx.helper.set_model_props(model, {_PRODUCER: metadata})
    path.write_bytes(model.SerializeToString())

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with _refusing():
        session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return _refusing()(lambda inputs: dict(zip(names, session.run(names, inputs), strict=True)))


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no other base.
        reason = " ".join(str(error).rpartition("failed:")[2].split())
        raise ConfigError(f"ONNX Runtime cannot run this policy: {reason} {_WAY_OUT}") from None


def _convert(graph: PolicyGraph) -> Any:
    import tf2onnx
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    function = graph.traced(graph).get_concrete_function()
    with native_log_hidden():
        # We freeze it first, since tf2onnx's own way turns a captured constant into an input.
        frozen = convert_variables_to_constants_v2(
            function, lower_control_flow=False, aggressive_inlining=True
        )
        definition = frozen.graph.as_graph_def(add_shapes=True)
        # Keras asks for XLA around a grouped convolution, which keeps it from being inlined.
        for each in [*definition.node, *definition.library.function]:
            for name in {"_XlaMustCompile", "_noinline"}.intersection(each.attr):
                del each.attr[name]
        inputs = {t.name: spec.name for t, spec in zip(frozen.inputs, graph.inputs, strict=False)}
        names = zip(frozen.outputs, sorted(function.structured_outputs), strict=True)
        outputs = {tensor.name: name for tensor, name in names}
        model, _ = tf2onnx.convert.from_graph_def(
            definition,
            input_names=list(inputs),
            output_names=list(outputs),
            opset=_OPSET,
            tensors_to_rename=inputs | outputs,
            custom_op_handlers={name: (_spell_out, []) for name in ("Erfc", "Expm1", "Log1p")},
        )
    return model


def _spell_out(graph: Any, node: Any, name: str, _: object) -> None:
    """Writes an operation that ONNX lacks as two that it has. gelu and celu need these."""
    from tf2onnx.utils import map_onnx_to_numpy_type

    (x,), dtype = node.input, map_onnx_to_numpy_type(graph.get_dtype(node.output[0]))
    one = graph.make_const(f"{name}/one", np.ones((), dtype)).output[0]

    def apply(operation: str, *operands: str) -> str:
        return graph.make_node(operation, list(operands)).output[0]

    match node.type:
        case "Erfc":
            node.type, operands = "Sub", [one, apply("Erf", x)]
        case "Expm1":
            node.type, operands = "Sub", [apply("Exp", x), one]
        case _:
            node.type, operands = "Log", [apply("Add", x, one)]
    graph.replace_inputs(node, operands)


def _nodes(graph: Any) -> Iterator[Any]:
    """Yields those in the bodies of loops and conditions too."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)
