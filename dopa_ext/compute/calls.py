"""Calls a traced function, and reads variables, with little cost in Python.

A public call costs 200 us, more than a small network's whole update. TensorFlow's private
names skip that, which is one reason why setup.py pins its minor version.
"""

from collections.abc import Callable, Sequence
from typing import Any

from dopa_ext.compute.backend import tf

# isort: split
from tensorflow.python.eager.context import context as eager_context
from tensorflow.python.eager.execute import quick_execute
from tensorflow.python.framework.ops import EagerTensor

# A call maps the flat arguments to the flat results, as tensors.
Call = Callable[[list[Any]], list[Any]]
Read = Callable[[], list[Any]]


def caller(concrete: Any, needs_options: bool) -> Call:
    """Gives a cheap way to call `concrete`, which a public call must have registered first."""
    context = eager_context()
    name, count, captured = concrete.name, len(concrete.outputs), concrete.captured_inputs
    # An argument that the function never reads is not sent: zeros stand in its place.
    arguments = concrete.inputs[: len(concrete.inputs) - len(captured)]
    needed = [i for i, argument in enumerate(arguments) if argument.consumers()]
    template = [None if x.consumers() else tf.zeros(x.shape, x.dtype) for x in arguments]
    template += captured
    # The options are parsed at every call, and steer only what XLA replaces.
    pairs = context.function_call_options.as_attrs().items() if needs_options else ()
    options = tuple(x for pair in pairs for x in pair)

    def call(arrays: list[Any]) -> list[Any]:
        inputs = template.copy()
        for i in needed:
            inputs[i] = EagerTensor(arrays[i], None)  # Naming a device costs ten times the rest.
        return quick_execute(name, count, inputs, options, context) or []

    return call


def reader(variables: Sequence[tf.Variable]) -> Read:
    """Gives a function that reads the variables as NumPy views.

    Drop the views soon: while one is held, TensorFlow copies the variable in order to write it.
    """
    context, count = eager_context(), len(variables)
    handles = [variable.handle for variable in variables]
    attributes = ("N", count, "dtypes", [v.dtype.as_datatype_enum for v in variables])
    return lambda: [
        tensor._numpy_internal()
        for tensor in quick_execute("_ReadVariablesOp", count, handles, attributes, context)
    ]
