"""Shape checks, so that a wrong axis is an error and not a broadcast."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from dopa_ext.compute.backend import tf

Function = TypeVar("Function", bound=Callable[..., Any])


def shapes(**axes: str) -> Callable[[Function], Function]:
    """Checks the named arguments, as in `shapes(values='batch actions ...', actions='batch')`.

    Axes of one name must be equally long. '...' is any further axes, the same wherever it stands.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            given = signature.bind(*arguments, **keywords).arguments
            found = {name: _shape(given[name]) for name in axes if given.get(name) is not None}
            sizes: dict[str, Any] = {}
            if not all(_fits(shape, axes[name].split(), sizes) for name, shape in found.items()):
                wanted = ", ".join(f"{name} [{', '.join(axes[name].split())}]" for name in found)
                got = ", ".join(f"{name} {list(shape)}" for name, shape in found.items())
                raise ValueError(f"{function.__name__} takes {wanted}, and got the shapes {got}.")
            return function(*arguments, **keywords)

        return cast(Function, checked)

    return decorate


def one_for_each_sample(losses: tf.Tensor, count: int, allow_mean: bool = True) -> tf.Tensor:
    """Gives a method's losses as [count]. With `allow_mean`, the batch's mean is accepted too."""
    if losses is not None:
        losses = tf.convert_to_tensor(losses, tf.float32)
        if not losses.shape.is_fully_defined():
            return tf.ensure_shape(losses, [count])
        if losses.shape in ([count], [count, 1], [1, count]):
            return tf.reshape(losses, [count])
        if losses.shape.num_elements() == 1 and allow_mean:
            return tf.broadcast_to(tf.reshape(losses, []), [count])
    raise ValueError(
        f"A loss must give one number for each sample, [{count}], and gave "
        f"{None if losses is None else losses.shape.as_list()}. Reduce over the other axes, and "
        "look for a tensor [batch, 1] that was broadcast against one [batch]."
    )


def batch_mean(losses: tf.Tensor, count: int) -> tf.Tensor:
    """Gives the mean of the losses that a method gave for a batch of `count` samples."""
    return tf.reduce_mean(one_for_each_sample(losses, count))


def _shape(value: Any) -> tuple[int | None, ...]:
    return tuple(value.shape) if hasattr(value, "shape") else np.shape(value)


def _fits(shape: tuple[int | None, ...], names: list[str], sizes: dict[str, Any]) -> bool:
    if "..." in names:
        place, count = names.index("..."), len(shape) - len(names) + 1
        if count < 0 or sizes.setdefault("...", count) != count:
            return False
        names = [*names[:place], *(f"...{i}" for i in range(count)), *names[place + 1 :]]
    pairs = zip(names, shape, strict=False)
    known = ((name, size) for name, size in pairs if size is not None)
    return len(names) == len(shape) and all(sizes.setdefault(n, size) == size for n, size in known)
