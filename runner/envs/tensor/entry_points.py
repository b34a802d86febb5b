"""Makes Gymnasium envs from entry points that may be TensorEnvs, which `gymnasium.make` refuses.

Env workers use this, so it imports torch only for an env that has done so already.
"""

import dataclasses
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec


def makeable(env_id: str) -> str | EnvSpec:
    """Return what `gymnasium.make` takes: the id, or for a TensorEnv a spec that adapts it."""
    module, _, env_id_alone = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    namespace, name, version = registration.parse_env_id(env_id_alone)
    if version is None:
        version = registration.find_highest_version(namespace, name)
    spec = gym.registry.get(registration.get_env_id(namespace, name, version))
    if spec is None:
        return env_id
    entry = spec.entry_point
    maker: Any = registration.load_env_creator(entry) if isinstance(entry, str) else entry
    if not _is_tensor_class(maker):
        return env_id
    return dataclasses.replace(spec, entry_point=functools.partial(make_adapted, maker))


def make_adapted(maker: Callable[..., Any], /, **kwargs: Any) -> Any:
    """Call an env's class or factory. If it gives a TensorEnv, return a Gymnasium env of that."""
    render_mode = kwargs.get("render_mode")
    if _is_tensor_class(maker):
        kwargs.pop("render_mode", None)
    env = maker(**kwargs)
    if not _is_tensor_class(type(env)):
        return env
    from runner.envs.tensor.single import SingleEnv

    return SingleEnv(env, render_mode)


def _is_tensor_class(maker: Any) -> bool:
    while isinstance(maker, functools.partial):
        maker = maker.func
    base = sys.modules.get("runner.envs.tensor.base")
    return base is not None and isinstance(maker, type) and issubclass(maker, base.TensorEnv)
