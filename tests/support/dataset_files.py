"""Writes small datasets as D4RL and Minari have them."""

import re
import shlex
from pathlib import Path

import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from hydra.core.override_parser.overrides_parser import OverridesParser
from minari.data_collector import EpisodeBuffer

from runner import UsageError
from runner.data import load

LINE = spaces.Box(-np.inf, np.inf, (1,))


BOUNDED = spaces.Box(-2, 2, (1,))


def write(name, fields, attrs=(), **options):
    if str(name).endswith(".npz"):
        (np.savez_compressed if options else np.savez)(name, **fields)
        return name
    with h5py.File(name, "w") as file:
        file.attrs.update(attrs)
        for key, values in fields.items():
            file.create_dataset(key, data=values, **options)
    return name


def d4rl(**changes):
    obs = np.float32([0, 1, 2, 10, 11, 20, 21])
    fields = {
        "observations": obs[:, None],
        "actions": obs[:, None] / 32,
        "rewards": obs + 100,
        "terminals": obs == 11,
        "timeouts": obs == 2,
        "next_observations": obs[:, None] + 1,
    }
    return {key: values for key, values in (fields | changes).items() if values is not None}


def minari_dataset(dataset_id, observation_space=LINE, observe=lambda x: x, **options):
    episodes = [
        EpisodeBuffer(
            observations=observe(np.arange(start, start + steps + 1, dtype="f4")[:, None]),
            actions=np.arange(steps) % 2,
            rewards=[1.0] * steps,
            terminations=[False] * (steps - 1) + [steps == 3],
            truncations=[False] * steps,
            infos={},
        )
        for start, steps in [(0, 3), (10, 1)]
    ]
    given = {"observation_space": observation_space, "action_space": spaces.Discrete(2)}
    with pytest.warns(UserWarning, match="None"):
        minari.create_dataset_from_buffers(dataset_id, episodes, **given, **options)
    return Path("minari", dataset_id)


def cures(message):
    """Each `columns` that a message offers, read as a shell and then Hydra would read it."""
    words = re.findall(r"'\+columns\..*?'|\+columns\.\w+=[\w/.-]*\w", str(message))
    parsed = OverridesParser.create().parse_overrides([shlex.split(word)[0] for word in words])
    return [{each.key_or_group.removeprefix("columns."): each.value()} for each in parsed]


def refusal(name, message, **options):
    """The message with which a file is refused."""
    with pytest.raises(UsageError, match=message) as caught:
        load(name, **options)
    return str(caught.value)
