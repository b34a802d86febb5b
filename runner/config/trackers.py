"""Checking a config's trackers."""

from typing import Any

from runner.config.targets import construct, prepare
from runner.tracking.uris import without_password


def resolve_trackers(config: dict[str, Any]) -> list[str]:
    """Fix in `config` where each tracker writes. Returns the passwords' URIs, which it drops."""
    secrets = []
    for name, section in config["tracker"].items():
        tracker = construct(prepare(section, f"tracker.{name}"), f"tracker.{name}")
        for key, value in tracker.resolved().items():
            section[key] = without_password(value)
            if section[key] != value:
                secrets.append(value)
    return secrets
