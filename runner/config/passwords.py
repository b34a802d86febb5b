"""Notes which texts of a config had a password, and gives it back to them on a resume."""

import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.core import trees
from runner.core.errors import UsageError
from runner.core.passwords import Redacted, complete, hide

log = logging.getLogger(__name__)

# What is left of each text that had a password, and its interpolation, if that is safe to keep.
Removed: TypeAlias = dict[str, str | None]

_VARIABLE = re.compile(r"\$\{oc\.env:\w+\}")


def removed_from(config: dict[str, Any], unresolved: Any) -> Removed:
    """Return what saving this config will leave out. A tracker can do without, and sync later."""
    written, removed = dict(trees.walk(unresolved)), Removed()
    for key, text in trees.walk(config):
        if isinstance(text, Redacted) and not key.startswith("tracker."):
            rest = _VARIABLE.sub("", template := written.get(key, ""))
            is_safe = rest != template and "${" not in rest and not re.search(r"://.*:[^/]+@", rest)
            removed[text] = template if is_safe else None
    return removed


def from_environment(value: Any, key: str) -> Any:
    """Return the value with each ${oc.env:NAME} filled in, and its passwords hidden."""

    def fill(text: str) -> str:
        try:
            return str(OmegaConf.create({"text": text}).text) if "${oc.env:" in text else text
        except OmegaConfBaseException as error:
            raise UsageError(f"{key}={text}: {str(error).splitlines()[0]}") from error

    return hide(trees.mapped(str, fill, value))


def with_passwords(
    config: dict[str, Any],
    removed: Mapping[str, str | None],
    sections: Iterable[str],
    secrets: Iterable[str] = (),
) -> tuple[dict[str, Any], list[str]]:
    """Return the config with these sections' passwords, from `secrets` or the environment.

    A missing one is an error, but a callback may do without. Its key is returned too.
    """
    part = complete({name: config[name] for name in sections if name != "tracker"}, secrets)
    found, lacking = {}, []
    for key, text in trees.walk(part):
        if type(text) is not str or text not in removed:
            continue
        if template := removed[text]:
            found[text] = from_environment(template, key)
            continue
        message = (
            f"{key} had a password, which is never saved. Give {key}= again, with its password. "
            "A run that was started with ${oc.env:NAME} in the password's place reads it from "
            "the environment."
        )
        if not key.startswith("callbacks."):
            raise UsageError(message)
        log.warning(message)
        lacking.append(key)
    part = trees.mapped(str, lambda t: found.get(t, t) if type(t) is str else t, part)
    return config | part, lacking
