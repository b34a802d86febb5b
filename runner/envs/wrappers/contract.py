"""Gymnasium's contract, held at the env itself, beneath the wrappers that would trip over it."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Sized
from typing import Any

import gymnasium as gym
import numpy as np

from runner.attributes.digest import Digest
from runner.core.errors import TrainingError
from runner.core.spaces.conformance import MisfitError, checker
from runner.envs.wrappers.layers import Env, Outcome, Passive, layers

_RESET = "reset(self, *, seed=None, options=None) returns (observation, info)"
_STEP = "step returns (observation, reward, terminated, truncated, info)"
_ADDED = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing)


def name_of(env: Env) -> str:
    """Return the env's id, or else the name of its class."""
    spec = env.unwrapped.spec
    return spec.id if spec else type(env.unwrapped).__name__


def hold_to_contract(env: Env) -> Env:
    """Return the env with a Contract beneath the wrappers that `gymnasium.make` has added."""
    if type(env) in _ADDED:
        env.env = hold_to_contract(env.env)  # type: ignore[attr-defined]
        return env
    return Contract(env)


class Contract(Passive):
    """Names the old Gym's forms, and takes None for an info and an array of one for a reward."""

    gives_vectors = False  # as its rewards
    _last_obs: Any = None  # the env's own, as it last gave it

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        try:
            inspect.signature(env.reset).bind(seed=0, options=None)
        except TypeError:
            self._takes_seed = False
        else:
            self._takes_seed = True

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        if not self._takes_seed:
            raise self._breach("reset does not take a seed and options", _RESET)
        outcome: Any = self.env.reset(**kwargs)
        is_pair = isinstance(outcome, tuple | list) and len(outcome) == 2
        if not (is_pair and (outcome[1] is None or hasattr(outcome[1], "items"))):
            raise self._breach("reset must return an observation and an info dict", _RESET)
        self._last_obs = outcome[0]
        return outcome[0], {} if outcome[1] is None else outcome[1]

    def step(self, action: Any) -> Outcome:
        outcome: Any = self.env.step(action)
        try:
            obs, reward, terminated, truncated, info = outcome
        except (TypeError, ValueError):
            count = f"{len(outcome)} values" if isinstance(outcome, tuple | list) else outcome
            raise self._breach(f"step returned {count}", _STEP) from None
        self._last_obs = obs
        if type(info) is dict and type(reward) is float:
            return outcome  # type: ignore[no-any-return]
        if isinstance(reward, np.ndarray) and reward.size == 1:
            reward = reward.item()
        if reward is None or not (info is None or hasattr(info, "items")):
            raise self._breach(f"step returned the reward {reward} and the info {info!r}", _STEP)
        self.gives_vectors = isinstance(reward, Sized)
        return obs, reward, terminated, truncated, {} if info is None else info

    def _fingerprint(self) -> str:
        """Return a digest of the env's last observation, which no wrapper has changed."""
        digest = Digest()
        digest.add(self._last_obs)
        return digest.hash.hexdigest()

    def _breach(self, what: str, rule: str) -> TrainingError:
        return TrainingError(f"{name_of(self)}'s {what}. In Gymnasium, {rule}: change it to match.")


def own_observation(env: Env) -> str | None:
    """Return a digest of the last observation beneath the wrappers, if that can be had."""
    with contextlib.suppress(Exception):  # one that only a wrapper makes usable may be anything
        return next(each for each in layers(env) if isinstance(each, Contract))._fingerprint()
    return None


class Conforming(Passive):
    """Checks observations on their way into a wrapper that would cast them to the space's type."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._check = checker(env.observation_space, env.action_space)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        outcome = self.env.reset(**kwargs)
        self._check(outcome[0])
        return outcome

    def step(self, action: Any) -> Outcome:
        outcome = self.env.step(action)
        self._check(outcome[0])
        return outcome


def check_flag(name: str, value: Any) -> None:
    """Refuse a `terminated` or a `truncated` that is neither true nor false."""
    if type(value) in (bool, np.bool_):
        return
    if np.size(value) != 1 or np.asarray(value).item() not in (0, 1):
        raise MisfitError(f"{name} is {value!r}, and must be true or false")


def with_own_float_type(env: Env) -> Env:
    """Return the env, wrapped if it has changed torch's default type, which runs set back."""
    torch = sys.modules.get("torch")
    return _OwnFloatType(env) if torch and torch.get_default_dtype() != torch.float32 else env


class _OwnFloatType(Passive):
    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._torch = sys.modules["torch"]
        self._dtype = self._torch.get_default_dtype()

    def reset(self, **kwargs: Any) -> Any:
        return self._call(lambda: self.env.reset(**kwargs))

    def step(self, action: Any) -> Any:
        return self._call(lambda: self.env.step(action))

    def _call(self, method: Callable[[], Any]) -> Any:
        usual = self._torch.get_default_dtype()
        self._torch.set_default_dtype(self._dtype)
        try:
            return method()
        finally:
            self._torch.set_default_dtype(usual)


CASTING = (gym.wrappers.FlattenObservation, gym.wrappers.FrameStackObservation)
