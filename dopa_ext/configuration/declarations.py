"""Reads the shipped configurables from their source, since importing them takes TensorFlow."""

import ast
import builtins
import collections.abc
import functools
import typing
from pathlib import Path
from typing import Any, NamedTuple

from dopa_ext.core import hyperparameters, limits, schedules

_PACKAGE = Path(__file__).parent.parent
_FOLDERS: tuple[str, ...] = ("agents", "compute", "core", "datasets", "envs", "experiment")
_FOLDERS += ("networks", "optim", "replay")
_IMPORTED = (hyperparameters, limits, schedules, collections.abc, typing, builtins)


class Parameter(NamedTuple):
    default: str  # As a gin file writes it.
    allowed: str
    meaning: str


class Declaration(NamedTuple):
    summary: str
    agent_names: list[str]
    parameters: dict[str, Parameter]


@functools.cache
def declarations() -> dict[str, Declaration]:
    """By gin name."""
    source = _Source()
    found = {}
    for name, node in source.definitions.items():
        decorators = [ast.unparse(each) for each in node.decorator_list]
        if any(text.startswith(("gin.configurable", "register_agent")) for text in decorators):
            names = [text.split("'")[1] for text in decorators if text.startswith("register_agent")]
            summary = source.summaries[name] if names else ast.get_docstring(node) or ""
            found[name] = Declaration(
                " ".join(summary.partition("\n\n")[0].split()), names[::-1], source.parameters(name)
            )
    return found


class _Source:
    def __init__(self) -> None:
        self.definitions: dict[str, ast.ClassDef | ast.FunctionDef] = {}
        self.summaries: dict[str, str] = {}  # Of each definition's module.
        self._lines: dict[str, list[str]] = {}
        self._constants: dict[str, ast.expr] = {}
        for path in (path for folder in _FOLDERS for path in (_PACKAGE / folder).rglob("[!.]*.py")):
            text = path.read_text(encoding="utf-8")
            module = ast.parse(text)
            for node in module.body:
                if isinstance(node, ast.ClassDef | ast.FunctionDef):
                    self.definitions[node.name], self._lines[node.name] = node, text.splitlines()
                    self.summaries[node.name] = ast.get_docstring(module) or ""
                elif isinstance(node, ast.Assign):
                    self._constants[ast.unparse(node.targets[0])] = node.value

    def parameters(self, name: str) -> dict[str, Parameter]:
        node = self.definitions[name]
        if isinstance(node, ast.FunctionDef):
            pairs = reversed(
                list(zip(node.args.args[::-1], node.args.defaults[::-1], strict=False))
            )
            found = {a.arg: self._parameter(name, a.annotation, value) for a, value in pairs}
            return {key: each for key, each in found.items() if each.meaning}
        found = {}
        for base in map(ast.unparse, node.bases):
            found |= self.parameters(base) if base in self.definitions else {}
        for line in node.body:
            if isinstance(line, ast.AnnAssign) and line.value and _is_hyperparameter(line):
                found[ast.unparse(line.target)] = self._parameter(name, line.annotation, line.value)
            elif isinstance(line, ast.Assign) and (key := ast.unparse(line.targets[0])) in found:
                found[key] = found[key]._replace(default=self._default(line.value))
        return found

    def _parameter(self, owner: str, annotation: Any, default: ast.expr) -> Parameter:
        """Its meaning is the comment beside it, or else those above it."""
        lines, row = self._lines[owner], annotation.lineno - 1
        comments = [lines[(default.end_lineno or 0) - 1].partition("  # ")[2]]
        while not comments[-1] and lines[row := row - 1].lstrip().startswith("# "):
            comments.insert(0, lines[row].lstrip()[2:])
        allowed = hyperparameters.describe(self._evaluate(annotation))
        return Parameter(self._default(default), allowed, " ".join(comments).strip())

    def _default(self, node: ast.expr) -> str:
        if isinstance(node, ast.Name) and node.id in self.definitions:
            return f"@{node.id}"
        return repr(_as_lists(self._evaluate(node)))

    def _evaluate(self, node: ast.expr) -> Any:
        return eval(compile(ast.Expression(node), "a declaration", "eval"), {}, self)  # type: ignore[arg-type]

    def __getitem__(self, name: str) -> Any:
        """A name in a declaration: a type, an alias of one, or a module that has one."""
        for module in _IMPORTED:
            if hasattr(module, name):
                return getattr(module, name)
        if name in self._constants:
            return self._evaluate(self._constants[name])
        return object if name in self.definitions else self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return object if (found := self[name]) is self else found


def _is_hyperparameter(line: ast.AnnAssign) -> bool:
    return not any(word in ast.unparse(line) for word in ("ClassVar", "kw_only=False"))


def _as_lists(value: Any) -> Any:
    return [*value] if isinstance(value, tuple) else value
