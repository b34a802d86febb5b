"""Opening the data that `dataset=` and `buffer.load=` name."""

import itertools
import logging
from contextlib import closing

import numpy as np

from runner.config.schema import Config
from runner.config.tested_env import as_tested
from runner.core import ranks
from runner.core.errors import UsageError
from runner.core.memory import block_rows, blocks
from runner.core.settings import check_value
from runner.core.spaces.records import blank_extras, with_extras
from runner.core.trees import with_values
from runner.datasets import reading
from runner.datasets.dataset import Dataset
from runner.envs.pools.base import Pool
from runner.launch.environments import envs_for_tests
from runner.policies.base import Policy
from runner.replay.buffer import Buffer

log = logging.getLogger(__name__)


def open_dataset(config: Config, test_envs: Pool | None) -> tuple[Dataset, Config]:
    """Return the dataset, with any env's spaces, and the config with its full path."""
    path = str(reading.locate(config["dataset"]))
    config, columns = config | {"dataset": path}, config.get("columns")
    # Without tests, the env that a dataset names need not be installed: its spaces are on file.
    if test_envs is None and as_tested(config)["env"]["id"] and not reading.env_of(path):
        envs, config = envs_for_tests(config, 1)
        with closing(envs):
            of_env = envs.observation_space, envs.action_space
            return reading.load(path, of_env, columns=columns), config
    spaces = (test_envs.observation_space, test_envs.action_space) if test_envs else None
    return reading.load(path, spaces, columns=columns), config


def open_beside_envs(config: Config, envs: Pool) -> tuple[Dataset | None, Config]:
    """Return any dataset of an online run, with its envs' spaces, and the config with its path."""
    if not config["dataset"]:
        return None, config
    path, spaces = (
        str(reading.locate(config["dataset"])),
        (envs.observation_space, envs.action_space),
    )
    dataset = reading.load(path, spaces, columns=config.get("columns"))
    _warn_of_train_only_wrappers(config)
    return dataset, config | {"dataset": path}


def _warn_of_train_only_wrappers(config: Config) -> None:
    if changing := [key for key, each in config["wrapper"].items() if each.get("train_only")]:
        log.warning(f"The train_only wrapper {changing[0]} is not applied to the loaded data.")


def preload(config: Config, buffer: Buffer | None, policy: Policy) -> Config:
    """Put `buffer.load` in the buffer, and return the config with its full path."""
    name = check_value(str | None, (config.get("buffer") or {}).get("load"), "buffer.load")
    if not name or buffer is None:
        return config
    path = str(reading.locate(name))
    spaces = buffer.observation_space, buffer.action_space
    data = reading.load(path, spaces, columns=config.get("columns"))
    if len(data) > (room := len(buffer.rows) * ranks.size()):
        raise UsageError(
            f"{path} has {len(data):,} transitions, and buffer.size is {room:,}. Raise buffer.size."
        )
    _warn_of_train_only_wrappers(config)
    _copy_into(buffer, data, policy)
    log.info(f"The buffer starts with {len(data):,} transitions from {path}.")
    return with_values(config, {"buffer.load": path})


def _copy_into(buffer: Buffer, data: Dataset, policy: Policy) -> None:
    """Give each env of each rank an equal stretch of the data, as if the policy had played it."""
    ends, own = data.ends(), ranks.rank() * buffer.num_envs + np.arange(buffer.num_envs + 1)
    shares = own * len(data) // (ranks.size() * buffer.num_envs)
    for env_id, (start, stop) in enumerate(itertools.pairwise(shares.tolist())):
        for block in blocks(stop - start, block_rows(data.rows)):
            places = np.arange(start + block.start, start + block.stop)
            rows = data.get(places)
            policy.action_map.scale_in_place(rows["action"])
            rows["truncated"] |= ends[places] & ~rows["terminated"]
            buffer.extend(env_id, with_extras(rows, blank_extras(policy.extra_fields)))
        buffer.truncate(env_id)
    if policy.normalizer is not None:
        for block in blocks(len(data), block_rows(data.rows)):  # alike on every rank
            for obs in buffer._as_replayed(data.rows["obs"][block]):
                policy.normalizer.add(obs)
