"""TensorFlow functions from NumPy arrays to NumPy arrays, with little cost per call."""

import contextlib
from collections.abc import Callable
from typing import Any

from dopa_ext.compute import numpy_graph
from dopa_ext.compute.backend import native_log_hidden, tf

# isort: split
# A public call costs 200 us in Python, more than a small network's whole update. These
# private names skip that; setup.py bounds TensorFlow to the versions tested with them.
from tensorflow.python.eager import context
from tensorflow.python.eager.execute import quick_execute
from tensorflow.python.framework.ops import EagerTensor

Shapes = tuple[tuple[int, ...], ...]
Trace = Callable[[list[Any]], Any]
Values = dict[Trace, list[Any]]  # The variables, as each NumPy trace last read them.


class Compiled:
    """Traces `function` once for each set of argument shapes.

    Arguments and results are arrays, or dictionaries and tuples of arrays. A small function
    that only reads variables runs in NumPy. For the others, `xla` says whether to use XLA.
    """

    def __init__(self, function: Callable[..., Any], xla: Callable[[Shapes], bool]) -> None:
        self._function, self._xla = function, xla
        self._traces: dict[Shapes, Trace] = {}
        self._values: Values = {}

    def reusing_weights(self, *arguments: Any) -> Any:
        """A call that may skip reading the variables. `release_weights` before they change."""
        arrays = tf.nest.flatten(arguments)
        shapes = tuple([array.shape for array in arrays])
        if trace := self._traces.get(shapes):
            return trace(arrays)
        specs = [tf.TensorSpec(array.shape, array.dtype) for array in arrays]

        def on_flat_arguments(*tensors: tf.Tensor) -> Any:
            return self._function(*tf.nest.pack_sequence_as(arguments, list(tensors)))

        xla = self._xla(shapes)
        function = tf.function(on_flat_arguments, jit_compile=xla, autograph=False)
        concrete = function.get_concrete_function(*specs)
        if _reads_host_variables(concrete) and (graph := numpy_graph.translate(concrete.graph)):
            trace = self._traces[shapes] = _NumpyTrace(concrete, graph, self._values)
            return trace(arrays)
        with native_log_hidden() if xla else contextlib.nullcontext():
            # This public call registers the function for the direct ones.
            results = concrete(*[tf.constant(array) for array in arrays])
        self._traces[shapes] = _TensorFlowTrace(concrete, xla)
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), results)

    def release_weights(self) -> None:
        self._values.clear()

    def __call__(self, *arguments: Any) -> Any:
        self.release_weights()
        results = self.reusing_weights(*arguments)
        self.release_weights()  # TensorFlow would copy a variable that NumPy still holds.
        return results


class _TensorFlowTrace:
    def __init__(self, concrete: Any, xla: bool) -> None:
        self._concrete = concrete  # Keeps the function registered.
        self._name, self._captured = concrete.name, concrete.captured_inputs
        self._count = len(concrete.outputs)
        self._pack = _packer(concrete.structured_outputs)
        self._context = context.context()
        # The options are parsed at every call, and steer only what XLA replaces.
        options = self._context.function_call_options.as_attrs()
        needless = xla and _reads_host_variables(concrete)
        self._options = () if needless else tuple(x for pair in options.items() for x in pair)

    def __call__(self, arrays: list[Any]) -> Any:
        device = self._context.device_name
        inputs = [EagerTensor(array, device) for array in arrays] + self._captured
        outputs = quick_execute(self._name, self._count, inputs, self._options, self._context)
        return self._pack(iter([tensor.numpy() for tensor in outputs or ()]))


class _NumpyTrace:
    def __init__(self, concrete: Any, graph: numpy_graph.NumpyGraph, values: Values) -> None:
        self._graph, self._handles, self._values = graph, concrete.captured_inputs, values
        dtypes = {id(variable.handle): variable.dtype for variable in concrete.variables}
        codes = [dtypes[id(handle)].as_datatype_enum for handle in self._handles]
        self._attributes = ("N", len(codes), "dtypes", codes)
        self._pack = _packer(concrete.structured_outputs)
        self._context = context.context()

    def __call__(self, arrays: list[Any]) -> Any:
        if self not in self._values:
            handles, attributes = self._handles, self._attributes
            read = quick_execute(
                "_ReadVariablesOp", len(handles), handles, attributes, self._context
            )
            self._values[self] = [tensor._numpy_internal() for tensor in read]  # Not copies.
        return self._pack(iter(self._graph(arrays + self._values[self])))


def _reads_host_variables(concrete: Any) -> bool:
    """Whether it captured variables, all on the CPU, and nothing else."""
    variables = concrete.variables
    on_host = all("CPU" in variable.device for variable in variables)
    return on_host and len(variables) == len(concrete.captured_inputs) > 0


def _packer(structure: Any) -> Callable[[Any], Any]:
    """What `tf.nest.pack_sequence_as` does, with the structure read once."""
    if isinstance(structure, dict):
        items = [(key, _packer(structure[key])) for key in sorted(structure)]
        return lambda values: {key: pack(values) for key, pack in items}
    if isinstance(structure, tuple | list):
        packers = [_packer(item) for item in structure]
        make = getattr(structure, "_make", type(structure))
        return lambda values: make([pack(values) for pack in packers])
    return next
