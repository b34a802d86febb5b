"""Builds one env with its wrappers, for training or for tests."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, SupportsFloat, TypeAlias

import gymnasium as gym

from runner.errors import UsageError, import_extra, install_hint

Env: TypeAlias = gym.Env[Any, Any]


def layers(env: Env) -> Iterator[Env]:
    """The wrappers from the outside in, and last the env itself."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers(env.env)


def time_limits(env: Env) -> list[int]:
    return [w._max_episode_steps for w in layers(env) if isinstance(w, gym.wrappers.TimeLimit)]


class Meter(gym.Wrapper[Any, Any, Any, Any]):
    """Counts an episode beneath the `train_only` wrappers, which change what the learner sees."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.total, self.length, self.done = 0.0, 0, False

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.total, self.length, self.done = 0.0, 0, False
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        outcome = self.env.step(action)
        self.total += float(outcome[1])
        self.length += 1
        self.done = bool(outcome[2] or outcome[3])
        return outcome


@dataclass(frozen=True)
class Wrapping:
    name: str
    wrap: Callable[[Env], Env]
    train_only: bool = False


@dataclass(frozen=True)
class EnvFactory:
    wrappers: tuple[Wrapping, ...]
    id: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None

    def for_tests(self) -> Env:
        return self._wrap(self._make(), [w for w in self.wrappers if not w.train_only])

    def for_training(self) -> Env:
        return self._wrap(self._make(), list(self.wrappers))

    def _make(self) -> Env:
        module, _, name = self.id.rpartition(":")
        if module:
            try:
                importlib.import_module(module)
            except ImportError as error:
                raise UsageError(
                    f"env={self.id}: {module} cannot be imported ({error}). "
                    "Run the command in the folder that holds it, or install it."
                ) from error
        if name.startswith("ALE/"):
            import_extra("ale_py", "atari", f"env={name}")
        try:
            # The checker costs time on every step, and the pool checks what training relies on.
            return gym.make(name, self.max_episode_steps, disable_env_checker=True, **self.kwargs)
        except gym.error.DependencyNotInstalled as error:
            extra = "box2d" if "box2d" in str(error).lower() else "mujoco"
            cure = install_hint(extra) if extra in str(error).lower() else str(error)
            raise UsageError(f"env={self.id} needs a package that is missing. {cure}") from error
        except (gym.error.Error, ImportError) as error:
            raise UsageError(
                f"env={self.id}: {error} Give a Gymnasium id, or MODULE:ID for an env of your own."
            ) from error
        except TypeError as error:
            if not self.kwargs:
                raise
            cause = str(error).partition(" was raised from")[0]
            raise UsageError(f"env.kwargs do not fit {self.id}: {cause}") from error

    @staticmethod
    def _wrap(env: Env, wrappers: list[Wrapping]) -> Env:
        metered = None
        for wrapper in wrappers:
            if wrapper.train_only and metered is None:
                env, metered = Meter(env), wrapper
            try:
                env = wrapper.wrap(env)
            except (TypeError, ValueError, AssertionError, gym.error.Error) as error:
                raise UsageError(f"wrapper.{wrapper.name} does not fit: {error!r}") from error
            if metered and not wrapper.train_only and isinstance(env, gym.RewardWrapper):
                raise UsageError(
                    f"wrapper.{wrapper.name} changes rewards outside the train_only wrapper "
                    f"{metered.name}, so training and test returns would differ in scale. "
                    "List it earlier, or mark it train_only too."
                )
        return env
