"""TensorFlow functions from NumPy arrays to NumPy arrays, with little cost per call."""

import contextlib
from collections.abc import Callable
from typing import Any

from dopa_ext.core.backend import native_log_hidden, tf

# isort: split
# A public call costs 200 us in Python, more than a small network's whole update. These
# private names skip that; setup.py bounds TensorFlow to the versions tested with them.
from tensorflow.python.eager import context
from tensorflow.python.framework.ops import EagerTensor

Shapes = tuple[tuple[int, ...], ...]


class Compiled:
    """Traces `function` once for each set of argument shapes.

    Arguments and results are arrays, or dictionaries and tuples of arrays. `xla` says for
    which shapes to use XLA.
    """

    def __init__(self, function: Callable[..., Any], xla: Callable[[Shapes], bool]) -> None:
        self._function, self._xla = function, xla
        self._traces: dict[Shapes, _Trace] = {}

    def __call__(self, *arguments: Any) -> Any:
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
        with native_log_hidden() if xla else contextlib.nullcontext():
            # This public call registers the function for the direct ones.
            results = concrete(*[tf.constant(array) for array in arrays])
        self._traces[shapes] = _Trace(concrete)
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), results)


class _Trace:
    def __init__(self, concrete: Any) -> None:
        self._concrete = concrete  # Keeps the function registered.
        self._name, self._captured = concrete.name, concrete.captured_inputs
        self._count = len(concrete.outputs)
        self._pack = _packer(concrete.structured_outputs)
        self._context = context.context()

    def __call__(self, arrays: list[Any]) -> Any:
        device = self._context.device_name
        inputs = [EagerTensor(array, device) for array in arrays] + self._captured
        outputs = self._context.call_function(self._name, inputs, self._count) or ()
        return self._pack(iter([tensor.numpy() for tensor in outputs]))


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
