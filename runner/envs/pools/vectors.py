"""Builds an env's own vector implementation, with what the wrappers ask for."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from runner.core.errors import UsageError, import_extra, suggest
from runner.core.memory import check_fits
from runner.core.spaces import Array
from runner.core.spaces.sizes import check_size
from runner.envs import limits
from runner.envs.factory import ENVPOOL, EnvFactory, defining_module
from runner.envs.pools.ale import VECTOR_ENTRY_POINT, PaddedStacks
from runner.envs.wrappers.layers import Wrapping
from runner.envs.wrappers.shipped import LifeLoss, ScaleReward

Vector: TypeAlias = VectorEnv[Any, Any, Any]
_Shaper: TypeAlias = Callable[[Any], Any]
# Left to itself, ALE's vector env would clip the rewards that are reported, and press FIRE.
_PLAIN_ALE = {"reward_clipping": False, "use_fire_reset": False, "stack_num": 1}
_FRAME_LIMIT = "max_num_frames_per_episode"
_EMULATOR_BYTES = 500_000  # at the least
_UNSUPPORTED = ("batch_size", "episodic_life", "life_loss_info")


class TrainOnly(VectorWrapper):
    """Passes steps on unchanged, for the logged returns, and says what the learner gets."""

    def __init__(self, env: Vector, shapers: list[_Shaper], life_loss: bool) -> None:
        super().__init__(env)
        self._shapers, self._life_loss = shapers, life_loss
        self._lives = self._lives_before = np.zeros(env.num_envs, int)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        self._lives = np.array(info.get("lives", self._lives))
        return obs, info

    def step(self, actions: Any) -> Any:
        outcome = self.env.step(actions)
        self._lives_before = self._lives
        self._lives = np.array(outcome[4].get("lives", self._lives))
        return outcome

    def for_learning(self, rewards: Array, terminated: Array) -> tuple[Array, Array]:
        """Return the last step's rewards and terminations as the learner gets them."""
        for shaper in self._shapers:
            rewards = shaper(rewards)
        if self._life_loss:
            terminated = terminated | ((self._lives > 0) & (self._lives < self._lives_before))
        return rewards, terminated


class _EnvPool(VectorEnv[Any, Any, Any]):
    """EnvPool takes its seed only when it is made."""

    def __init__(self, name: str, num_envs: int, kwargs: dict[str, Any]) -> None:
        envpool = import_extra("envpool", "envpool", name)
        if name not in envpool.list_all_envs():
            raise UsageError(f"EnvPool has no {name}. {suggest(name, envpool.list_all_envs())}")
        self._make = functools.partial(envpool.make_gymnasium, name, num_envs=num_envs, **kwargs)
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self._pool = self._make()
        spec = self._pool.spec
        self.single_observation_space = spec.gymnasium_observation_space
        self.single_action_space = spec.gymnasium_action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._pool.close()
            self._pool = self._make(seed=seed)
        return self._pool.reset()

    def step(self, actions: Any) -> Any:
        return self._pool.step(actions)

    def close_extras(self, **kwargs: Any) -> None:
        self._pool.close()


