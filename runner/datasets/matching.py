"""Holding a dataset against an env's spaces, and bringing its actions into them."""

import logging
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from gymnasium import spaces

from runner.core.memory import block_rows, blocks
from runner.core.spaces import Array, Space, children, leaves, pick
from runner.core.spaces.masks import UNMASKED
from runner.core.spaces.records import record_type
from runner.datasets.columns import Column
from runner.datasets.limits import DataError

log = logging.getLogger(__name__)

Spaces: TypeAlias = tuple[Space, Space]
_SLACK = 0.01  # of the actions' range


def extremes(column: Array, step: int) -> tuple[Array, Array]:
    """Return the minimum and maximum of each entry of a row, working on `step` rows at a time.

    NumPy reduces far faster along a contiguous axis.
    """
    lows, highs = [], []
    for block in blocks(len(column), step):
        entries = np.ascontiguousarray(np.moveaxis(column[block], 0, -1))
        lows.append(entries.min(-1))
        highs.append(entries.max(-1))
    return np.asarray(np.min(lows, 0)), np.asarray(np.max(highs, 0))


def cure_for(wanted: Spaces) -> str:
    """Return the advice for data that does not fit these spaces."""
    from_info = UNMASKED in (children(wanted[0]) or ())
    return (
        "Check env= and wrapper=." + from_info * " Data without masks needs env.action_mask=false."
    )


def check_declared(declared: Spaces, wanted: Spaces) -> None:
    """Refuse a dataset whose declared spaces are not the env's.

    A float's width and an observation's bounds may differ, as between versions of one env.
    """
    for name, ours, theirs in zip(("observations", "actions"), declared, wanted, strict=True):
        if not _alike(ours, theirs, bounds=name == "actions"):
            raise DataError(
                f"its {name} are in {ours}, and the env's in {theirs}. {cure_for(wanted)}"
            )


def _alike(first: Space, second: Space, bounds: bool) -> bool:
    ours, theirs = children(first), children(second)
    if ours is not None and theirs is not None:
        return ours.keys() == theirs.keys() and all(
            _alike(ours[k], theirs[k], bounds) for k in ours
        )
    if isinstance(first, spaces.Box) and isinstance(second, spaces.Box):
        return record_type(first) == record_type(second) and (
            not bounds or np.allclose([first.low, first.high], [second.low, second.high])
        )
    return bool(first == second)


def check_choices(rows: Array, held: Spaces, names: Mapping[str, str], cure: str) -> None:
    """Refuse a discrete value outside its space: it would index past a network's outputs."""
    for key, name in names.items():
        for path, leaf in leaves(held[key == "action"]):
            if isinstance(leaf, spaces.Box):
                continue
            start = getattr(leaf, "start", 0)
            count = leaf.n if isinstance(leaf, spaces.Discrete) else getattr(leaf, "nvec", 2)
            low, high = extremes(pick(rows[key], path), block_rows(rows))
            if (low < start).any() or (high >= start + count).any():
                raise DataError(
                    f"{'/'.join((name, *path))} goes from {low} to {high}, which is not within "
                    f"{leaf}. {cure}".strip()
                )


def fit_actions(
    rows: Array, space: Space, name: str, where: str, *, trusted: bool, reach: float = np.inf
) -> None:
    """Clip to the env's bounds. Unless the source is known to store unclipped actions, going far
    beyond them means that the data is another env's. No action is larger in size than `reach`."""
    for path, leaf in leaves(space):
        if isinstance(leaf, spaces.Box) and (reach > np.minimum(-leaf.low, leaf.high)).any():
            part = "/".join((name, *path))
            _clip(pick(rows["action"], path), leaf, part, where, trusted, block_rows(rows))


def note_stray_actions(rows: Array, space: Space, name: str, where: str, reach: float) -> None:
    """Warn of actions far beyond the bounds that the dataset itself declares, and leave them."""
    for path, leaf in leaves(space):
        if isinstance(leaf, spaces.Box) and (reach > np.minimum(-leaf.low, leaf.high)).any():
            low, high = extremes(pick(rows["action"], path), block_rows(rows))
            if _far_beyond(low, high, leaf):
                part = "/".join((name, *path))
                log.warning(f"{where}: {part} goes from {low} to {high}, beyond its own {leaf}.")


def _far_beyond(low: Array, high: Array, space: spaces.Box) -> bool:
    least, most = space.low.astype(np.float64), space.high.astype(np.float64)
    slack = _SLACK * np.where(np.isfinite(most - least), most - least, 1)
    return bool((low < least - slack).any() or (high > most + slack).any())


def _clip(
    actions: Array, space: spaces.Box, name: str, where: str, trusted: bool, step: int
) -> None:
    low, high = extremes(actions, step)
    if _far_beyond(low, high, space):
        beyond = f"{name} goes from {low} to {high}, beyond the env's {space}."
        if not trusted:
            raise DataError(f"{beyond} Check env=. If it is right, clip the actions.")
        log.warning(f"{where}: {beyond} They are clipped.")
    if (low < space.low).any() or (high > space.high).any():
        np.clip(actions, space.low, space.high, out=actions)


def unscale_actions(rows: Array, space: Space) -> None:
    """Map a policy's own actions to the env's, in place."""
    import torch

    from runner.nets.actions import action_map_for

    for path, to_env in action_map_for(space).arrays().items():
        for block in blocks(len(rows), block_rows(rows)):
            actions = pick(rows["action"], path)[block]
            actions[...] = to_env(to_env.flat(torch.tensor(actions))).numpy()


def unscale_tianshou_actions(rows: Array, space: Space, column: Column, where: str) -> None:
    """Map a Tianshou file's actions to the env's, if they look scaled.

    Tianshou stores actions before it scales them, and its files do not say if it did.
    """
    if not isinstance(space, spaces.Box) or not space.is_bounded():
        return
    if (space.low == -1).all() and (space.high == 1).all():
        return
    name = column.name
    if column.reach <= 1:
        log.warning(
            f"{where}: {name} lies within [-1, 1], as Tianshou stores it with action_scaling. "
            f"It is mapped to the env's {space}."
        )
        unscale_actions(rows, space)
    else:
        log.warning(
            f"{where}: {name} goes beyond [-1, 1], so it is taken as the env's own. If Tianshou "
            "ran with action_scaling, clip it to [-1, 1] first."
        )
