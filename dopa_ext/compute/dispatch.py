"""The one policy that picks how a function runs.

| Where | How |
|---|---|
| `Runner.eager`, or `tf.config.run_functions_eagerly(True)` | Eagerly |
| `Runner.xla = True` | XLA |
| A small function that only reads variables on the CPU | NumPy |
| A GPU, or a CPU with little arithmetic to do | XLA |
| The rest, `Runner.xla = False`, and what XLA cannot compile | TensorFlow's own kernels |
"""

import contextlib
import contextvars
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dopa_ext.compute.backend import tf
from dopa_ext.core.machine import Xla
from dopa_ext.core.specs import PartSpec

Shapes = tuple[tuple[int, ...], ...]

_MAX_PIXELS_FOR_XLA = 32 * 32  # On a CPU, oneDNN beats XLA on larger convolutions.
# oneDNN also wins on an actor and critics with more products than this in a forward pass.
_MAX_PRODUCTS_FOR_XLA = 10**7
_MAX_PRODUCTS_OF_OVERHEAD = 10**6
# XLA has no kernel for the first four, and drops the checks without a word.
_NOT_FOR_XLA = {"PrintV2", "PyFunc", "PyFuncStateless", "EagerPyFunc", "Assert", "CheckNumerics"}
_XLA: contextvars.ContextVar[Xla] = contextvars.ContextVar("xla", default="auto")


class Workload(NamedTuple):
    """Holds what the choice of a compiler needs to know of an agent's networks."""

    pixels: int = 0  # This counts the pixels of the largest image.
    on_gpu: bool = False
    xla: Xla = "auto"
    actor_weights: int = 0  # This counts the actor's weights, where an update has critics too.

    @staticmethod
    def of(inputs: Iterable[PartSpec], variables: Iterable[tf.Variable]) -> "Workload":
        return Workload(
            max(math.prod(part.shape[:-1]) for part in inputs),
            is_on_gpu(variables),
            _XLA.get(),
        )

    def allows_numpy(self) -> bool:
        return not self.on_gpu and self.xla is not True

    def prefers_xla(self, shapes: Shapes) -> bool:
        """Says whether XLA is the faster way, for arguments of these shapes."""
        if self.xla != "auto":
            return self.xla
        # On AVX2 processors, oneDNN takes a hundred times longer for a batch of one image.
        images = {math.prod(shape[:-3]) for shape in shapes if len(shape) > 3}
        if self.on_gpu or images == {1}:
            return True
        rows = next((shape[0] for shape in shapes if len(shape) > 1), 1)
        small = rows == 1 or rows * self.actor_weights <= _MAX_PRODUCTS_FOR_XLA
        return small and self.pixels <= _MAX_PIXELS_FOR_XLA

    def loops(self) -> bool:
        """Says whether several updates gain from being one call. Only XLA has a cheap loop."""
        return self.prefers_xla(()) and not tf.config.functions_run_eagerly()

    def is_mostly_overhead(self, graph: tf.Graph) -> bool:
        """Says whether the graph's convolutions are so small that starting kernels costs more."""
        convolutions = [op for op in graph.get_operations() if op.type == "Conv2D"]
        products = [op for op in graph.get_operations() if op.type == "MatMul"]
        if self.xla != "auto" or not convolutions:
            return False
        sizes = [(op.outputs[0].shape, op.inputs[1].shape[:-1]) for op in convolutions]
        sizes += [(op.inputs[0].shape, op.outputs[0].shape[1:]) for op in products]
        counts = [(a + b).num_elements() for a, b in sizes]
        return None not in counts and sum(counts) <= _MAX_PRODUCTS_OF_OVERHEAD


def is_on_gpu(variables: Iterable[tf.Variable]) -> bool:
    return any("GPU" in variable.device for variable in variables)


@contextlib.contextmanager
def with_xla(xla: Xla) -> Iterator[None]:
    """Sets the use of XLA for the agents that are built inside the block."""
    token = _XLA.set(xla)
    try:
        yield
    finally:
        _XLA.reset(token)


def not_for_xla(operations: set[str]) -> set[str]:
    return operations & _NOT_FOR_XLA


@contextlib.contextmanager
def eagerly(eager: bool) -> Iterator[None]:
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(eager)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)
