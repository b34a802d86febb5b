"""Checking a config's trackers."""

from runner.config.schema import Config
from runner.config.targets import construct, prepare, with_typed_numbers
from runner.core.passwords import hide


def with_resolved_trackers(config: Config) -> Config:
    """Return the config with the place where each tracker writes, which may come from outside."""
    sections = {}
    for name, section in config["tracker"].items():
        tracker = construct(prepare(section, f"tracker.{name}"), f"tracker.{name}")
        sections[name] = with_typed_numbers(section) | hide(tracker.resolved())
    return config | {"tracker": sections}
