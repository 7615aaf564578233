"""Finds the user's own code that a run depends on, so that the run can keep a copy of it.

The user's code is whatever belongs neither to Python, nor to an installed library, nor to dopa_ext.
"""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import inspect
import pkgutil
import re
import sys
import tokenize
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, TypedDict

COPIES = "modules"  # This folder of a run has a readable copy of its code.
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_DIGEST_LINE = re.compile(r"^# The code of (.+) has the digest ([0-9a-f]+)\.\r?$", re.MULTILINE)
_PLAIN = (bool, int, float, str)


class Source(TypedDict):
    """This is one module's text, or one definition's from a script or a notebook."""

    path: str | None  # A script's definition has no path.
    text: str
    imported: bool  # A module that only a function imports may not have run yet.


Code = dict[str, Source]  # The keys are modules' names, or names such as '__main__.MyAgent'.

# A file may be edited after Python has imported it. A reload gives the module a new spec.
_as_imported: dict[str, tuple[ModuleSpec, Source]] = {}


def collect(used: Iterable[Any], modules: Iterable[str]) -> Code:
    """Gives the code of the `used` classes and functions, of `modules`, and of their imports."""
    code: Code = {}
    waiting, seen = [*modules, *used], set[str]()
    for item in waiting:
        if isinstance(item, str):
            if item not in seen and not _is_script(item) and (source := read_module(item)):
                code[item] = source
                waiting += [item.rpartition(".")[0], *_imports(item, source)]
            seen.add(item)
            continue
        for definition in _definitions(item):
            home = definition.__module__
            if not _is_script(home):
                waiting.append(home)
            elif (name := f"{home}.{definition.__name__}") not in code:
                text, mentioned = read_definition(definition)
                code[name] = Source(path=None, text=text, imported=False)
                waiting += mentioned
    return dict(sorted(code.items()))


def read_module(name: str) -> Source | None:
    """Gives the user's module of that name as this process has it or would import it."""
    top = name.partition(".")[0]
    if top in ("", "dopa_ext") or top in sys.stdlib_module_names or not (spec := _find(name)):
        return None
    if name in _as_imported and _as_imported[name][0] is spec:
        return _as_imported[name][1]
    # A folder without __init__.py is a package too.
    folders = list(spec.submodule_search_locations or ())
    path = Path(spec.origin or Path(*folders[:1], "__init__.py")).absolute()
    if path.suffix != ".py" or _LIBRARY_FOLDERS.intersection(path.parts):
        return None
    text = ""
    with contextlib.suppress(FileNotFoundError), tokenize.open(path) as file:
        text = file.read()
    source = Source(path=str(path), text=text, imported=name in sys.modules)
    if source["imported"]:
        _as_imported[name] = spec, source
    return source


def remember(spec: ModuleSpec, source: Source) -> None:
    """Notes the text of a module that was not imported from its file."""
    _as_imported[spec.name] = spec, source


def read_definition(definition: Any) -> tuple[str, list[Any]]:
    """Gives the text of a script's class or function, and what else of the script's it mentions.

    A notebook keeps no source of a class, so a class is read method by method.
    """
    own = vars(definition) if isinstance(definition, type) else {"": definition}
    declared = inspect.get_annotations(definition)  # Gin records these.
    texts, mentioned = [], list[Any]()
    for name, member in own.items():
        function = inspect.unwrap(getattr(member, "fget", member))
        if isinstance(member, _PLAIN) and not name.startswith("_") and name not in declared:
            texts.append(f"{name} = {member!r}\n")
        # The line of a lambda holds more than the lambda, and generated methods have no source.
        elif inspect.isfunction(function) and function.__module__ == definition.__module__:
            if function.__name__ != "<lambda>":
                with contextlib.suppress(OSError):
                    text = inspect.getsource(function)
                    texts.append(f"if True:\n{text}" if text[0].isspace() else text)
            for word in _global_names(function.__code__):
                value = function.__globals__.get(word)
                if not isinstance(value, _PLAIN):
                    mentioned.append(value.__name__ if inspect.ismodule(value) else value)
                elif word.isupper():
                    texts.append(f"{word} = {value!r}\n")
    return "".join(texts), mentioned


@functools.cache
def digest(text: str) -> str:
    """Two texts that differ only in comments, docstrings or layout have the same digest."""
    tree = _parse(text)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_docstring(statement)]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:16]


def digests(code: Code) -> dict[str, str]:
    return {file_name(name, source): digest(source["text"]) for name, source in code.items()}


def file_name(name: str, source: Source) -> str:
    """Gives a name such as 'lab/agent.py' for a module. A script's definition keeps its own."""
    if source["path"] is None:
        return name
    return name.replace(".", "/") + ("/__init__.py" if is_package(source) else ".py")


def is_package(source: Source) -> bool:
    return Path(source["path"] or "").name == "__init__.py"


def digest_lines(by_file: Mapping[str, str]) -> list[str]:
    """A saved configuration states its code in these comments."""
    return [f"# The code of {name} has the digest {value}." for name, value in by_file.items()]


def read_digests(config: str) -> dict[str, str]:
    return dict(_DIGEST_LINE.findall(config))


def _definitions(item: Any) -> list[Any]:
    while isinstance(item, functools.partial):
        item = item.func
    if inspect.isroutine(item):
        found = [inspect.unwrap(item)]
    else:
        found = list((item if isinstance(item, type) else type(item)).__mro__)
    return [each for each in found if getattr(each, "__module__", None)]


def _is_script(module: str) -> bool:
    """Says whether a module is the main one, or is starting this run while it is being imported.

    Importing such a module later would start the run again.
    """
    spec = getattr(sys.modules.get(module), "__spec__", None)
    return module == "__main__" or getattr(spec, "_initializing", False)


def _find(name: str) -> ModuleSpec | None:
    """Finds a module as `importlib.util.find_spec` does, but imports no parent package."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if "." not in name:
        return importlib.util.find_spec(name)
    parent = _find(name.rpartition(".")[0])
    finders = map(pkgutil.get_importer, (parent and parent.submodule_search_locations) or ())
    return next(filter(None, (finder.find_spec(name) for finder in finders if finder)), None)


def _imports(name: str, source: Source) -> list[str]:
    package = name if is_package(source) else name.rpartition(".")[0]
    return _imported_names(source["text"], package)


@functools.cache
def _imported_names(text: str, package: str) -> list[str]:
    names = []
    for node in ast.walk(_parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                home = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [home, *(f"{home}.{alias.name}" for alias in node.names)]
    return names


def _parse(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:  # The run cannot have imported this text.
        return ast.Module([], [])


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _global_names(code: Any) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _global_names(inner)
