"""Runs the copy that a policy keeps of the user's code, whatever has become of the originals."""

import contextlib
import importlib
import importlib.abc
import importlib.util
import linecache
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import CodeType
from typing import Any

import gymnasium as gym

from dopa_ext.agents.registry import AGENTS
from dopa_ext.configuration import gin_state, user_code
from dopa_ext.configuration.user_code import Code, digest
from dopa_ext.core.errors import ConfigError


@contextlib.contextmanager
def running(code: Code) -> Iterator[None]:
    """Within the block, the names of the run's modules mean the run's own versions of them."""
    modules = {name: source for name, source in code.items() if source["path"]}
    for name in code.keys() - modules.keys():
        _check_definition(name, code[name]["text"])
    present = {name: user_code.read_module(name) for name in modules}
    if all(now and digest(now["text"]) == digest(code[n]["text"]) for n, now in present.items()):
        _import(modules)
        yield
    else:
        with _in_place_of_the_originals(modules):
            yield


def _import(modules: Code) -> None:
    for name in (name for name, source in modules.items() if source["imported"]):
        try:
            importlib.import_module(name)
        except (ImportError, OSError) as error:
            raise ConfigError(
                f"The run's module {name} cannot be imported here: {error}. Install or restore "
                "what it needs."
            ) from None


def _check_definition(name: str, text: str) -> None:
    """A script cannot be run again, so this process must have the same definition itself."""
    module, _, attribute = name.rpartition(".")
    definition = getattr(sys.modules.get(module), attribute, None)
    if callable(definition) and digest(user_code.read_definition(definition)[0]) != digest(text):
        raise ConfigError(
            f"{name} has changed since this run was trained with it. Define it as it was (the "
            "run's modules/ folder has the text). A run opens by itself if its code is in a "
            "module, and not in a script or a notebook."
        )


@contextlib.contextmanager
def _in_place_of_the_originals(modules: Code) -> Iterator[None]:
    """The caller gets its own modules back afterwards, with all that they have registered."""
    tops = {name.partition(".")[0] for name in modules}
    earlier = set(sys.modules)

    def is_replaced(name: str) -> bool:
        """A module of the user's that is first imported in the block may build on the copies."""
        is_new = name in sys.modules and name not in earlier
        return name.partition(".")[0] in tops or (is_new and bool(user_code.read_module(name)))

    def take_out() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if is_replaced(name)}

    originals, agents, environments = take_out(), dict(AGENTS), dict(gym.registry)
    sys.meta_path.insert(0, copies := _Copies(modules))
    try:
        with gin_state.replacing(is_replaced):
            with warnings.catch_warnings(action="ignore"):  # Gymnasium tells of a repeated id.
                _import(modules)
            gin_state.drop_namesakes(is_replaced)
            yield
    finally:
        sys.meta_path.remove(copies)
        for name in [name for name, cls in AGENTS.items() if is_replaced(cls.__module__)]:
            del AGENTS[name]
        AGENTS.update(agents)
        for name, spec in list(gym.registry.items()):
            home = getattr(spec.entry_point, "__module__", str(spec.entry_point).partition(":")[0])
            if is_replaced(home):
                del gym.registry[name]
        gym.registry.update(environments)
        take_out()
        sys.modules.update(originals)


class _Copies(importlib.abc.MetaPathFinder, importlib.abc.InspectLoader):
    """A copy has its original's `__file__`, so that it finds the data files beside that."""

    def __init__(self, modules: Code) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not (source := self._modules.get(name)):
            return None
        spec = importlib.util.spec_from_file_location(name, source["path"], loader=self)
        assert spec is not None
        user_code.remember(spec, source)
        return spec

    def is_package(self, name: str) -> bool:
        return user_code.is_package(self._modules[name])

    def get_source(self, name: str) -> str:
        return self._modules[name]["text"]

    def get_code(self, name: str) -> CodeType:
        """Tracebacks and AutoGraph read a function's lines by its file's name."""
        text = self.get_source(name)
        label = f"stored-{digest(text)}/{user_code.file_name(name, self._modules[name])}"
        linecache.cache[label] = (len(text), None, text.splitlines(keepends=True), label)
        return compile(text, label, "exec", dont_inherit=True)
