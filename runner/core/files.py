"""Writing files so that a kill leaves the old one or the new one, never a part."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner.core.errors import UsageError

FORMAT_VERSION = 1
PARTIAL_SUFFIX = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which is synced and renamed to `path` if the block succeeds."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def writing(what: str, cure: str) -> Iterator[None]:
    """Turn the system's refusal to write, inside the block, into a UsageError."""
    try:
        yield
    except OSError as error:
        if error.errno is None:  # not the system's: Hydra has errors of this class
            raise
        raise UsageError(f"{what} cannot be written: {error}. {cure}") from error


def write_text(path: Path, text: str) -> None:
    """Replace a file with this text, atomically."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Replace a file with this content and the format version, atomically."""
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Return what `write_json` wrote. Refuse a file that is damaged or too new."""
    try:
        content = {**json.loads(path.read_bytes())}
        check_version(content.pop("format_version", FORMAT_VERSION), path)
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}") from error
    return content


def check_version(version: int, path: Path) -> None:
    """Refuse a file whose format is newer than this runner."""
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {version}, and this runner reads up to "
            f"{FORMAT_VERSION}. Upgrade the runner from its checkout: git pull && pip install ."
        )
