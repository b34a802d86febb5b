"""Writes the same few episodes in the layouts of other libraries, and as tables."""

from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np


class Episode(NamedTuple):
    obs: np.ndarray  # one row more than the others
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool


def played(lengths=(3, 2, 4), terminated=(False, True, False)):
    """Observations count up by 1 within an episode and jump between them, so a false step shows."""
    episodes, start = [], 0
    for length, ended in zip(lengths, terminated, strict=True):
        clock = np.arange(start, start + length + 1, dtype=np.float32)
        obs = np.stack([clock, -clock / 4 - 0.125], 1)
        episodes.append(Episode(obs, np.sin(obs[:-1, :1]), clock[:-1] + 0.5, ended))
        start += length + 10
    return episodes


def flat(episodes):
    """An array for each field, with a row per step."""
    lengths = [len(each.rewards) for each in episodes]
    steps = np.concatenate([np.arange(length) for length in lengths])
    last = steps == np.repeat(lengths, lengths) - 1
    terminated = last & np.repeat([each.terminated for each in episodes], lengths)
    return {
        "episode": np.repeat(np.arange(len(episodes)), lengths),
        "step": steps,
        "obs": np.concatenate([each.obs[:-1] for each in episodes]),
        "action": np.concatenate([each.actions for each in episodes]),
        "reward": np.concatenate([each.rewards for each in episodes]),
        "terminated": terminated,
        "truncated": last & ~terminated,
        "next_obs": np.concatenate([each.obs[1:] for each in episodes]),
    }


def expected(episodes, *, has_last_obs):
    """The transitions, as `told` gives them. Without the last observation, a step may be lost."""
    rows = []
    for obs, actions, rewards, ended in episodes:
        steps = len(rewards) - (not (has_last_obs or ended))
        for t in range(steps):
            last = t == steps - 1
            reached = obs[t if last and ended and not has_last_obs else t + 1]
            flags = bool(last and ended), last and not ended
            rows.append(
                (obs[t].tolist(), actions[t].tolist(), rewards[t], *flags, reached.tolist())
            )
    return rows


def told(data):
    """A dataset's rows as plain tuples."""
    return [tuple(np.asarray(value).tolist() for value in row) for row in data.rows]


def _hdf5(name, arrays, **attrs):
    with h5py.File(name, "w") as file:
        file.update(arrays)
        file.attrs.update(attrs)
    return name


def d3rlpy_1(name, episodes):
    steps = flat(episodes)
    arrays = {"observations": steps["obs"], "actions": steps["action"], "rewards": steps["reward"]}
    arrays["terminals"] = steps["terminated"].astype(np.float32)
    arrays["episode_terminals"] = (steps["terminated"] | steps["truncated"]).astype(np.float32)
    return _hdf5(name, arrays | {"discrete_action": False, "version": "1.0"})


def d3rlpy_2(name, episodes, *, tuples=False):
    arrays = {"columns": ["observations", "actions", "rewards", "terminated"], "version": "2.1"}
    for n, (obs, actions, rewards, ended) in enumerate(episodes):
        parts = {"_0": obs[:-1, :1], "_1": obs[:-1, 1:]} if tuples else {"": obs[:-1]}
        arrays |= {f"observations_{n}{key}": part for key, part in parts.items()}
        arrays |= {f"actions_{n}": actions, f"rewards_{n}": rewards[:, None]}
        arrays[f"terminated_{n}"] = ended
    return _hdf5(name, arrays | {"num_episodes": len(episodes)})


def robomimic(name, episodes, *, next_obs=True):
    with h5py.File(name, "w") as file:
        for n, (obs, actions, rewards, ended) in enumerate(episodes):
            demo = file.create_group(f"data/demo_{n}")
            demo.attrs["num_samples"] = len(rewards)
            dones = np.append(np.zeros(len(rewards) - 1, int), int(ended))
            demo.update(actions=actions, rewards=rewards, dones=dones, states=7 * obs[:-1])
            for key, rows in [("obs", obs[:-1]), ("next_obs", obs[1:])][: 1 + next_obs]:
                demo.update({f"{key}/object": rows[:, :1], f"{key}/robot0_eef_pos": rows[:, 1:]})
        file["data"].attrs["env_args"] = '{"env_name": "Lift", "type": 1, "env_kwargs": {}}'
        file["mask/train"] = np.bytes_(["demo_0"])
    return name


def imitation(name, episodes, info=None):
    steps = flat(episodes)
    np.savez_compressed(
        name,
        obs=np.concatenate([each.obs for each in episodes]),
        acts=steps["action"],
        infos=np.full(len(steps["reward"]), info or {}),
        terminal=[each.terminated for each in episodes],
        indices=np.cumsum([len(each.rewards) for each in episodes[:-1]]),
        rews=steps["reward"],
    )
    return name


def stable_baselines(name, episodes):
    steps = flat(episodes)
    np.savez(
        name,
        actions=steps["action"],
        obs=steps["obs"],
        rewards=steps["reward"],
        episode_returns=[each.rewards.sum() for each in episodes],
        episode_starts=steps["step"] == 0,
    )
    return name


def tianshou_frames(name, rings, capacity, depth, *, next_obs=False):
    """A vector buffer with `save_only_last_obs`. Each ring lists the episodes that were added."""
    meta, sizes, newest = {}, [], []
    for ring, episodes in enumerate(rings):
        steps = flat(episodes)
        steps["done"] = steps["terminated"] | steps["truncated"]
        names = {"action": "act", "reward": "rew", "next_obs": "obs_next"}
        for key in steps.keys() - {"episode", "step", *["next_obs"] * (not next_obs)}:
            blank = np.zeros((len(rings) * capacity, *steps[key].shape[1:]), steps[key].dtype)
            stored = meta.setdefault(f"_meta/{names.get(key, key)}", blank)
            for serial, row in enumerate(steps[key]):
                stored[ring * capacity + serial % capacity] = row
        sizes.append(min(serial + 1, capacity))
        newest.append(ring * capacity + serial % capacity)
    places = {"_offset": capacity * np.arange(len(rings)), "_lengths": sizes, "last_index": newest}
    return _hdf5(name, meta | places, _size=0, _save_only_last_obs=True, stack_num=depth)


def frame(episodes, *, without=("next_obs",), lists=False):
    """A pandas table, with obs_0 and obs_1, or with a list in each cell of obs."""
    import pandas as pd

    table = {}
    for key, values in flat(episodes).items():
        if key in without:
            continue
        if values.ndim == 1 or lists:
            table[key] = list(values)
        else:
            table |= {f"{key}_{n}": values[:, n] for n in range(values.shape[1])}
    return pd.DataFrame(table)


def saved(table, name, **options):
    """Write a pandas table as its name says, without its index unless that is asked for."""
    options = {"index": False} | options
    (table.to_parquet if Path(name).suffix == ".parquet" else table.to_csv)(name, **options)
    return name
