"""MuJoCo repeats a model's warnings for every copy of an env, and appends them to a file."""

import functools
import importlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import gymnasium as gym

log = logging.getLogger(__name__)


@functools.cache
def _warn_once(text: str) -> None:
    log.warning("MuJoCo: %s", text)


@contextmanager
def model_warnings_once(name: str) -> Iterator[None]:
    """Log each of MuJoCo's warnings once while an env is made.

    Its steps' warnings stay as they are.
    """
    spec = gym.registry.get(name)
    if spec is None or not str(spec.entry_point).startswith("gymnasium.envs.mujoco"):
        yield
        return
    importlib.import_module("gymnasium.envs.mujoco")  # its error says what is missing
    mujoco = importlib.import_module("mujoco")
    earlier = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(_warn_once)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(earlier)
