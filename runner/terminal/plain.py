"""Tables as plain lines that are never cut or wrapped, so that they can be piped and pasted."""

import json
import os
import shlex
import sys
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from runner.core.passwords import redact
from runner.terminal import console


def setting(value: Any) -> str:
    """Return a setting's value as it is typed in an override."""
    if isinstance(value, str):
        return value
    return json.dumps(value, default=str, ensure_ascii=False, separators=(",", ":"))


def folder(path: Path) -> str:
    """Return a folder as one word that a shell reads back as that folder."""
    text = console.short(path)
    text = f"./{text}" if text.startswith("-") else text
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(text)
    )
    return f"$'{''.join(escaped)}'"


def printable(text: str) -> str:
    """Return the text with escapes for the characters that a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Return a line for each row. The columns at the places in `right` are flush right."""
    columns = []
    for place, texts in enumerate(zip(*rows, strict=True)):
        cells = [printable(redact(text) if "://" in text else text) for text in texts]
        widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
        widest = max(widths)
        padded = zip(cells, (" " * (widest - width) for width in widths), strict=True)
        columns.append([gap + cell if place in right else cell + gap for cell, gap in padded])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def print_lines(lines: Iterable[str]) -> None:
    """Print the lines, with escapes for what the terminal's encoding lacks."""
    text, encoding = "".join(f"{line}\n" for line in lines), sys.stdout.encoding or "utf-8"
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
