"""The layout of the buffers that Tianshou's `save_hdf5` writes."""

import dataclasses
import logging

import numpy as np

from runner.core.spaces import Array
from runner.datasets.array_files import Hdf5File
from runner.datasets.columns import Column, common_length, gathered
from runner.datasets.layouts import Layout, checked_length, fields_named
from runner.datasets.limits import DataError, check_packing, check_row

log = logging.getLogger(__name__)

_NAMES = ("obs", "act", "rew", "terminated", "truncated", "obs_next")
_OLD_NAMES = ("obs", "act", "rew", "done", "info/TimeLimit.truncated", "obs_next")


def tianshou_layout(source: Hdf5File) -> Layout:
    """Return the layout of a single or a vector buffer: ring by ring, and oldest first."""
    old = "_meta/terminated" not in source and "_meta/done" in source
    fields = fields_named(source, _OLD_NAMES if old else _NAMES, "_meta/", 4 if old else 5)
    length, about = common_length(fields), source.file.attrs
    if "_offset" in source:
        starts, sizes, newest = (
            source.numbers(name, np.int64) for name in ("_offset", "_lengths", "last_index")
        )
        cursors = newest + 1 - starts
    elif "_size" in about:
        cursor = about.get("_insertion_idx", about.get("_index"))
        cursor = source.scalar("last_index") + 1 if cursor is None else cursor
        starts, sizes, cursors = (np.array([int(n)], np.int64) for n in (0, about["_size"], cursor))
    else:
        raise DataError("it has no field _size or _offset, to say which rows are in use.")
    spans, free = [], 0
    for start, size, cursor in zip(starts.tolist(), sizes.tolist(), cursors.tolist(), strict=True):
        if not free <= start <= start + size <= length:
            raise DataError(f"_size or _lengths names rows beyond the {length:,} of _meta/rew.")
        oldest, free = start + cursor % max(size, 1), start + size
        spans += [slice(oldest, start + size), slice(start, oldest)]
    checked_length(source, fields, int(sizes.sum()))
    seams = np.cumsum(sizes[sizes > 0]) - 1
    layout = Layout("tianshou", fields, spans, seams.tolist(), done_flags=old)
    # Without this option each row has the env's whole observation, whatever stack_num is.
    if about.get("_save_only_last_obs") and sizes.any():
        full = starts + sizes == np.append(starts[1:], length)
        return _stacked(source, layout, int(about.get("stack_num", 1)), full[sizes > 0])
    return layout


def _stacked(source: Hdf5File, layout: Layout, depth: int, full: Array) -> Layout:
    """Rebuild each observation from the last `depth` frames. An episode's first is repeated."""
    if depth <= 1:
        log.warning(
            f"{source.path} has only the last frame of each observation, and its stack_num is 1. "
            "If the env stacks frames, set that attribute of the file to their number."
        )
        return layout
    for column in layout.fields["obs"].values():
        check_row(f"{column.name}, with stack_num,", (depth, *column.shape[1:]))
    order = np.concatenate([np.arange(span.start, span.stop) for span in layout.spans])
    check_packing(depth * order.nbytes, source.size, f"stacks of {depth:,} frames")
    now, seams = np.arange(len(order)), np.array(layout.seams)
    ends = np.zeros(len(order), bool)
    ends[seams] = True
    for key in ("terminated",) if layout.done_flags else ("terminated", "truncated"):
        ends |= _in_use(layout.fields[key], order)
    firsts = np.maximum.accumulate(np.where(np.append(True, ends[:-1]), now, 0))
    # A full ring may have overwritten the frames that came before its oldest.
    oldest = np.append(0, seams[:-1] + 1)[full]
    kept = ~(np.isin(firsts, oldest) & (now - firsts < depth - 1))
    history = order[np.maximum(now[kept, None] + np.arange(1 - depth, 1), firsts[kept, None])]
    frames = layout.fields["obs"]
    fields = {
        key: {path: gathered(column, order[kept]) for path, column in columns.items()}
        for key, columns in layout.fields.items()
    }
    fields["obs"] = {path: gathered(column, history) for path, column in frames.items()}
    for path, newest in fields.get("next_obs", {}).items():
        if path not in frames or frames[path].shape[1:] != newest.shape[1:]:
            raise DataError(f"the frames of {newest.name} are not like those of _meta/obs.")
        fields["next_obs"][path] = _pushed(gathered(frames[path], history), newest)
    moved = np.unique(np.cumsum(kept)[seams] - 1)
    stacked = dataclasses.replace(layout, fields=fields, spans=[slice(0, len(history))])
    checked_length(source, fields)
    return dataclasses.replace(stacked, seams=moved[moved >= 0].tolist())


def _in_use(field: dict[str, Column], order: Array) -> Array:
    column = next(iter(field.values()))
    flags: Array = gathered(column, order).fetch(slice(0, len(order))).reshape(len(order)) != 0
    return flags


def _pushed(stacks: Column, newest: Column) -> Column:
    """Return the stacks without their oldest frame, and with a new one."""

    def fetch(rows: slice) -> Array:
        return np.concatenate([stacks.fetch(rows)[:, 1:], newest.fetch(rows)[:, None]], 1)

    return Column(newest.name, stacks.shape, np.result_type(stacks.dtype, newest.dtype), fetch)
