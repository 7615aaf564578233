"""Runs a small traced function in NumPy, where TensorFlow's cost per call would be most of it."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dopa_ext.compute.backend import tf
from dopa_ext.compute.shortcuts import padding_totals

_MAX_MULTIPLICATIONS = 1_000_000  # Above this, TensorFlow's cost per call no longer matters.
# For a larger product BLAS starts threads of its own, which would compete with TensorFlow's.
_MAX_IN_ONE_PRODUCT = 250_000

_ZERO = np.zeros((), np.int8)  # NumPy would convert a Python 0 at every call.

Kernel = Callable[..., Any]


def _reduction(reduce: Kernel) -> Callable[[tf.Operation], Kernel]:
    def make(op: tf.Operation) -> Kernel:
        keep = op.get_attr("keep_dims")
        if op.inputs[0].shape.num_elements() == op.outputs[0].shape.num_elements():
            shape = tuple(op.outputs[0].shape)
            return lambda x, _: x.reshape(shape)
        return lambda x, axes: reduce(x, tuple(axes.flat), keepdims=keep)

    return make


def _matmul(op: tf.Operation) -> Kernel:
    left, right = op.get_attr("transpose_a"), op.get_attr("transpose_b")
    dot = _product(op)
    return (lambda a, b: dot(a.T if left else a, b.T if right else b)) if left or right else dot


def _product(op: tf.Operation) -> Kernel:
    """Gives the matrix product for this operation, in as many parts as keep BLAS on one thread."""
    if (parts := math.ceil(_multiplications(op) / _MAX_IN_ONE_PRODUCT)) <= 1:
        return np.ndarray.dot
    inner = _multiplications(op) // op.outputs[0].shape.num_elements()
    width = max(1, inner // parts)
    spans = [slice(start, start + width) for start in range(0, inner, width)]
    return lambda a, b: sum(a[:, span].dot(b[span]) for span in spans)


def _convolution(op: tf.Operation) -> Kernel:
    """Gives a convolution, computed as the product of the image's patches and the kernel."""
    batch, *sides, channels = op.inputs[0].shape
    *window, _, filters = op.inputs[1].shape
    shape, strides = tuple(op.outputs[0].shape), op.get_attr("strides")[1:3]
    totals = padding_totals(sides, window, strides, op.get_attr("padding").decode())
    padded = np.zeros((batch, *np.add(sides, totals), channels), np.float32)
    top, left = (total // 2 for total in totals)
    image = padded[:, top : top + sides[0], left : left + sides[1]]
    patches = np.lib.stride_tricks.sliding_window_view(padded, window, axis=(1, 2))
    patches = np.moveaxis(patches[:, :: strides[0], :: strides[1]], 3, -1)
    rows, dot = math.prod(shape[:3]), _product(op)

    def convolve(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        image[...] = x
        return dot(patches.reshape(rows, -1), kernel.reshape(-1, filters)).reshape(shape)

    return convolve


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _cast(op: tf.Operation) -> Kernel:
    dtype = op.outputs[0].dtype.as_numpy_dtype
    return lambda x: x.astype(dtype)


def _argmax(op: tf.Operation) -> Kernel:
    dtype = op.outputs[0].dtype.as_numpy_dtype
    return lambda x, axis: x.argmax(int(axis)).astype(dtype, copy=False)


def _reshape(op: tf.Operation) -> Kernel:
    shape = tuple(op.outputs[0].shape)
    return lambda x, _: x.reshape(shape)


def _slice(op: tf.Operation) -> Kernel:
    def index(i: int, start: int, end: int, stride: int) -> Any:
        def flagged(mask: str) -> bool:
            return bool(op.get_attr(f"{mask}_mask") >> i & 1)

        if flagged("ellipsis") or flagged("new_axis"):
            return ... if flagged("ellipsis") else None
        if flagged("shrink_axis"):
            return start
        return slice(None if flagged("begin") else start, None if flagged("end") else end, stride)

    bounds = (tf.get_static_value(tensor).tolist() for tensor in op.inputs[1:])
    indices = tuple(index(i, *each) for i, each in enumerate(zip(*bounds, strict=True)))
    return lambda x, *_: x[indices]


_FLOAT_ONLY = ("Conv2D", "Mean", "Sum")
_ALIASES = ("Identity", "ReadVariableOp", "StopGradient")
_KERNELS: dict[str, Callable[[tf.Operation], Kernel]] = {
    "AddV2": lambda _: np.add,
    "ArgMax": _argmax,
    "BiasAdd": lambda _: np.add,
    "Cast": _cast,
    "ConcatV2": lambda _: lambda *parts: np.concatenate(parts[:-1], int(parts[-1])),
    "Conv2D": _convolution,
    "Exp": lambda _: np.exp,
    "MatMul": _matmul,
    "Max": _reduction(np.max),
    "Maximum": lambda _: np.maximum,
    "Mean": _reduction(np.mean),
    "Minimum": lambda _: np.minimum,
    "Mul": lambda _: np.multiply,
    "RealDiv": lambda _: np.divide,
    "Relu": lambda _: lambda x: np.maximum(x, _ZERO),
    "Reshape": _reshape,
    "Rsqrt": lambda _: lambda x: 1 / np.sqrt(x),
    "SelectV2": lambda _: np.where,
    "Softmax": lambda _: _softmax,
    "Square": lambda _: np.square,
    "StridedSlice": _slice,
    "Sub": lambda _: np.subtract,
    "Sum": _reduction(np.add.reduce),
    "Tanh": lambda _: np.tanh,
}


class NumpyGraph:
    """Takes the function's arguments, then the values of the variables that it captured."""

    def __init__(self, graph: Any, operations: Sequence[tf.Operation]) -> None:
        constants = {x.op: value.numpy() for value, x in graph.captures if x.dtype != tf.resource}
        for op in operations:
            if op.type == "Const":
                constants[op] = tf.make_ndarray(op.get_attr("value"))
        given = [tensor.op for tensor in graph.inputs if tensor.op not in constants]
        places = {op: place for place, op in enumerate([*given, *constants])}
        self._constants = list(map(np.asarray, constants.values()))
        first, self._steps = len(places), []
        for op in operations:
            sources = [places[tensor.op] for tensor in op.inputs]
            if op.type in _ALIASES or _changes_no_shape(op):
                places[op] = sources[0]
            elif op.type in _KERNELS:
                # A getter of several places gives a tuple, and so does one of a slice.
                getter = sources if len(sources) > 1 else [slice(sources[0], sources[0] + 1)]
                self._steps.append((_KERNELS[op.type](op), operator.itemgetter(*getter)))
                places[op] = first + len(self._steps) - 1
        self._results = [places[tensor.op] for tensor in graph.outputs]

    def __call__(self, inputs: list[Any]) -> list[Any]:
        values = inputs + self._constants
        with np.errstate(all="ignore"):  # As in TensorFlow: the callers report a NaN.
            for kernel, arguments in self._steps:
                values.append(kernel(*arguments(values)))
        return [values[place].copy() for place in self._results]


def translate(graph: Any) -> NumpyGraph | None:
    """Gives None where the graph changes state, is large, or has an operation with no kernel."""
    if any(op.op_def.is_stateful and op.type != "ReadVariableOp" for op in graph.get_operations()):
        return None
    needed = {tensor.op for tensor in graph.outputs}
    for op in reversed(graph.get_operations()):  # Each follows the ones that it reads.
        if op in needed:
            needed.update(tensor.op for tensor in op.inputs)
    operations = [op for op in graph.get_operations() if op in needed]
    if not all(_is_served(op) for op in operations):
        return None
    work = sum(_multiplications(op) for op in operations if op.type in ("MatMul", "Conv2D"))
    return NumpyGraph(graph, operations) if work <= _MAX_MULTIPLICATIONS else None


def _multiplications(op: tf.Operation) -> int:
    outputs = op.outputs[0].shape
    return outputs[:-1].num_elements() * op.inputs[1].shape.num_elements()


def _changes_no_shape(op: tf.Operation) -> bool:
    return op.type == "Reshape" and op.inputs[0].shape == op.outputs[0].shape


def _is_served(op: tf.Operation) -> bool:
    if op.type not in (*_KERNELS, *_ALIASES, "Const", "Placeholder"):
        return False
    if op.type == "StridedSlice" and any(x.op.type != "Const" for x in op.inputs[1:]):
        return False
    if op.type == "Conv2D" and not _is_plain_convolution(op):
        return False
    result = op.outputs[0]
    # NumPy's mean and sum of integers have other types, and it has no bfloat16.
    others = [tf.int32, tf.int64, tf.uint8, tf.bool, tf.resource] * (op.type not in _FLOAT_ONLY)
    return result.shape.is_fully_defined() and result.dtype in [tf.float32, *others]


def _is_plain_convolution(op: tf.Operation) -> bool:
    """Says whether a convolution has channels last, and no dilation, groups or explicit padding."""
    return (
        op.get_attr("data_format") == b"NHWC"
        and op.get_attr("padding") != b"EXPLICIT"
        and set(op.get_attr("dilations")) == {1}
        and op.inputs[0].shape[-1] == op.inputs[1].shape[2]
    )
