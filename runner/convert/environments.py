"""An entry's env: its id, its arguments and its wrappers."""

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from runner.config.families import family_of, family_of_any
from runner.convert.entry import ZooSettings
from runner.convert.experiment import Experiment
from runner.core.env_packages import package_of
from runner.core.errors import UsageError
from runner.core.settings import Count, CountOrZero, Fraction

Wrappers = Iterator[tuple[str, dict[str, Any]]]  # each one's name and section, innermost first

_ID = re.compile(r"([\w.]+:)?\w[\w./-]*")
_SAME_TASKS = {
    "CartPoleNoVel-v1": "runner/CartPoleNoVelocity-v1",
    "PendulumNoVel-v1": "runner/PendulumNoVelocity-v1",
}
# RL Zoo imports these modules unasked, and they register such ids.
_MODULES = {
    r"\w+Bullet\w*Env-v\d+": "pybullet_envs_gymnasium",
    r"Panda\w+-v\d+": "panda_gym",
    r"donkey-.*": "gym_donkeycar",
    r"RocketLander-v\d+": "rocket_lander_gym",
    r"\w+NoVel-v\d+": "rl_zoo3.import_envs",
}
_FAMILIES_WITH_WRAPPERS = ("atari", "vizdoom")
_OF_GYMNASIUM = re.compile(r"gym(?:nasium)?\.wrappers(?:\.[a-z_]+)?\.([A-Z]\w*)")
_OF_MINIGRID = re.compile(r"(?:gym_)?minigrid\.wrappers\.([A-Z]\w*Wrapper)")
_NEAREST = {
    "HistoryWrapper": "The nearest are the wrapper frame_stack, and policy.memory.",
    "TimeFeatureWrapper": "The nearest is the wrapper time_limit, with observe_remaining.",
}


def convert_env(entry: ZooSettings, env_id: str, experiment: Experiment) -> None:
    """Choose the env, with the entry's arguments and wrappers and no others."""
    experiment.choices["env"] = full_id(env_id)
    given = entry.section("env_kwargs")
    if limit := given.take("max_episode_steps", Count | None, None):  # Gymnasium's, not the env's
        experiment.set("env", max_episode_steps=limit)
    if kwargs := given.rest():
        experiment.set("env", kwargs=kwargs)
    wrappers = [each for item in _listed(entry) for each in _wrappers(entry, item)]
    if (frames := entry.take("frame_stack", Count | None, None)) is not None:
        stack = _gymnasium("FrameStackObservation", stack_size=frames, padding_type="zero")
        wrappers.append(("frame_stack", stack))
    for name, section in wrappers:
        names = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
        unused = next(each for each in names if each not in experiment.section("wrapper"))
        experiment.set("wrapper", **{unused: section})
    if not wrappers and family_of_any(env_id) in _FAMILIES_WITH_WRAPPERS:
        experiment.derive("wrapper.none", None, "so that the env's family adds no wrappers")
    if "atari" in experiment.section("wrapper") and "NoFrameskip" not in env_id:
        _skip_frames_once(entry, kwargs, experiment)


def action_radii(experiment: Experiment) -> np.ndarray[Any, Any]:
    """Make the env, and return half the width of each continuous action, or 1 if unbounded."""
    from runner.config.schema import EnvSettings
    from runner.launch.environments import env_factory
    from runner.nets.actions import action_map_for

    env = dict.fromkeys(EnvSettings.model_fields) | {"kwargs": {}, "max_sequence_length": 64}
    env |= {"id": experiment.choices["env"], "action_mask": False, **experiment.section("env")}
    wrappers = {name: each for name, each in experiment.section("wrapper").items() if each}
    factory = env_factory({"env": env, "wrapper": wrappers, "trainer": {}})
    with closing(factory.for_training()) as made:
        parts = action_map_for(made.action_space).arrays().values()
    return np.array([r for part in parts if part.continuous for r in part.radius.tolist()])


def full_id(env_id: str) -> str:
    """Return the id under which a run finds the env that RL Zoo would make."""
    if not _ID.fullmatch(env_id):
        raise UsageError(f"--env {env_id!r} is not an id, such as CartPole-v1 or my_envs:Maze-v0.")
    if env_id in _SAME_TASKS:
        return _SAME_TASKS[env_id]
    modules = [module for ids, module in _MODULES.items() if re.fullmatch(ids, env_id)]
    # Under its bare id, such an env would get our preprocessing as well as the entry's.
    if family_of(env_id) in _FAMILIES_WITH_WRAPPERS and env_id.startswith(("ALE/", "Vizdoom")):
        modules += getattr(package_of(env_id), "modules", ())
    return f"{modules[0]}:{env_id}" if modules and ":" not in env_id else env_id


