"""No file holds the password of a URL in a config. This notes where one was, and puts it back."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.errors import UsageError
from runner.tracking.uris import without_password

log = logging.getLogger(__name__)

# What is left of each text that had a password, and its interpolation, if that is safe to keep.
Removed: TypeAlias = dict[str, str | None]

_VARIABLE = re.compile(r"\$\{oc\.env:\w+\}")


def map_texts(change: Callable[[str, str], str], value: Any, key: str = "") -> Any:
    """Return a copy in which `change(key, text)` has replaced each text."""
    if isinstance(value, dict):
        return {k: map_texts(change, v, f"{key}.{k}".lstrip(".")) for k, v in value.items()}
    if isinstance(value, list):
        return [map_texts(change, v, f"{key}.{n}") for n, v in enumerate(value)]
    return change(key, value) if isinstance(value, str) else value


def texts_in(value: Any) -> dict[str, str]:
    found: dict[str, str] = {}
    map_texts(found.setdefault, value)
    return found


def stripped(value: Any) -> Any:
    return map_texts(lambda _, text: without_password(text), value)


def removed_from(config: dict[str, Any], unresolved: Any) -> Removed:
    """Return what saving this config will leave out. A tracker can do without, and sync later."""
    written, removed = texts_in(unresolved), Removed()
    for key, text in texts_in(config).items():
        if without_password(text) != text and not key.startswith("tracker."):
            rest = _VARIABLE.sub("", template := written.get(key, ""))
            is_safe = rest != template and "${" not in rest and not re.search(r"://.*:[^/]+@", rest)
            removed[without_password(text)] = template if is_safe else None
    return removed


def resolved(key: str, text: str) -> str:
    """Return the text with the environment's values in place of each ${oc.env:NAME}."""
    try:
        return str(OmegaConf.create({"text": text}).text) if "${oc.env:" in text else text
    except OmegaConfBaseException as error:
        raise UsageError(f"{key}={text}: {str(error).splitlines()[0]}") from error


def put_back(
    config: dict[str, Any],
    removed: Mapping[str, str | None],
    sections: Iterable[str],
    known: Iterable[str] = (),
) -> list[str]:
    """Give these sections their passwords again, from the `known` texts or the environment.

    A missing one is an error, but a callback may do without. Return the keys that do.
    """
    lacking = []
    full = {without_password(text): text for text in known if without_password(text) != text}

    def complete(key: str, text: str) -> str:
        if text in full or text not in removed:
            return full.get(text, text)
        if template := removed[text]:
            return resolved(key, template)
        message = (
            f"{key} had a password, which is never saved. Give {key}= again, with its password. "
            "A run that was started with ${oc.env:NAME} in the password's place reads it from "
            "the environment."
        )
        if not key.startswith("callbacks."):
            raise UsageError(message)
        log.warning(message)
        lacking.append(key)
        return text

    for name in sections:
        if name in config and name != "tracker":
            config[name] = map_texts(complete, config[name], name)
    return lacking
