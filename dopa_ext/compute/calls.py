"""Calls a traced function, and reads variables, with little cost in Python.

A public call costs 200 us, more than a small network's whole update. TensorFlow's private
names skip that. Where a release has changed them, the public way stands in.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dopa_ext.compute.backend import tf

Call = Callable[[list[Any]], list[Any]]  # From the flat arguments to the flat results, as tensors.
Read = Callable[[], list[Any]]


class PublicCalls:
    def caller(self, concrete: Any, needs_options: bool) -> Call:
        def call(arrays: list[Any]) -> list[Any]:
            results = tf.nest.flatten(concrete(*map(tf.constant, arrays)))
            return [tensor for tensor in results if tensor is not None]

        return call

    def reader(self, variables: Sequence[tf.Variable]) -> Read:
        return lambda: [variable.numpy() for variable in variables]


class DirectCalls(PublicCalls):
    def __init__(self) -> None:
        def private(module: str) -> Any:
            return importlib.import_module(f"tensorflow.python.{module}")

        self._context = private("eager.context").context()
        self._execute = private("eager.execute").quick_execute
        self._tensor = private("framework.ops").EagerTensor

    def caller(self, concrete: Any, needs_options: bool) -> Call:
        """A public call must have registered the function."""
        context, execute, tensor = self._context, self._execute, self._tensor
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
                inputs[i] = tensor(arrays[i], None)  # Naming a device costs ten times the rest.
            return execute(name, count, inputs, options, context) or []

        return call

    def reader(self, variables: Sequence[tf.Variable]) -> Read:
        """It gives views. Drop them soon: TensorFlow copies a variable to write it while held."""
        context, execute, count = self._context, self._execute, len(variables)
        handles = [variable.handle for variable in variables]
        attributes = ("N", count, "dtypes", [v.dtype.as_datatype_enum for v in variables])
        return lambda: [
            tensor._numpy_internal()
            for tensor in execute("_ReadVariablesOp", count, handles, attributes, context)
        ]


@functools.cache
def fastest_calls() -> PublicCalls:
    """The direct calls, if they give the right results with this TensorFlow."""
    with tf.device("/CPU:0"):
        variable, three = tf.Variable([2.0]), np.array([3], np.float32)
        concrete = tf.function(lambda x: x * variable, autograph=False).get_concrete_function(
            tf.TensorSpec([1])
        )
        concrete(tf.constant(three))
        try:
            direct = DirectCalls()
            results = direct.caller(concrete, True)([three]) + direct.reader([variable])()
            return direct if np.array_equal(results, [[6], [2]]) else PublicCalls()
        except Exception:  # A changed private name can fail in any way.
            return PublicCalls()
