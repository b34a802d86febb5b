"""Gives an id that is written PACKAGE:ID the wrappers of its family.

Such a command may do its own preprocessing, under the very names that the family would take. So
the family comes after Hydra has composed the config, and only where that has none.
"""

import logging
from typing import Any

import hydra
from omegaconf import OmegaConf

from runner.config.families import family_of_any
from runner.config.sources import own_hydra

log = logging.getLogger(__name__)

_OWN_PREPROCESSING = {"obs_type", "frameskip", "frame_skip", "screen_format", "screen_resolution"}


def with_family(config: dict[str, Any], choice: str | None) -> dict[str, Any]:
    """Return the config with what the family of its `env=` brings."""
    env = config.get("env")
    if not (choice and ":" in choice and isinstance(env, dict) and env.get("id") == choice):
        return config
    if not (family := family_of_any(choice)):
        return config
    with own_hydra():
        brought: Any = OmegaConf.to_container(hydra.compose(f"env/family/{family}"))
    if not brought.get("wrapper"):
        return config
    kwargs = env.get("kwargs") or {}
    if config.get("wrapper") or _OWN_PREPROCESSING & set(kwargs):
        log.info(
            f"{choice} has wrappers or frames of your choice, so it does not get "
            f"{', '.join(brought['wrapper'])}. env={choice.rpartition(':')[2]} always does."
        )
        return config
    kwargs = (brought.get("env") or {}).get("kwargs", {}) | kwargs
    return config | {"env": env | {"kwargs": kwargs}, "wrapper": brought["wrapper"]}