def make_vector(factory: EnvFactory, num_envs: int, *, training: bool) -> Vector:
    """Make the env's own vector implementation, or refuse wrappers that it cannot honour."""
    _refuse_what_needs_single_envs(factory)
    if factory.id.startswith(ENVPOOL):
        limits.check_num_envs(num_envs)
    with factory.explained() as name:
        atari = not factory.id.startswith(ENVPOOL) and defining_module(name).startswith("ale_py")
        atari |= name.startswith("ALE/")  # also without a version
    kwargs: dict[str, Any] = (_PLAIN_ALE if atari else {}) | factory.kwargs
    if factory.max_episode_steps and not atari:
        kwargs["max_episode_steps"] = factory.max_episode_steps
    always: list[_Shaper] = []
    in_training: list[_Shaper] = []
    life_loss = False
    for wrapper in factory.wrappers:
        if training and wrapper.test_only:
            continue
        limits.check_wrapper(wrapper, None)
        kind = getattr(wrapper.wrap, "func", None)
        if kind in (gym.wrappers.ClipReward, ScaleReward) and (
            wrapper.train_only or wrapper.test_only or not in_training
        ):
            shaper = wrapper.wrap(gym.Env()).reward  # type: ignore[attr-defined]
            (in_training if wrapper.train_only else always).append(shaper)
        elif kind is LifeLoss and wrapper.train_only:
            life_loss = True
        elif atari and (settings := _as_ale_settings(wrapper)):
            kwargs |= settings
        else:
            raise UsageError(
                f"collector=native has no single envs to put wrapper.{wrapper.name} around. "
                + _single_envs_cure(factory)
            )
    with factory.explained() as name:
        if factory.id.startswith(ENVPOOL):
            envs: Vector = _EnvPool(name, num_envs, kwargs)
        elif atari:
            envs = _make_ale(factory, gym.spec(name), num_envs, kwargs)
        elif gym.spec(name).vector_entry_point is None:
            raise UsageError(
                f"{name} has no vector implementation of its own. Use collector=sync or subprocess."
            )
        else:
            envs = gym.make_vec(name, num_envs, "vector_entry_point", **kwargs)
    for shaper in always:
        envs = gym.wrappers.vector.TransformReward(envs, shaper)
    return (
        TrainOnly(envs, in_training, life_loss) if training and (in_training or life_loss) else envs
    )


def _make_ale(factory: EnvFactory, spec: EnvSpec, num_envs: int, kwargs: dict[str, Any]) -> Vector:
    if factory.max_episode_steps:
        # As in a single env, it counts the steps beneath the wrappers, and ALE counts frames.
        skip = (spec.kwargs | factory.kwargs).get("frameskip")
        frames = factory.max_episode_steps * (skip if isinstance(skip, int) else 1)
        own = (spec.kwargs | kwargs).get(_FRAME_LIMIT) or frames
        kwargs = kwargs | {_FRAME_LIMIT: min(frames, own)}
    sizes = [kwargs.get(key, 84) for key in ("stack_num", "img_height", "img_width")]
    check_size(numbers := math.prod(map(int, sizes)), "The env's observation")
    limits.check_num_envs(num_envs)
    nbytes = num_envs * (_EMULATOR_BYTES + 4 * numbers)
    check_fits(nbytes, f"Running {num_envs:,} emulators", "Lower collector.num_envs.")
    spec = dataclasses.replace(spec, vector_entry_point=VECTOR_ENTRY_POINT)
    return PaddedStacks(gym.make_vec(spec, num_envs, "vector_entry_point", **kwargs))


def _refuse_what_needs_single_envs(factory: EnvFactory) -> None:
    for key in filter(factory.kwargs.get, _UNSUPPORTED):
        instead = "" if key == "batch_size" else " The wrapper life_loss ends an episode at a life."
        raise UsageError(f"collector=native cannot honour env.kwargs.{key}. Leave it out.{instead}")
    asked = ["trainer.reward_metric"] * (factory.reward_metric is not None)
    asked += ["an action mask in info (env.action_mask)"] * factory.mask_in_info
    if asked:
        raise UsageError(f"collector=native cannot honour {asked[0]}. {_single_envs_cure(factory)}")


def _single_envs_cure(factory: EnvFactory) -> str:
    if factory.id.startswith(ENVPOOL):
        return "Leave it out, or use Gymnasium's id with collector=subprocess."
    return "Use collector=subprocess."


def _as_ale_settings(wrapper: Wrapping) -> dict[str, Any] | None:
    """ALE's vector env does the work of these two wrappers itself."""
    kind, given = getattr(wrapper.wrap, "func", None), dict(getattr(wrapper.wrap, "keywords", {}))
    if kind is gym.wrappers.FrameStackObservation and set(given) == {"stack_size"}:
        return {"stack_num": given["stack_size"]}
    names = {"noop_max": "noop_max", "frame_skip": "frameskip", "grayscale_obs": "grayscale"}
    if kind is gym.wrappers.AtariPreprocessing and set(given) == {*names, "screen_size"}:
        width, height = np.broadcast_to(given.pop("screen_size"), 2).tolist()
        return {"img_width": width, "img_height": height} | {names[k]: given[k] for k in given}
    return None
