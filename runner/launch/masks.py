"""Settles `env.action_mask=auto`."""

import logging
from collections.abc import Mapping
from typing import Any

from runner.config.schema import Config
from runner.core.spaces.masks import MASK
from runner.datasets.reading import env_of
from runner.envs.wrappers.masks import MASK_METHOD
from runner.launch.saved import SavedRun

log = logging.getLogger(__name__)


def mask_setting(config: Config, first_info: Mapping[str, Any]) -> bool | str:
    """Return the value of `env.action_mask` for an env whose first reset gave this info."""
    if MASK_METHOD not in first_info:
        return MASK in first_info
    if part := _made_without_masks(config):
        log.warning(
            f"This run ignores the env's {MASK_METHOD}(), since {part} may not fit observations "
            "that hold a mask. env.action_mask=method obeys it."
        )
    return False if part else "method"


def _made_without_masks(config: Config) -> str | None:
    """Return a part of the run that expects the env's observations as they are."""

    if not config["policy"]["_target_"].startswith("runner."):
        return "your own policy class"
    for name in (config.get("dataset"), (config.get("buffer") or {}).get("load")):
        if isinstance(name, str) and not _had_masks(env_of(name)):
            return name
    source: str | None = config.get("init_from")
    return source if source and not _had_masks(SavedRun.find(source).as_saved()) else None


def _had_masks(origin: dict[str, Any] | None) -> bool:
    return origin is not None and origin["env"].get("action_mask") in (True, "method")
