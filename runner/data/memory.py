"""Refusing an allocation that the machine cannot hold, before the system kills the process."""

import psutil

from runner.errors import UsageError


def check_fits(nbytes: int, what: str, cure: str) -> None:
    total = psutil.virtual_memory().total
    if nbytes > total:
        raise UsageError(
            f"{what} needs {nbytes / 1e9:,.1f} GB; this machine has {total / 1e9:,.1f} GB. {cure}"
        )
