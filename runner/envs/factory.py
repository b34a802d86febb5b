"""Builds one env with its wrappers, for training or for tests."""

import functools
import importlib.metadata
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

import runner.envs.bit_flip
import runner.envs.chain
import runner.envs.memory_tasks  # noqa: F401  (these register their ids)
from runner.core.env_packages import module_of
from runner.core.errors import UsageError, import_extra, install_hint
from runner.core.ownership import is_users
from runner.core.spaces.masks import MASK, choice_count, has_mask
from runner.core.spaces.sizes import check_count, check_size
from runner.envs import limits
from runner.envs.games import making as games
from runner.envs.mujoco_warnings import model_warnings_once
from runner.envs.registration import register
from runner.envs.statistics import Statistics, freeze
from runner.envs.tensor.entry_points import makeable
from runner.envs.wrappers import masks
from runner.envs.wrappers.contract import (
    CASTING,
    Conforming,
    hold_to_contract,
    name_of,
    with_own_float_type,
)
from runner.envs.wrappers.layers import Env, Meter, Wrapping, time_limits
from runner.envs.wrappers.missions import with_encoded_mission
from runner.envs.wrappers.rewards import ReduceReward, RewardMetric
from runner.envs.wrappers.sequences import PadSequences, has_sequence

log = logging.getLogger(__name__)

ENVPOOL = "envpool:"
_ROBOTICS_MUJOCO = "3.3.7"  # its Fetch, hands and kitchen run under this
_EXTRA_WITH = {"Box2D": "box2d", "pygame": "box2d", "mujoco": "mujoco", "cv2": "atari"}


@dataclass(frozen=True)
class EnvFactory:
    """Makes envs as a config describes them. It can be sent to a worker."""

    wrappers: tuple[Wrapping, ...]
    id: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    mask_in_info: bool = False
    asks_for_masks: bool = False  # of a method `action_masks`, if the env has one
    max_sequence_length: int = 0
    reward_metric: RewardMetric | None = None
    # A worker process has not run the script that registered the id.
    spec: gym.envs.registration.EnvSpec | None = None
    statistics: Statistics = field(default_factory=dict)  # of a saved agent's wrappers
    game_spec: Any = None  # as `spec`, for an id of PettingZoo's registries
    with_state: bool = False  # whether a game's turns in training carry its `state()`

    def for_tests(self) -> Env:
        """Make an env without the train_only wrappers."""
        return self._build([w for w in self.wrappers if not w.train_only])

    def for_training(self) -> Env:
        """Make an env without the test_only wrappers."""
        return self._build([w for w in self.wrappers if not w.test_only], self.with_state)

    def is_game(self) -> bool:
        """Return whether the id is one of PettingZoo's registries."""
        with self.explained() as name:
            return bool(self.game_spec or games.registered_game(name))

    def _build(self, wrappers: list[Wrapping], with_state: bool = False) -> Env:
        if self.id.startswith(ENVPOOL):
            raise UsageError(f"env={self.id} only comes in batches. Add collector=native.")
        check_count("env.max_sequence_length", self.max_sequence_length, limits.MOST_ITEMS)
        if games.is_pettingzoo_env(env := self._make()):
            options = {"mask_in_info": self.mask_in_info, "with_state": with_state}
            return games.as_game(env, self.id, wrappers, self.max_episode_steps, **options)
        # A wrapper of the user's may adapt an old env, unless a time limit comes first.
        if time_limits(env) or not (wrappers and _is_by_user(wrappers[0])):
            env = hold_to_contract(env)
        if self.reward_metric is not None:
            env = ReduceReward(env, self.reward_metric)
        space: Any = env.observation_space
        carried = wrappers and has_mask(space) and choice_count(env.action_space)
        env = _wrap(masks.MaskToInfo(env) if carried else env, wrappers, self.max_sequence_length)
        env = with_encoded_mission(env, self.max_sequence_length)
        if has_sequence(env.observation_space):
            env = PadSequences(env, self.max_sequence_length)
        outer: Any = env.observation_space
        check_size(env.action_space, "The env's action", options=True)
        count = choice_count(env.action_space)
        intact = has_mask(outer) and outer[MASK].shape == (count,)
        if self.asks_for_masks and count and not intact and env.has_wrapper_attr(masks.MASK_METHOD):
            env = masks.MaskFromMethod(env)
        if (carried or self.mask_in_info) and not intact:
            env = masks.MaskFromInfo(env)
        masks.check_mask_space(env.observation_space, env.action_space)
        freeze(env, self.statistics)
        return with_own_float_type(env)

    def _make(self) -> Any:
        """Return the id's env, of Gymnasium or of PettingZoo."""
        with self.explained() as name:
            if spec := self.game_spec or games.registered_game(name):
                return games.make_registered(spec, self.id, self.kwargs)
            try:
                # The checker costs time on every step, and the pool checks what training needs.
                limit = self.max_episode_steps
                return gym.make(makeable(name), limit, disable_env_checker=True, **self.kwargs)
            except games.FoundGameError as found:
                return found.env

    @contextmanager
    def explained(self) -> Iterator[str]:
        """Yield the id, now registered, and put a failure to make it in the user's terms."""
        if self.id.startswith(ENVPOOL):
            import_extra("envpool", "envpool", f"env={self.id}")
            name = self.id.removeprefix(ENVPOOL)
        else:
            name = register(self.id, self.spec)
        try:
            with model_warnings_once(name):
                yield name
        except gym.error.DependencyNotInstalled as error:
            raise UsageError(f"env={self.id} needs a missing package. {_cure(error)}") from error
        except (gym.error.Error, ImportError) as error:
            if isinstance(error, gym.error.UnregisteredEnv):
                games.refuse_unknown_game(self.id)
            raise UsageError(
                f"env={self.id}: {error} Give a Gymnasium id, or MODULE:ID for an env of your own."
            ) from error
        except AssertionError as error:
            if str(error) or not defining_module(name).startswith("gymnasium_robotics"):
                raise
            raise UsageError(
                f"env={self.id} fails an assertion of Gymnasium-Robotics under mujoco "
                f"{importlib.metadata.version('mujoco')}. "
                f"Run: pip install mujoco=={_ROBOTICS_MUJOCO}"
            ) from error
        except TypeError as error:
            if not self.kwargs and not self.max_episode_steps:
                raise
            if "max_episode_steps" in self.kwargs:
                raise UsageError(
                    "max_episode_steps is none of env.kwargs. Write env.max_episode_steps=N."
                ) from error
            # Gymnasium raises it again, with all the kwargs added to the message.
            raise UsageError(
                f"env.kwargs do not fit {self.id}: {error.__context__ or error}"
            ) from error


