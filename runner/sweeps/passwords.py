"""A sweep's files hold no password, so its jobs get them through the environment."""

import json
import os
from typing import Any

from runner.core.errors import UsageError
from runner.core.passwords import redact, secrets_in

_VARIABLE = "RUNNER_SWEEP_PASSWORDS"


def shared() -> list[str]:
    """Return each text that has been shared, with its password."""
    return list(json.loads(os.environ.get(_VARIABLE, "[]")))


def share(config: Any) -> None:
    """Pass the config's passwords to the processes that start from now on."""
    # A job fills in ${oc.env:NAME} for itself.
    secrets = {*shared(), *(text for text in secrets_in(config) if "${" not in text)}
    if len(set(map(redact, secrets))) < len(secrets):
        raise UsageError("A sweep cannot tell apart two URLs that differ only in their passwords.")
    os.environ[_VARIABLE] = json.dumps(sorted(secrets))


def forget() -> None:
    """Take all that has been shared out of the environment again."""
    os.environ.pop(_VARIABLE, None)
