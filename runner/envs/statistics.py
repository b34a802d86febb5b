"""The running statistics by which wrappers scale observations or rewards, as plain data.

An agent has learnt on that scale, so they are saved with it.
"""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np

from runner.core.ownership import is_installed, is_users
from runner.envs.wrappers.layers import Env, layers

# By WRAPPER.ATTRIBUTE, such as NormalizeObservation.obs_rms: the mean, the variance and the count.
Statistics: TypeAlias = Mapping[str, Mapping[str, Any]]

_FIELDS = ("mean", "var", "count")  # as in the RunningMeanStd of Gymnasium and of its peers


def statistics_of(env: Env) -> dict[str, dict[str, Any]]:
    """Return a copy of the statistics that the env's layers hold."""
    return {
        name: {field: np.array(getattr(held, field)) for field in _FIELDS}
        for name, _, held in _holders(env)
    }


def observation_wrappers(env: Env) -> list[str]:
    """Return the names of the project's own observation wrappers that hold no such statistics."""
    known = [id(layer) for _, layer, _ in _holders(env)]
    return [
        type(layer).__name__
        for layer in layers(env)
        if isinstance(layer, gym.ObservationWrapper) and id(layer) not in known
        if is_users(module := type(layer).__module__)
        if not is_installed(getattr(sys.modules.get(module), "__file__", None))
    ]


def for_agent(trainer_state: Mapping[str, Any]) -> dict[str, Any]:
    """Return what an agent's file keeps of the first training env's wrappers."""
    match trainer_state:
        case {"collector": {"envs": {"envs": [{"statistics": _} as env, *_]}}}:
            return {"statistics": env["statistics"], "changed": _changed_in(env)}
    return {}  # it is offline, or its collector has no single envs


def _changed_in(env: Mapping[str, Any]) -> dict[str, list[str]]:
    changed: dict[str, list[str]] = {}
    for (layer, attribute), node in env.get("attributes", {}).get("changed", {}).items():
        is_generator = isinstance(node, tuple) and node[0] == "generator"
        if (name := layer.split()[0]) in env["observation_wrappers"] and not is_generator:
            changed.setdefault(name, []).append(attribute)
    return changed


def fits(saved: Statistics, name: str, present: Mapping[str, Any]) -> bool:
    """Return whether `saved` has statistics to put in the place of these."""
    return name in saved and np.shape(saved[name]["mean"]) == np.shape(present["mean"])


def freeze(env: Env, saved: Statistics) -> None:
    """Give the env's layers those of the statistics that fit, and stop their updates."""
    for name, layer, held in _holders(env):
        if fits(saved, name, vars(held)):
            for field in _FIELDS:
                setattr(held, field, np.array(saved[name][field])[()])
            if hasattr(type(layer), "update_running_mean"):
                layer.update_running_mean = False  # type: ignore[attr-defined]


def _holders(env: Env) -> Iterator[tuple[str, Env, Any]]:
    """Namesakes are numbered from the inside out."""
    names: list[str] = []
    for layer in reversed(list(layers(env))):
        for attribute, held in vars(layer).items():
            fields = getattr(held, "__dict__", {})
            if all(
                isinstance(fields.get(f), int | float | np.ndarray | np.number) for f in _FIELDS
            ):
                names.append(name := f"{type(layer).__name__}.{attribute}")
                count = names.count(name)
                yield name if count == 1 else f"{name} {count}", layer, held
