"""TensorFlow functions from NumPy arrays to NumPy arrays."""

import contextlib
import logging
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from dopa_ext.compute import calls, numpy_graph, shortcuts, trace_checks, weight_cache
from dopa_ext.compute.backend import native_log_hidden, tf
from dopa_ext.compute.calls import Call
from dopa_ext.compute.dispatch import Shapes, Workload, not_for_xla
from dopa_ext.compute.on_device import OnDevice

_runs_eagerly = tf.config.functions_run_eagerly  # Looking it up costs more than calling it.


class _Trace(NamedTuple):
    call: Call
    pack: Callable[[Any], Any]  # This gives the flat results their structure.
    concrete: Any  # Holding it keeps the function registered.


class Compiled:
    """Traces `function` once for each set of argument shapes, and runs it as dispatch.py says.

    Arguments and results are arrays, or dictionaries and tuples of arrays. With `on_device`,
    results stay on the device until something reads them.
    """

    def __init__(
        self, function: Callable[..., Any], workload: Workload, on_device: bool = False
    ) -> None:
        self._function, self._workload, self._on_device = function, workload, on_device
        self._traces: dict[Shapes, _Trace] = {}

    def __call__(self, *arguments: Any) -> Any:
        if _runs_eagerly():
            return _to_numpy(self._function(*tf.nest.map_structure(tf.constant, arguments)))
        arrays: list[Any] = []
        _flatten(arguments, arrays)
        shapes = tuple([array.shape for array in arrays])
        if trace := self._traces.get(shapes):
            return trace.pack(iter(trace.call(arrays)))
        concrete = None if self._workload.prefers_xla(shapes) else self.trace(arguments, xla=False)
        if concrete is None or self._workload.is_mostly_overhead(concrete.graph):
            try:
                return self._first_call(self.trace(arguments, xla=True), arrays, xla=True)
            except _NotForXLA as reason:
                if self._workload.on_gpu or self._workload.xla is True:
                    logging.info(f"A function runs without XLA, which may be slower: {reason}")
        return self._first_call(concrete or self.trace(arguments, xla=False), arrays, xla=False)

    def trace(self, arguments: tuple[Any, ...], xla: bool) -> Any:
        """Gives a concrete function of the flat arguments."""
        compiler: shortcuts.Compiler = "xla" if xla else "onednn"

        def on_flat_arguments(*tensors: tf.Tensor) -> Any:
            with shortcuts.for_compiler(None if self._workload.on_gpu else compiler):
                return self._function(*tf.nest.pack_sequence_as(arguments, list(tensors)))

        specs = [tf.TensorSpec(array.shape, array.dtype) for array in tf.nest.flatten(arguments)]
        function = tf.function(on_flat_arguments, jit_compile=xla, autograph=False)
        with trace_checks.checked_trace(), weight_cache.own_trace():
            return function.get_concrete_function(*specs)

    def _first_call(self, concrete: Any, arrays: list[Any], xla: bool) -> Any:
        shapes = tuple(array.shape for array in arrays)
        operations = _operation_types(concrete.graph)
        if xla and (unserved := not_for_xla(operations)):
            raise _NotForXLA(f"it holds the operation {min(unserved)}.")
        trace_checks.check_draws(operations, [variable.name for variable in concrete.variables])
        pack, variables = _packer(concrete.structured_outputs), _host_variables(concrete)
        if (
            variables
            and self._workload.allows_numpy()
            and (graph := numpy_graph.translate(concrete.graph))
        ):
            read = weight_cache.reader(variables)
            self._traces[shapes] = _Trace(lambda flat: graph(flat + read()), pack, concrete)
            return pack(iter(graph(arrays + read())))
        weight_cache.clear()
        with native_log_hidden() if xla else contextlib.nullcontext():
            try:
                results = _to_numpy(concrete(*map(tf.constant, arrays)))
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
                if not xla:
                    raise
                reason = next(iter(re.findall(r"[^:\n]*(?:XLA|OpKernel)[^\n]*", error.message)), "")
            else:
                call = calls.caller(concrete, needs_options=not (xla and variables))
                self._traces[shapes] = _Trace(_on_arrays(call, self._on_device), pack, concrete)
                return results
        raise _NotForXLA(reason.strip())  # XLA failed to compile, so no variable has changed.


class _NotForXLA(Exception):
    """The function needs TensorFlow's own kernels."""


def _on_arrays(call: Call, on_device: bool) -> Call:
    def clear_and_call(arrays: list[Any]) -> list[Any]:
        weight_cache.clear()  # TensorFlow would copy a variable to write it while NumPy holds it.
        return [OnDevice(x) if on_device else x.numpy() for x in call(arrays)]

    return clear_and_call


def _operation_types(graph: tf.Graph) -> set[str]:
    definition = graph.as_graph_def()
    bodies = [definition.node, *(function.node_def for function in definition.library.function)]
    return {node.op for body in bodies for node in body}


def _host_variables(concrete: Any) -> list[tf.Variable]:
    """Gives the variables that the function captured, in order, if all of them are on the CPU."""
    by_handle = {id(v.handle): v for v in concrete.variables if "CPU" in v.device}
    captured = [id(x) for x in concrete.captured_inputs if x.dtype == tf.resource]
    return [by_handle[key] for key in captured] if by_handle.keys() >= set(captured) else []


def _to_numpy(results: Any) -> Any:
    return tf.nest.map_structure(
        lambda x: None if x is None else tf.convert_to_tensor(x).numpy(), results
    )


def _flatten(structure: Any, arrays: list[Any]) -> None:
    """Flattens in the order of `tf.nest.flatten`, at a fraction of its cost."""
    for item in structure:
        if isinstance(item, dict):
            _flatten([item[key] for key in sorted(item)], arrays)
        elif isinstance(item, (tuple, list)):
            _flatten(item, arrays)
        else:
            arrays.append(item)


def _packer(structure: Any) -> Callable[[Any], Any]:
    """Gives a function like `tf.nest.pack_sequence_as`, which reads the structure only once."""
    if isinstance(structure, dict):
        items = [(key, _packer(structure[key])) for key in sorted(structure)]
        return lambda values: {key: pack(values) for key, pack in items}
    if isinstance(structure, tuple | list):
        packers = [_packer(item) for item in structure]
        make = getattr(structure, "_make", type(structure))
        return lambda values: make([pack(values) for pack in packers])
    return (lambda values: None) if structure is None else next
