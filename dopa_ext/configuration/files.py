"""Finds and decodes gin files, and follows their includes."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from dopa_ext.configuration.statements import Binding, Import, Include, Place, Statement
from dopa_ext.configuration.syntax import parse
from dopa_ext.core.errors import ConfigError, suggest

MAX_FILE_BYTES = 1_000_000
MAX_INCLUDE_DEPTH = 20
MAX_FILES = 200

_PACKAGE = Path(__file__).resolve().parent.parent
# This folder holds configs/. It is the package in a wheel, and its parent in a checkout.
SHIPPED_ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[mK]")  # Text saved from a terminal may have these.
Parser = Callable[[str, str], list[Statement]]  # A parser takes a file's text and its name.


def read_statements(
    gin_files: Sequence[str | os.PathLike[str]],
    gin_bindings: Sequence[str],
    parse_file: Parser = parse,
) -> list[Binding | Import]:
    """Gives every statement, in the order in which it applies."""
    reader = _Reader(parse_file)
    statements = [s for name in gin_files for s in reader.file(os.fspath(name), None, ())]
    aliases: dict[str, str] = {}
    for text in gin_bindings:
        parsed = parse(text, command_line_source(text), command_line=True, aliases=aliases)
        statements += reader.expand(parsed, ())
    return statements


class _Reader:
    def __init__(self, parse_file: Parser) -> None:
        self._parse, self._files_read = parse_file, 0

    def file(
        self, name: str, place: Place | None, chain: tuple[Path, ...]
    ) -> list[Binding | Import]:
        path, where = _find(name, place, chain), place or Place(name)
        self._files_read += 1
        if path.resolve() in [each.resolve() for each in chain]:
            cycle = " -> ".join(each.name for each in (*chain, path))
            raise where.error(f"these files include each other: {cycle}. Remove one include.")
        if len(chain) >= MAX_INCLUDE_DEPTH or self._files_read > MAX_FILES:
            raise where.error(
                f"includes may nest {MAX_INCLUDE_DEPTH} deep and read {MAX_FILES} files in all. "
                "Merge some of them."
            )
        text = _COLOUR_CODE.sub("", _read_text(path))
        if not text.strip():
            raise ConfigError(f"{path} is empty. Save it again, or leave it out.")
        return list(self.expand(self._parse(text, str(path)), (*chain, path)))

    def expand(
        self, statements: list[Statement], chain: tuple[Path, ...]
    ) -> Iterator[Binding | Import]:
        for statement in statements:
            if isinstance(statement, Include):
                yield from self.file(statement.path, statement.place, chain)
            else:
                yield statement


def _find(name: str, place: Place | None, chain: tuple[Path, ...]) -> Path:
    including = chain[-1].resolve() if chain else None
    folders = [Path(), *(including.parents if including else ()), SHIPPED_ROOT]
    candidates = [folder / os.path.expanduser(name) for folder in folders]
    found = [path for path in candidates if os.path.exists(path) and not path.is_dir()]
    # A local copy may include the shipped file whose name it has.
    others = [path for path in found if path.resolve() != including]
    if found:
        return (others or found)[0]
    shipped = [str(p.relative_to(SHIPPED_ROOT)) for p in SHIPPED_ROOT.glob("configs/**/*.gin")]
    nearby = [str(path) for path in Path(name).parent.glob("*.gin")]
    hint = suggest(name, shipped + nearby, "Shipped files have names like configs/dqn/atari.gin.")
    message = f"there is no gin file '{name}'. {hint}"
    raise place.error(message) if place else ConfigError(message)


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is over {MAX_FILE_BYTES:,} bytes. Is it a gin file?")
        # This finds UTF-8, -16 or -32. A statistical detector would misread some short files.
        return data.decode(json.detect_encoding(data), "surrogateescape")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is damaged, or no text. Save it again as UTF-8.") from None


def command_line_source(binding: str) -> str:
    return f"--gin_bindings {binding!r}"
