"""Giving a job the env that its dataset names."""

import dataclasses
import logging
import re
import shlex
import sys
from typing import Any

from runner.config.compose import Job, compose
from runner.config.overrides import key_of
from runner.config.targets import targets_in
from runner.config.values import written
from runner.core.errors import UsageError

log = logging.getLogger(__name__)

# A dataset is not trusted like a config, so it may name no other code to call.
_SAFE_TARGET = re.compile(r"(gymnasium\.wrappers|runner\.envs)\.[A-Za-z]\w*")
_ENV_ID = re.compile(r"([\w.]+:)?(\w[\w.-]*/)*\w[\w.-]*", re.ASCII)


def with_env_of_dataset(job: Job) -> Job:
    """Return an offline job with the env that its dataset names, unless it has one of its own."""
    config = job.config
    if not isinstance(config.get("dataset"), str) or not isinstance(config.get("env"), dict):
        return job
    collects = isinstance(config.get("trainer"), dict) and "step_per_collect" in config["trainer"]
    if config["env"].get("id") or collects:
        return job
    from runner.datasets.reading import env_of

    named = env_of(config["dataset"])
    if not named:
        if not config.get("test_env"):
            log.info(f"{config['dataset']} names no env, so there are no tests. env= adds them.")
        return job
    env_id = str(named["env"]["id"])
    wrappers = config.get("wrapper") or named.get("wrapper") or {}
    foreign = _foreign_targets([named["env"], {} if config.get("wrapper") else wrappers])
    module = env_id.rpartition(":")[0]  # harmless if the user's own program has imported it
    if foreign or (module and module not in sys.modules) or not _ENV_ID.fullmatch(env_id):
        if config["trainer"].get("episode_per_test") == 0:
            return job
        raise _refusal(config["dataset"], named, foreign)
    # The env chooses the preset, which only composing again can apply. That would lose what
    # Hydra's own flags, such as --config-name, did; the comparison rules those out.
    if _composes_alike(job):
        whole = compose([*job.overrides, f"env={env_id}"])
        job = dataclasses.replace(job, config=whole.config, name=whole.name, preset=whole.preset)
    env, typed = job.config["env"], set(map(key_of, job.overrides))
    kwargs = (named["env"].get("kwargs") or {}) | (config["env"].get("kwargs") or {})
    env = env | {k: v for k, v in named["env"].items() if k in env and f"env.{k}" not in typed}
    found = {"env": env | {"kwargs": kwargs}, "wrapper": wrappers}
    return dataclasses.replace(job, config=job.config | found)


def _refusal(name: str, named: dict[str, Any], foreign: list[str]) -> UsageError:
    env_id, without = str(named["env"]["id"]), "Or train without an env: trainer.episode_per_test=0"
    if foreign or not _ENV_ID.fullmatch(env_id):
        code = ", ".join(repr(target[:80]) for target in foreign[:4]) or "that odd id"
        return UsageError(
            f"{name} comes from {env_id[:80]!r} with {code}, and a dataset may not choose code to "
            f"run. Give env= and wrapper= yourself. {without}"
        )
    words = "".join(filter(str.isprintable, shlex.join(_overrides(named))))
    return UsageError(
        f"{name} comes from {env_id}, and a dataset may not choose a module to import. If you "
        f"trust {env_id.partition(':')[0]}, add: {words}\n{without}"
    )


def _overrides(named: dict[str, Any]) -> list[str]:
    """Return the words that make a dataset's env."""
    env, wrappers = named["env"], named.get("wrapper") or {}
    words = [f"env={env['id']}"]
    words += [f"++env.kwargs.{k}={written(v)}" for k, v in (env.get("kwargs") or {}).items()]
    words += [
        f"env.{k}={written(env[k])}" for k in ("max_episode_steps", "action_mask") if env.get(k)
    ]
    for key, wrapper in wrappers.items() if isinstance(wrappers, dict) else enumerate(wrappers):
        words.append(
            f"++wrapper.{key if str(key).isidentifier() else f'_{key}'}={written(wrapper)}"
        )
    return words


def _composes_alike(job: Job) -> bool:
    try:
        return compose(job.overrides).config == job.config
    except UsageError:
        return False


def _foreign_targets(value: Any) -> list[str]:
    return [target for target in targets_in(value) if not _SAFE_TARGET.fullmatch(target)]
