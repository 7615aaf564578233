"""Keeps the values of watched variables for NumPy, until anything may have written to them.

Reading them costs as much as a small network's whole forward pass.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from dopa_ext.compute import calls
from dopa_ext.compute.backend import tf

_WRITERS = ("assign", "scatter", "batch_scatter", "_strided_slice_assign")
_VALUES: dict[object, list[Any]] = {}
_IN_OWN_TRACE = contextvars.ContextVar("own_trace", default=False)

clear = _VALUES.clear  # `Compiled` calls it before it runs a function in TensorFlow.


def watch(variables: Iterable[tf.Variable]) -> None:
    """Makes every method that writes to these variables clear the cache."""
    for variable in variables:
        if not hasattr(variable, "cacheable"):
            variable.cacheable = True
            for name in (name for name in dir(variable) if name.startswith(_WRITERS)):
                setattr(variable, name, _clearing(variable, getattr(variable, name)))


def reader(variables: Sequence[tf.Variable]) -> calls.Read:
    read, key = calls.reader(variables), object()

    def cached() -> list[Any]:
        if (values := _VALUES.get(key)) is None:
            values = read()
            if all(getattr(variable, "cacheable", False) for variable in variables):
                _VALUES[key] = values
        return values

    return cached


@contextlib.contextmanager
def own_trace() -> Iterator[None]:
    token = _IN_OWN_TRACE.set(True)
    try:
        yield
    finally:
        _IN_OWN_TRACE.reset(token)


def before_writing(variables: Iterable[tf.Variable]) -> None:
    """Clears the cache before a write, also one through a handle, which `watch` cannot see."""
    clear()
    if not tf.executing_eagerly() and not _IN_OWN_TRACE.get():
        for variable in variables:
            variable.cacheable = False  # A user's own tf.function can write to it at any time.


def _clearing(variable: tf.Variable, write: Callable[..., Any]) -> Callable[..., Any]:
    def clear_and_write(*arguments: Any, **keywords: Any) -> Any:
        before_writing([variable])
        return write(*arguments, **keywords)

    return clear_and_write
