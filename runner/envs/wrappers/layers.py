"""An env as a stack of wrappers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, SupportsFloat, TypeAlias

import gymnasium as gym

from runner.core.spaces.roster import TurnSpace

Env: TypeAlias = gym.Env[Any, Any]
Outcome: TypeAlias = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]  # of a step


@dataclass(frozen=True)
class Wrapping:
    """A config's wrapper: its name, and the function that puts it around an env."""

    name: str
    wrap: Callable[[Env], Env]
    train_only: bool = False
    test_only: bool = False


def layers(env: Env) -> Iterator[Env]:
    """Yield the wrappers from the outside in, and last the env itself."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers(env.env)


def game_layers(env: Env) -> list[Any]:
    """Return the PettingZoo wrappers and the PettingZoo env inside a game. Other envs have none."""
    is_game = isinstance(vars(env.unwrapped).get("observation_space"), TurnSpace)
    found = [vars(env.unwrapped)["played"]] if is_game else []
    while found and found[-1] is not found[-1].unwrapped:
        own = vars(found[-1])
        found.append(own.get("env") or own.get("aec_env") or found[-1].unwrapped)
    return found


def time_limits(env: Env) -> list[int]:
    """Return the env's time limits, from the outermost in."""
    return [w._max_episode_steps for w in layers(env) if isinstance(w, gym.wrappers.TimeLimit)]


class Passive(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper of the runner's that has no state, so that checkpoints leave it out."""


class Meter(gym.Wrapper[Any, Any, Any, Any]):
    """Counts an episode beneath the `train_only` wrappers, which change what the learner sees."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.total, self.length, self.done = 0.0, 0, False

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.total, self.length, self.done = 0.0, 0, False
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Outcome:
        outcome = self.env.step(action)
        self.total += float(outcome[1])
        self.length += 1
        self.done = bool(outcome[2] or outcome[3])
        return outcome
