"""Gives PACKAGE:ID, or an older Atari id, the wrappers of its family.

Such a command may do its own preprocessing, under the very names that the family would take. So
the family comes after Hydra has composed the config, and only where that has none.
"""

import logging
from collections.abc import Mapping
from typing import Any

import hydra
from omegaconf import OmegaConf

from runner.config.families import late_family
from runner.config.sources import own_hydra

log = logging.getLogger(__name__)

_OWN_PREPROCESSING = {"obs_type", "frameskip", "frame_skip", "screen_format", "screen_resolution"}


def with_family(config: dict[str, Any], choices: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config with what the family of its `env=` brings."""
    env, choice = config.get("env"), choices.get("env")
    if not (choice and isinstance(env, dict) and env.get("id") == choice):
        return config
    if not (family := late_family(choice)) or choices.get("env/family"):
        return config
    with own_hydra():
        brought: Any = OmegaConf.to_container(hydra.compose(f"env/family/{family}"))
    if not brought.get("wrapper"):
        return config
    kwargs = env.get("kwargs") or {}
    if config.get("wrapper") or _OWN_PREPROCESSING & set(kwargs):
        log.info(
            f"{choice} has wrappers or frames of your choice, so it does not get "
            f"{', '.join(brought['wrapper'])}. List any that you want in wrapper=[...]."
        )
        return config
    kwargs = (brought.get("env") or {}).get("kwargs", {}) | kwargs
    return config | {"env": env | {"kwargs": kwargs}, "wrapper": brought["wrapper"]}
