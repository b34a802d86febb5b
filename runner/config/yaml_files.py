"""Reads a YAML file as people save it, and refuses one that would be misread or never end."""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from runner.config.numbers import doubt_of_count, doubt_of_yaml
from runner.core.errors import UsageError

SUFFIXES = (".yaml", ".yml", ".YAML", ".YML")
MOST_BYTES = 1_000_000
MOST_VALUES = 50_000
MOST_LEVELS = 32
# What looks like a space, or like nothing, but is a letter to YAML. Web pages and chats leave them.
_FALSE_SPACE = "[\u00a0\u2000-\u200d\u202f\u205f\u2060\u3000\ufeff]"
_IN_SYNTAX = re.compile(rf"(?:^ *-?|:)({_FALSE_SPACE})|({_FALSE_SPACE})$", re.MULTILINE)
_CURLY_QUOTES = re.compile("[\u201c\u201e\u2018].*[\u201c\u201d\u2019]")


def read_text(file: Path) -> str:
    """Return a YAML file's text, once it is known to be safe to load."""
    try:
        if file.stat().st_size > MOST_BYTES:
            raise UsageError(f"{file} is larger than {MOST_BYTES:,} bytes.")
        content = file.read_bytes()
        text = content.decode(yaml.reader.Reader(content).encoding).removeprefix("\ufeff")
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.") from error
    except (UnicodeError, yaml.reader.ReaderError) as error:
        raise UsageError(f"{file} is not UTF-8 text. Save it with that encoding.") from error
    try:
        _Scan(file).check(text)
    except yaml.YAMLError as error:
        if found := _IN_SYNTAX.search(text):
            line = text.count("\n", 0, found.start())
            raise _at(file, line, _false_space(found)) from error
        raise UsageError(f"{file} cannot be read: {error}") from error
    return text


def _at(file: Path, line: int, problem: str) -> UsageError:
    return UsageError(f"{file}, line {line + 1}: {problem}")


def _false_space(found: re.Match[str]) -> str:
    code = ord(found[1] or found[2])
    return f"it has a no-break or invisible space (U+{code:04X}). Type a plain one in its place."


@dataclass
class _Size:
    """What a value comes to once its aliases are written out."""

    values: int = 1
    characters: int = 0
    levels: int = 0


@dataclass
class _Collection:
    """A list or a dict whose end has not come yet."""

    key: str
    anchor: str | None
    is_dict: bool
    size: _Size
    name: str | None = None  # in a dict, the key whose value comes next


class _Scan:
    """Follows the parser's events, so that nothing is built or expanded in order to be measured."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._open = [_Collection("", None, False, _Size())]
        self._anchors: dict[str, _Size] = {}

    def check(self, text: str) -> None:
        for event in yaml.parse(text, yaml.SafeLoader):
            if problem := self._take(event):
                assert event.start_mark
                raise _at(self._file, event.start_mark.line, problem)

    def _take(self, event: yaml.Event) -> str | None:
        """Take one event into account, and return what is wrong with it."""
        parent = self._open[-1]
        key = parent.key if parent.name is None else f"{parent.key}.{parent.name}"
        match event:
            case yaml.CollectionStartEvent():
                is_dict = isinstance(event, yaml.MappingStartEvent)
                self._open.append(_Collection(key, event.anchor, is_dict, _Size()))
                return _too_large(_Size(levels=len(self._open) - 1))
            case yaml.CollectionEndEvent():
                return self._add(self._open.pop().size, parent.anchor)
            case yaml.AliasEvent():
                if event.anchor not in self._anchors:
                    return f"*{event.anchor} names no value that has ended before it."
                return self._add(self._anchors[event.anchor], None)
            case yaml.ScalarEvent():
                is_key = parent.is_dict and parent.name is None
                doubt = None if is_key else doubt_of_count(key, event.value)
                if event.implicit[0]:  # neither quoted nor tagged
                    doubt = doubt or _doubt_of_plain(event.value)
                return doubt or self._add(_Size(1, len(event.value)), event.anchor, event.value)
        return None

    def _add(self, size: _Size, anchor: str | None, text: str = "") -> str | None:
        parent = self._open[-1]
        if anchor:
            self._anchors[anchor] = size
        if parent.is_dict:
            parent.name = text if parent.name is None else None
        parent.size.values += size.values
        parent.size.characters += size.characters
        parent.size.levels = max(parent.size.levels, size.levels + (len(self._open) > 1))
        return _too_large(parent.size)


def _too_large(size: _Size) -> str | None:
    if size.levels > MOST_LEVELS:
        return f"it is nested more than {MOST_LEVELS} levels deep."
    if size.values > MOST_VALUES or size.characters > MOST_BYTES:
        return (
            f"with any aliases written out, it holds over {MOST_VALUES:,} values or "
            f"{MOST_BYTES:,} characters. Keep data in a file of its own, and give its path."
        )
    return None


def _doubt_of_plain(text: str) -> str | None:
    if found := _IN_SYNTAX.search(text):
        return _false_space(found)
    if _CURLY_QUOTES.fullmatch(text):
        return f"{text} has curly quotes, which YAML keeps in the value. Type straight ones."
    return doubt_of_yaml(text)
