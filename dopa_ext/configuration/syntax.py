"""Reads gin text into statements, with gin's own parser, which binds nothing."""

import re
import tokenize
from typing import Any

from gin import config_parser

from dopa_ext.configuration.statements import (
    Binding,
    Import,
    Include,
    Macro,
    Place,
    Reference,
    Statement,
    binding,
)
from dopa_ext.configuration.tidying import ASSIGNMENT, BARE_WORD, clean_lines

_MACRO = re.compile(r"(.+)/(?:gin\.)?macro")  # `NAME/macro` is gin's long form of `%NAME`.


class _Names(config_parser.ParserDelegate):
    """Makes our references and macros, with the aliases of imports spelt out."""

    def __init__(self, aliases: dict[str, str]) -> None:
        self.aliases = aliases

    def configurable_reference(self, name: str, evaluate: bool) -> Reference | Macro:
        if evaluate and (macro := _MACRO.fullmatch(name)):
            return Macro(macro[1])
        return Reference(self.spelt_out(name), evaluate)

    def macro(self, name: str) -> Macro:
        return Macro(name)

    def spelt_out(self, name: str) -> str:
        scope, slash, selector = name.rpartition("/")
        first, dot, rest = selector.partition(".")
        return f"{scope}{slash}{self.aliases.get(first, first) if dot else first}{dot}{rest}"


def parse(
    text: str, source: str, command_line: bool = False, aliases: dict[str, str] | None = None
) -> list[Statement]:
    """Gives the text's statements. `aliases` has those of earlier imports, and gains the text's."""
    names = _Names({} if aliases is None else aliases)
    statements: list[Statement] = []
    for number, line in clean_lines(text, source, bare_words=command_line):
        place = Place(source, None if command_line else number)
        try:
            parsed = config_parser.ConfigParser(line, names).parse_statement()
        except (SyntaxError, TypeError, tokenize.TokenError):
            raise place.error(_advice(line)) from None
        if isinstance(parsed, config_parser.BindingStatement):
            statements.append(_binding(parsed, names, place))
        elif isinstance(parsed, config_parser.IncludeStatement):
            statements.append(Include(parsed.filename, place))
        elif not isinstance(parsed, config_parser.ImportStatement):
            raise place.error(_advice(line))
        elif parsed.module != "__gin__.dynamic_registration":  # That feature is always on.
            statements.append(Import(parsed.module, place))
            if parsed.alias or parsed.is_from:
                names.aliases[parsed.bound_name()] = parsed.module
    return statements


def _binding(parsed: Any, names: _Names, place: Place) -> Binding:
    owner = f"{parsed.scope}/{parsed.selector}".removeprefix("/")
    if parsed.arg_name == "value" and (macro := _MACRO.fullmatch(owner)):
        return binding(macro[1], parsed.value, place)
    key = f"{names.spelt_out(owner)}.{parsed.arg_name}" if parsed.arg_name else owner
    return binding(key, parsed.value, place)


def _advice(line: str) -> str:
    if not (assignment := ASSIGNMENT.fullmatch(line)):
        return (
            f"cannot read `{_shown(line)}`. Write `Name.parameter = value`, "
            "`import module` or `include 'file.gin'`."
        )
    value = assignment[2]
    if re.match(r"[^(\[{]*,", value):
        return (
            f"`{_shown(value)}` has a comma outside brackets. Write numbers as 0.5 or "
            "10_000, and lists as [1, 2]."
        )
    hint = "Write a number (not a calculation), 'text', True, False, None, a list or @Name."
    if BARE_WORD.fullmatch(value):
        hint = f"Write '{value}' for text, or @{value} for a function or class."
    return f"cannot read the value `{_shown(value)}`. {hint}"


def _shown(text: str) -> str:
    return text if len(text) <= 80 else text[:77] + "..."


def config_values(text: str, source: str = "operative_config.gin") -> dict[str, Any]:
    """Gives the values in the text of an operative configuration, by keys such as 'Runner.seed'."""
    return {each.key: each.value for each in parse(text, source) if isinstance(each, Binding)}
