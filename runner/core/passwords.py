"""Keeps the passwords of URLs out of files and messages.

A password is hidden where a config enters the program, and revealed only to the constructor that
takes it. All the code between may print, compare and save the config freely.
"""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from runner.core import trees

_DATABASE = r"\b(?:postgres(?:ql)?|mysql|mssql)(?:\+\w+)?://"
# Each pattern, and what is left of it. SQLAlchemy takes an @ in a user's name, and a / or a space
# in a password. It also hands a database's driver whatever follows the `?`.
_PASSWORDS = (
    (re.compile(rf"({_DATABASE}[^\s?]*\?(?:\S*?&)??)(?:password|pwd)=[^\s&]*&?", re.I), r"\1"),
    (re.compile(rf"({_DATABASE}[^\s:/]*):(?:\S*|(?!\d+\b)[^@\n]*)@"), r"\1@"),
    (re.compile(r"(\w://[^\s:/@]*):[^\s/]*@"), r"\1@"),
)


class Redacted(str):
    """A text without its passwords. `full` has them."""

    full: str


yaml.SafeDumper.add_representer(Redacted, yaml.SafeDumper.represent_str)


def redact(text: str) -> str:
    """Return the text without any URL's password: as a Redacted, if it had one."""
    bare = text
    for pattern, rest in _PASSWORDS if "://" in text else ():
        bare = pattern.sub(rest, bare)
    if bare == text:
        return text
    redacted = Redacted(bare)
    redacted.full = text
    return redacted


def hide(tree: Any) -> Any:
    """Return a copy in which each text is redacted."""
    return trees.mapped(str, redact, tree)


def reveal(tree: Any) -> Any:
    """Return a copy in which each redacted text has its passwords again."""
    return trees.mapped(Redacted, lambda text: text.full, tree)


def secrets_in(tree: Any) -> list[str]:
    """Return in full each text that has a password, whether it is hidden or not."""
    return [text.full for text in trees.find(Redacted, hide(tree))]


def complete(tree: Any, secrets: Iterable[str]) -> Any:
    """Return a copy in which each text that is one of `secrets`, but for its password, has it."""
    known: dict[str, str] = {text: text for text in trees.find(Redacted, hide(list(secrets)))}
    return trees.mapped(
        str, lambda text: text if isinstance(text, Redacted) else known.get(text, text), tree
    )