def defining_module(env_id: str) -> str:
    """Return the module of an id's entry point, which is empty if the id is not registered."""
    return module_of(getattr(gym.registry.get(env_id), "entry_point", None))


def _cure(missing: gym.error.DependencyNotInstalled) -> str:
    extra = _EXTRA_WITH.get(getattr(missing.__cause__, "name", ""))
    return install_hint(extra) if extra else str(missing)


def _is_by_user(wrapper: Wrapping) -> bool:
    target = getattr(wrapper.wrap, "func", wrapper.wrap)
    return is_users(getattr(target, "__module__", ""))


def _warn_of_unused_ram(env: Env) -> None:
    if len(env.observation_space.shape or ()) == 1 and hasattr(env.unwrapped, "ale"):
        _warn_once(
            "wrapper.atari shows the screen, whatever env.kwargs.obs_type is. For the RAM, write "
            f"env=ale_py:{name_of(env)}, which then gets no wrappers."
        )


@functools.cache
def _warn_once(text: str) -> None:
    log.warning(text)


def _wrap(env: Env, wrappers: list[Wrapping], most_words: int) -> Env:
    metered = None
    for wrapper in wrappers:
        if wrapper.train_only and metered is None:
            env, metered = Meter(env), wrapper
        limits.check_wrapper(wrapper, env.observation_space)
        kind = getattr(wrapper.wrap, "func", None)
        if kind is gym.wrappers.AtariPreprocessing:
            _warn_of_unused_ram(env)
        if kind in CASTING:
            env = with_encoded_mission(env, most_words)
            with suppress(UsageError):  # a space that only this wrapper makes usable
                env = Conforming(env)
        try:
            env = wrapper.wrap(env)
        except gym.error.DependencyNotInstalled as error:
            raise UsageError(f"wrapper.{wrapper.name} lacks a package. {_cure(error)}") from error
        except (TypeError, ValueError, AssertionError, AttributeError, gym.error.Error) as error:
            raise UsageError(f"wrapper.{wrapper.name} does not fit: {error!r}") from error
        if metered and not wrapper.train_only and isinstance(env, gym.RewardWrapper):
            raise UsageError(
                f"wrapper.{wrapper.name} changes rewards outside the train_only wrapper "
                f"{metered.name}, so training and test returns would differ in scale. "
                "List it earlier, or mark it train_only too."
            )
    return env
