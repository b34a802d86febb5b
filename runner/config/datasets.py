"""What `dataset=` and `buffer.load=` bring to a run."""

import dataclasses
import logging
import re
from contextlib import closing
from typing import TYPE_CHECKING, Any

from runner.config.compose import Job, compose
from runner.config.overrides import key_of
from runner.errors import UsageError
from runner.settings import check_value

if TYPE_CHECKING:
    from runner.data import Dataset
    from runner.envs.pool import Pool
    from runner.training.trainer import Trainer

log = logging.getLogger(__name__)

# A dataset is not trusted like a config, so it may name no other code to call.
_SAFE_TARGET = re.compile(r"(gymnasium\.wrappers|runner\.envs)\.[A-Za-z]\w*")
_ENV_ID = re.compile(r"([\w.]+:)?[\w./-]+", re.ASCII)


def with_env_of_dataset(job: Job) -> Job:
    """The job with the env that its dataset names, unless it has one of its own."""
    config = job.config
    if not isinstance(config.get("dataset"), str) or not isinstance(config.get("env"), dict):
        return job
    if config["env"].get("id"):
        return job
    from runner.data import datasets

    named = datasets.env_of(config["dataset"])
    if not named:
        log.info(f"{config['dataset']} names no env, so there are no tests. env= adds them.")
        return job
    env_id = str(named["env"]["id"])
    wrappers = config.get("wrapper") or named["wrapper"]
    foreign = _foreign_targets([named["env"], {} if config.get("wrapper") else wrappers])
    if foreign or not _ENV_ID.fullmatch(env_id):
        if config["trainer"].get("episode_per_test") == 0:
            return job
        raise UsageError(
            f"{config['dataset']} comes from {env_id} with {', '.join(foreign) or 'that odd id'}, "
            "and a dataset may not choose code to run. Give env= and wrapper= yourself, or train "
            "without an env: trainer.episode_per_test=0."
        )
    # The env chooses the preset, which only composing again can apply. That would lose what
    # Hydra's own flags, such as --config-name, did; the comparison rules those out.
    if _composes_alike(job):
        whole = compose([*job.overrides, f"env={env_id}"])
        job = dataclasses.replace(job, config=whole.config, name=whole.name, preset=whole.preset)
    env, typed = job.config["env"], set(map(key_of, job.overrides))
    kwargs = (named["env"].get("kwargs") or {}) | (config["env"].get("kwargs") or {})
    env |= {k: v for k, v in named["env"].items() if k in env and f"env.{k}" not in typed}
    env["kwargs"] = kwargs
    job.config["wrapper"] = wrappers
    return job


def _composes_alike(job: Job) -> bool:
    try:
        return compose(job.overrides).config == job.config
    except UsageError:
        return False


def _foreign_targets(value: Any) -> list[str]:
    if isinstance(value, list):
        return [target for item in value for target in _foreign_targets(item)]
    if not isinstance(value, dict):
        return []
    own = [str(value["_target_"])] if "_target_" in value else []
    inner = _foreign_targets(list(value.values()))
    return [target for target in own if not _SAFE_TARGET.fullmatch(target)] + inner


def open_dataset(config: dict[str, Any], test_envs: "Pool | None") -> "Dataset":
    """With the env's spaces, if the run has an env. Writes the full path into `config`."""
    from runner.config.environments import envs_for_tests
    from runner.data import datasets

    path = config["dataset"] = str(datasets.locate(config["dataset"]))
    # Without tests, the env that a dataset names need not be installed: its spaces are on file.
    if test_envs is None and config["env"]["id"] and not datasets.env_of(path):
        with closing(envs_for_tests(config, 1)) as envs:
            return datasets.load(path, (envs.observation_space, envs.action_space))
    if test_envs is None:
        return datasets.load(path)
    return datasets.load(path, (test_envs.observation_space, test_envs.action_space))


def preload(config: dict[str, Any], trainer: "Trainer") -> None:
    """Put `buffer.load` in the buffer. A checkpoint then holds it, so a resume skips this."""
    from runner.data import datasets
    from runner.engine import ranks
    from runner.training.replay import start_from

    name = check_value(str | None, (config.get("buffer") or {}).get("load"), "buffer.load")
    buffer = trainer.parts.buffer
    if not name or buffer is None:
        return
    path = config["buffer"]["load"] = str(datasets.locate(name))
    data = datasets.load(path, (buffer.observation_space, buffer.action_space))
    if len(data) > (room := len(buffer.rows) * ranks.size()):
        raise UsageError(
            f"{path} has {len(data):,} transitions, and buffer.size is {room:,}. Raise buffer.size."
        )
    if changing := [key for key, each in config["wrapper"].items() if each.get("train_only")]:
        log.warning(f"The train_only wrapper {changing[0]} is not applied to the loaded data.")
    start_from(data, buffer, trainer.policy)
    log.info(f"The buffer starts with {len(data):,} transitions from {path}.")
