"""What an env's class or factory does, as a digest, and whether its modules still do the same.

The copy of an env only names the user's modules. So the digest covers their code and values too,
and each process that loads the copy compares its own modules with that record.
"""

import logging
from typing import Any, NamedTuple

from runner.attributes.digest import Digest
from runner.attributes.pickling import PYTHON
from runner.attributes.reach import Reach, digest_now, source_digest
from runner.core.errors import ExplainedError, UsageError, describe_error
from runner.core.passwords import redact
from runner.envs.factory import defining_module

log = logging.getLogger(__name__)

_agreed: set[tuple[str, str]] = set()  # the values that this process has had, by their digests


class Imports(NamedTuple):
    """The digests of the user's modules that an env uses, and of the values that it reads there."""

    sources: dict[str, str]
    values: dict[str, str]
    python: str = PYTHON

    def check(self, env_id: str, *, warns: bool) -> None:
        """Warn of a module that was edited since, and refuse one that holds other values."""
        edited = [name for name, old in self.sources.items() if source_digest(name) != old]
        # Another Python builds enums and dataclasses differently, so their digests say nothing.
        values = self.values if self.python == PYTHON else {}
        other = {(name, old) for name, old in values.items() if digest_now(name) != old}
        _agreed.update(values.items() - other)
        names = ", ".join(sorted(name.replace(":", ".") for name, _ in other))
        if other and not edited and not other <= _agreed:  # an earlier job may have moved those
            raise UsageError(
                f"{env_id} was given with another value of {names} than this process has. Was "
                "it set from a cell or a script, or edited and not reloaded? A module's values are "
                "not copied. Write it into the module's file and reload that, or pass it to the "
                "env in env.kwargs or a functools.partial."
            )
        changed = [f"the code of {name}" for name in edited] + [names] * bool(other)
        if changed and warns:
            log.warning(
                f"Since {env_id} got its id, this has changed: {', '.join(changed)}. "
                "Results from here on may be those of another env."
            )


def fingerprint(make_env: Any) -> tuple[str, Imports]:
    """Return the digest and what it covers of modules, or raise a UsageError with the obstacle."""
    digest = _CheckedDigest()
    try:
        digest.add(make_env)
    except Exception as error:  # an object may refuse to be pickled in any way
        what = f"it uses `{digest.names[-1]}`" if digest.names else "it holds an object"
        if isinstance(error, ExplainedError):
            raise UsageError(f"{what}, {error}") from None
        raise UsageError(
            f"{what}, which cannot be pickled ({describe_error(error)}). Create that inside the "
            "env's __init__, or move the env into a module."
        ) from error
    for name in dict.fromkeys(digest.generators):
        log.warning(
            f"The env's random generator `{name}` is copied, so it draws the same numbers for "
            "every seed and in every worker. Draw from self.np_random instead."
        )
    reach = Reach(digest.imported, digest.code, imports=True)
    if reach.stale:
        raise UsageError(
            f"the file of {min(reach.stale)} was edited after its import, so this process still "
            "has the old code. Reload that module and those that import from it "
            "(importlib.reload), or restart Python."
        )
    imports = Imports(dict(sorted(reach.sources.items())), dict(sorted(reach.values.items())))
    digest.hash.update(repr(imports).encode())
    return digest.hash.hexdigest(), imports


class _CheckedDigest(Digest):
    def _add_text(self, text: str) -> None:
        _check_text(text)
        super()._add_text(text)


def _check_text(text: str) -> None:
    if redact(text) != text:
        raise UsageError(
            "a URL with a password, and no password is saved. Pass it in env.kwargs, or read it "
            "from os.environ."
        )
    if is_registered_in_main(text):
        raise UsageError(
            f"the id {text}, which only this process has registered. Call its class instead."
        )


def is_registered_in_main(env_id: str) -> bool:
    """Return whether the id's env is defined in the running script or notebook."""
    return defining_module(env_id) == "__main__"
