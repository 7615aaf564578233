"""Lets gin name what it could not: a third party's class, a redefined one, or a Keras layer."""

import contextlib
import inspect
import pkgutil
import sys
from collections.abc import Iterator
from typing import Any

import gin
from gin import config as _gin  # Its private state, which is why setup.py pins its version.

EXTERNAL: set[str] = set()  # The dotted paths that `register_path` gave to gin.
# Users' programs could have these modules' names, such as Linear or 'sac', before we did.
_NEWER_THAN_USERS = {
    "core.schedules",
    *(f"agents.{name}" for name in ("sac", "tqc", "crossq", "spr", "bases.stochastic_policy")),
    *(f"agents.{name}" for name in ("bc", "td3_bc", "iql", "cql")),
    *("agents.bases.offline", "agents.bases.offline_terms", "datasets.dopamine_format"),
    *(f"networks.{name}" for name in ("renorm", "impala", "fourier", "mixtures", "augmentation")),
    *("optim.scheduled_recycling", "replay.hindsight", "envs.bit_flipping"),
}


def gives_way(target: Any) -> bool:
    """Whether a user's namesake of this class or function takes its place."""
    package, _, module = (getattr(target, "__module__", None) or "").partition(".")
    return package == "dopa_ext" and module in _NEWER_THAN_USERS


def _matching_selectors(partial: str) -> list[str]:
    """In gin's own place, so that `gin.bind_parameter` too finds the user's namesake."""
    found = type(_gin._REGISTRY).matching_selectors(_gin._REGISTRY, partial)
    return [each for each in found if not gives_way(_gin._REGISTRY[each].wrapped)] or found


_gin._REGISTRY.matching_selectors = _matching_selectors


def registry_entry(target: Any) -> Any:
    """Gin's record of a function or class, or None."""
    entries = (entry for _, entry in _gin._REGISTRY.items())
    return next((x for x in entries if target is x.wrapped or target is x.wrapper), None)


def register_path(path: str) -> str | None:
    """The selector of the function or class at `path`, in a package that has been imported."""
    module, _, name = path.rpartition(".")
    if path.partition(".")[0] not in sys.modules or not module:
        return None
    try:
        target = pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return None
    if not callable(target):
        return None
    if entry := registry_entry(target):
        return entry.selector
    with replacing_namesakes():
        gin.register(name, module=module)(target)
    EXTERNAL.add(path)
    return path


@contextlib.contextmanager
def replacing_namesakes() -> Iterator[None]:
    with contextlib.nullcontext() if _gin._INTERACTIVE_MODE else _gin.interactive_mode():
        yield


def restore_signatures() -> None:
    """Gin's wrapper hides a class's arguments, and Keras fails on such a layer."""
    for _, entry in _gin._REGISTRY.items():
        constructor = (
            vars(entry.wrapped).get("__init__") if inspect.isclass(entry.wrapped) else None
        )
        if hasattr(constructor, "__wrapped__") and not hasattr(constructor, "__signature__"):
            constructor.__signature__ = inspect.signature(constructor)  # type: ignore[union-attr, arg-type]
