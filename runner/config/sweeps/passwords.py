"""A sweep's files hold no password. Its jobs get them through the environment."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from runner.config.passwords import map_texts
from runner.tracking.uris import without_password

_VARIABLE = "RUNNER_SWEEP_PASSWORDS"


def known() -> dict[str, str]:
    """Each text that had a password, by what was left of it."""
    return dict(json.loads(os.environ.get(_VARIABLE, "{}")))


def hidden(value: Any) -> Any:
    """A copy without the passwords, which processes that start from now on can put back."""

    def hide(key: str, text: str) -> str:
        bare = without_password(text)
        if bare != text:
            os.environ[_VARIABLE] = json.dumps(known() | {bare: text})
        return bare

    return map_texts(hide, value)


def restored(value: Any) -> Any:
    full = known()
    return map_texts(lambda _, text: full.get(text, text), value)


@contextmanager
def forgotten_afterwards() -> Iterator[None]:
    try:
        yield
    finally:
        os.environ.pop(_VARIABLE, None)