def _skip_frames_once(entry: ZooSettings, kwargs: dict[str, Any], experiment: Experiment) -> None:
    """Turn the env's own frame skip off, since Gymnasium's wrapper refuses a second one."""
    if experiment.settings["wrapper.atari"]["frame_skip"] > 1 and kwargs.get("frameskip") != 1:
        experiment.set("env", kwargs=kwargs | {"frameskip": 1})
        how = "The env's own frame skip is turned off. In RL Zoo both would skip."
        entry.approximate("env_wrapper", how, "AtariWrapper")


def _listed(entry: ZooSettings) -> list[Any]:
    value = entry.raw("env_wrapper")
    return value if isinstance(value, list) else [] if value is None else [value]


def _wrappers(entry: ZooSettings, item: Any) -> Wrappers:
    """Yield our wrappers for one of the entry's.

    A `_target_` is imported and called, so only those of known libraries are written.
    """
    arguments: Any
    [(path, arguments)] = (
        item.items() if isinstance(item, dict) and len(item) == 1 else [(item, {})]
    )
    if not isinstance(path, str) or not isinstance(arguments, dict | None):
        problem = "each should be a class's name, with any arguments indented below it"
        raise entry.refusal("env_wrapper", problem)
    name = path.rpartition(".")[2]
    is_zoo_s = path.startswith(("rl_zoo3.", "stable_baselines3.", "sb3_contrib.", "utils.wrappers"))
    if is_zoo_s and name in _EQUIVALENTS:
        yield from _EQUIVALENTS[name](entry.nested(name, arguments or {}))
    elif _OF_GYMNASIUM.fullmatch(path) and name in gym.wrappers.__all__:
        section = _gymnasium(name, **entry.nested(name, arguments or {}).rest())
        # RL Zoo reports the rewards from beneath all wrappers.
        yield _snake_case(name), section | ({"train_only": True} if "Reward" in name else {})
    elif _OF_MINIGRID.fullmatch(path):
        target = {"_target_": f"minigrid.wrappers.{name}"}
        yield _snake_case(name), target | entry.nested(name, arguments or {}).rest()
    else:
        cure = "If you trust its code, add it under `wrapper` with this name as its `_target_`."
        reason = f"The env differs without it. {_NEAREST.get(name, cure) if is_zoo_s else cure}"
        entry.leave_out("env_wrapper", reason, item)


def _gymnasium(name: str, /, **arguments: Any) -> dict[str, Any]:
    return {"_target_": f"gymnasium.wrappers.{name}", **arguments}


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.removesuffix("Wrapper")).lower()


def _atari(given: ZooSettings) -> Wrappers:
    if sticky := given.take("action_repeat_probability", Fraction, 0):
        yield "sticky_action", _gymnasium("StickyAction", repeat_action_probability=sticky)
    sizes = {
        "noop_max": given.take("noop_max", CountOrZero, 30),
        "frame_skip": given.take("frame_skip", Count, 4),
        "screen_size": given.take("screen_size", Count, 84),
    }
    yield "atari", _gymnasium("AtariPreprocessing", **sizes, grayscale_obs=True)
    given.shortfalls.approximated.append("AtariWrapper: Nothing presses FIRE after a reset here.")
    if given.take("terminal_on_life_loss", bool, True):
        yield "life_loss", {"_target_": "runner.envs.LifeLoss", "train_only": True}
    if given.take("clip_reward", bool, True):
        yield "reward_clip", _gymnasium("ClipReward", min_reward=-1, max_reward=1, train_only=True)


def _frame_skip(given: ZooSettings) -> Wrappers:
    yield "action_repeat", _gymnasium("RepeatAction", num_repeats=given.take("skip", Count, 4))


def _resize(given: ZooSettings) -> Wrappers:
    yield "resize", _gymnasium("ResizeObservation", shape=given.take("shape", list[Count], None))


_EQUIVALENTS: dict[str, Callable[[ZooSettings], Wrappers]] = {
    "AtariWrapper": _atari,
    "FrameSkip": _frame_skip,
    "YAMLCompatResizeObservation": _resize,
}
