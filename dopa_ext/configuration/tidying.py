"""Turns gin text as people type and paste it into one clean line for each statement."""

import re
from collections.abc import Iterator

from dopa_ext.configuration.statements import Place

MAX_NESTING = 20

_NAME = r"[A-Za-z_][\w.]*(?:/[A-Za-z_][\w.]*)*"
_STRING = r"""[rRbBuU]{0,2}(?:'''.*?'''|\"\"\".*?\"\"\"|'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_TOKEN = re.compile(
    rf"(?P<string>{_STRING})"
    r"""|(?P<curly>['\u2018\u2019][^'\u2018\u2019\n]*['\u2018\u2019]"""
    r"""|["\u201c\u201d\u201e][^"\u201c\u201d\n]*["\u201c\u201d])"""
    r"|(?P<comment>#[^\n]*)|(?P<joint>\\\n)|\w+|.",
    re.DOTALL,
)
# Inside a value, this matches what stays as it is, a needless plus sign, or a word.
_VALUE_PART = re.compile(
    rf"{_STRING}|[@%]\s*{_NAME}|\.?\d[\w.]*(?:(?<=[eE])[+-]\d+)?|(?P<plus>\+)|(?P<word>\w+)",
    re.DOTALL,
)
_LOOKALIKES = {"\u2212": "-", "\u2013": "-", "\ufeff": "", "\u200b": "", "\x1a": ""}
# Windows' code pages write quotes, a dash and a hard space as bytes that UTF-8 leaves undecoded.
_WINDOWS = str.maketrans("\udc91\udc92\udc93\udc94\udc96\udca0", "\u2018\u2019\u201c\u201d- ")
_UNDECODED = re.compile("[\udc80-\udcff]")
_WORDS = {"true": "True", "false": "False", "none": "None", "inf": "1e999"}
BARE_WORD = re.compile(r"[A-Za-z_][\w\-./:]*")
ASSIGNMENT = re.compile(rf"({_NAME})\s*=(?!=)\s*(.*)", re.DOTALL)


def clean_lines(text: str, source: str, bare_words: bool) -> Iterator[tuple[int, str]]:
    """Yields each statement with its line number. A block's bindings get its name in front.

    With `bare_words`, a word without quotes is text, as a shell leaves it.
    """
    block = ""
    for number, line in _logical_lines(text, source):
        if _UNDECODED.search(line):
            raise Place(source, number).error(
                "this text is not UTF-8, so its letters are unclear. Save the file as UTF-8."
            )
        indented, line = line[0] == " ", line.strip().removesuffix(";").strip()
        if header := re.fullmatch(rf"({_NAME})\s*:", line):
            block = header[1]
            continue
        block = block if indented else ""
        if match := ASSIGNMENT.fullmatch(line):
            key = f"{block}.{match[1]}" if block and "." not in match[1] else match[1]
            line = f"{key} = {_clean_value(match[2], bare_words)}"
        elif line.startswith("include"):
            line = re.sub(r"\\+", "/", line)  # A Windows path has backslashes.
        yield number, line


def _clean_value(text: str, bare_words: bool) -> str:
    def clean(part: re.Match[str]) -> str:
        if word := part["word"]:
            return _WORDS.get(word.lower(), repr(word) if bare_words else word)
        is_sign = part["plus"] and text[: part.start()].rstrip()[-1:] in "([{,:"
        return "" if is_sign else part[0]

    if bare_words and BARE_WORD.fullmatch(text) and text.lower() not in _WORDS:
        return repr(text)
    return _VALUE_PART.sub(clean, text)


def _logical_lines(text: str, source: str) -> Iterator[tuple[int, str]]:
    """Yields lines without comments, joined inside brackets, with ASCII quotes and dashes."""
    line, first, depth = 1, 1, 0
    pieces: list[str] = []
    for token in _TOKEN.finditer(re.sub(r"\r\n?", "\n", text.translate(_WINDOWS)) + "\n"):
        piece, kind = token[0], token.lastgroup
        line += piece.count("\n")
        if piece == "\n" and depth <= 0:
            if "".join(pieces).strip():
                yield first, "".join(pieces)
            first, depth, pieces = line, 0, []
        elif kind == "curly":
            pieces.append(piece if _UNDECODED.search(piece) else repr(piece[1:-1]))
        elif kind != "comment":
            depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
            if depth > MAX_NESTING:
                raise Place(source, line).error(
                    f"brackets nest more than {MAX_NESTING} deep. Use a flatter value."
                )
            if kind == "joint" or piece.isspace():
                piece = " "
            pieces.append(_LOOKALIKES.get(piece, piece))
    if depth > 0:
        raise Place(source, first).error("a bracket is never closed. Close it.")
