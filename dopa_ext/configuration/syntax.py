"""Gin's syntax, read as people type it, and written back in one canonical form.

Gin's own parser binds as it reads and refuses small slips, so statements are read here.
"""

import ast
import dataclasses
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dopa_ext.core.errors import ConfigError

MAX_NESTING = 20


class Place(NamedTuple):
    source: str  # A file, or one command-line binding.
    line: int | None = None
    translated: bool = False  # From Dopamine, whose files bind much that a run leaves idle.

    def __str__(self) -> str:
        return f"{self.source}, line {self.line}" if self.line else self.source

    def error(self, message: str) -> ConfigError:
        return ConfigError(f"{self}: {message}")


IMPLIED = Place("Dopamine's defaults", translated=True)


@dataclasses.dataclass(frozen=True)
class Reference:
    name: str  # With its scope, if any.
    called: bool = False

    def __repr__(self) -> str:
        return f"@{self.name}()" if self.called else f"@{self.name}"

    def __call__(self) -> None:
        """Lets a reference pass a range check as the function that it names."""
        raise TypeError(f"{self} was never bound.")


@dataclasses.dataclass(frozen=True)
class Macro:
    name: str

    def __repr__(self) -> str:
        return f"%{self.name}"


class Binding(NamedTuple):
    """`scope/selector.parameter = value`. Without a parameter, it defines a macro."""

    scope: str
    selector: str
    parameter: str
    value: Any
    place: Place

    @property
    def key(self) -> str:
        name = f"{self.selector}.{self.parameter}" if self.parameter else self.selector
        return f"{self.scope}/{name}" if self.scope else name


class Import(NamedTuple):
    module: str
    place: Place


class Include(NamedTuple):
    path: str
    place: Place


Statement = Binding | Import | Include

_NAME = r"[A-Za-z_][\w.]*(?:/[A-Za-z_][\w.]*)*"
_TOKEN = re.compile(
    r"""(?P<string>'''.*?'''|\"\"\".*?\"\"\"|'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
    r"""|(?P<curly>['\u2018\u2019][^'\u2018\u2019\n]*['\u2018\u2019]"""
    r"""|["\u201c\u201d\u201e][^"\u201c\u201d\n]*["\u201c\u201d])"""
    rf"|(?P<comment>#[^\n]*)|(?P<reference>[@%]{_NAME}(?:\(\s*\))?)|(?P<joint>\\\n)|.",
    re.DOTALL,
)
_LOOKALIKES = {"\u2212": "-", "\u2013": "-", "\ufeff": "", "\u200b": "", "\x1a": ""}
_WORDS = {"true": True, "false": False, "none": None, "inf": math.inf}
_BARE_WORD = re.compile(r"[A-Za-z_][\w\-./:]*")


def parse(text: str, source: str, command_line: bool = False) -> list[Statement]:
    statements: list[Statement] = []
    block = ""
    for number, line in _logical_lines(text, source):
        place = Place(source, None if command_line else number)
        indented, line = line[0] == " ", line.strip().removesuffix(";").strip()
        if match := re.fullmatch(rf"({_NAME})\s*=(?!=)\s*(.*)", line):
            key = match[1]
            if block and indented and "." not in key:
                key = f"{block}.{key}"
            statements.append(binding(key, _value(match[2], place, command_line), place))
        elif match := re.fullmatch(rf"({_NAME})\s*:", line):
            block = match[1]
        elif match := re.fullmatch(r"(?:from ([\w.]+) +)?import +([\w.]+)(?: +as +\w+)?", line):
            statements.append(Import(".".join(filter(None, match.groups())), place))
        elif match := re.fullmatch(r"""include\s*(['"])(.+)\1""", line):
            statements.append(Include(re.sub(r"\\+", "/", match[2]), place))
        else:
            raise place.error(
                f"cannot read `{_shown(line)}`. Write `Name.parameter = value`, "
                "`import module` or `include 'file.gin'`."
            )
        if not indented and not line.endswith(":"):
            block = ""
    return statements


def binding(key: str, value: Any, place: Place) -> Binding:
    scope, _, name = key.rpartition("/")
    selector, _, parameter = name.rpartition(".") if "." in name else (name, "", "")
    return Binding(scope, selector, parameter, value, place)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_leaves(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


def _logical_lines(text: str, source: str) -> Iterator[tuple[int, str]]:
    """Lines without comments, joined inside brackets, with references spelt as calls."""
    line, first, depth = 1, 1, 0
    pieces: list[str] = []
    for token in _TOKEN.finditer(re.sub(r"\r\n?", "\n", text) + "\n"):
        piece, kind = token[0], token.lastgroup
        line += piece.count("\n")
        if piece == "\n" and depth <= 0:
            if "".join(pieces).strip():
                yield first, "".join(pieces)
            first, depth, pieces = line, 0, []
        elif kind == "curly":
            pieces.append(repr(piece[1:-1]))
        elif kind == "reference":
            pieces.append(f"_named_({piece!r})")
        elif kind != "comment":
            depth += (piece in "([{") - (piece in ")]}")
            if depth > MAX_NESTING:
                raise Place(source, line).error(
                    f"brackets nest more than {MAX_NESTING} deep. Use a flatter value."
                )
            if kind == "joint" or piece.isspace():
                piece = " "
            pieces.append(_LOOKALIKES.get(piece, piece))
    if depth > 0:
        raise Place(source, first).error("a bracket is never closed. Close it.")


def _value(text: str, place: Place, bare_words: bool) -> Any:
    if bare_words and _BARE_WORD.fullmatch(text) and text.lower() not in _WORDS:
        return text
    try:
        node = ast.parse(text, mode="eval").body
        if isinstance(node, ast.Tuple) and not text.startswith("("):
            raise place.error(
                f"`{_shown(text)}` has a comma outside brackets. Write numbers as 0.5 or "
                "10_000, and lists as [1, 2]."
            )
        return _literal(node, bare_words)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        hint = "Write a number (not a calculation), 'text', True, False, None, a list or @Name."
        if _BARE_WORD.fullmatch(text):
            hint = f"Write '{text}' for text, or @{text} for a function or class."
        raise place.error(f"cannot read the value `{_shown(text)}`. {hint}") from None


def _literal(node: Any, bare_words: bool) -> Any:
    match node:
        case ast.Name(id=word) if word.lower() in _WORDS or bare_words:
            return _WORDS.get(word.lower(), word)
        case ast.Call(func=ast.Name(id="_named_"), args=[ast.Constant(value=str(text))]):
            name = text[1:].partition("(")[0]
            return Macro(name) if text[0] == "%" else Reference(name, text.endswith(")"))
        case ast.List(elts=items):
            return [_literal(item, bare_words) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_literal(item, bare_words) for item in items)
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return {_literal(k, bare_words): _literal(v, bare_words) for k, v in pairs}
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_literal(operand, False)
    return ast.literal_eval(node)


def _shown(text: str) -> str:
    text = re.sub(r"_named_\('(.*?)'\)", r"\1", text)
    return text if len(text) <= 80 else text[:77] + "..."
