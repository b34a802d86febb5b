"""The runner's own HDF5 file: a row per transition, in time order.

A buffer's file also has the group `buffer`, with what it takes to put each row back in its place.
"""

import dataclasses
import json
import os
from pathlib import Path

import h5py
import numpy as np

from runner.data.buffer import Buffer
from runner.data.columns import DataError, Hdf5Source, check_shapes, fill, opened
from runner.data.dataset import Dataset, columns_of
from runner.data.datasets import locate, naming
from runner.data.layouts import FORMAT, layout_of
from runner.data.memory import block_rows, blocks
from runner.data.prioritized import PrioritizedBuffer
from runner.files import FORMAT_VERSION, replacing
from runner.schedules import Schedule
from runner.spaces.description import describe


def save_buffer(buffer: Buffer, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial, h5py.File(partial, "w") as file:
        file.attrs.update(
            format=FORMAT,
            format_version=FORMAT_VERSION,
            observation_space=json.dumps(describe(buffer.observation_space)),
            action_space=json.dumps(describe(buffer.action_space)),
            env=json.dumps(buffer.env if isinstance(buffer, Dataset) else None),
            scaled_actions=buffer.scaled_actions,
        )
        _write_rows(file, buffer)
        if isinstance(buffer, Dataset):
            file["seams"] = buffer._seams
        else:
            sizes = np.array(buffer._sizes())
            file["seams"] = np.cumsum(sizes[sizes > 0]) - 1
            _write_places(file.create_group("buffer"), buffer)


def _write_rows(file: h5py.File, buffer: Buffer) -> None:
    indices, none = buffer.indices(), np.zeros(0, buffer.row_type)
    for name, column in columns_of(none).items():
        shape = column.shape[1:]
        image = column.dtype == np.uint8 and len(shape) > 1 and len(indices)
        packing = {"compression": "gzip", "compression_opts": 1, "chunks": (1, *shape)}
        file.create_dataset(
            name, (len(indices), *shape), column.dtype, **(packing if image else {})
        )
    for block in blocks(len(indices), 8 * block_rows(none)):
        for name, column in columns_of(buffer.get(indices[block])).items():
            file[name][block] = column


def _write_places(group: h5py.Group, buffer: Buffer) -> None:
    indices = buffer.indices()
    group.attrs.update(size=len(buffer.rows), extras=json.dumps(list(buffer.extras)))
    group["added"] = buffer._added
    for number, column in enumerate(buffer.extras.values()):
        group[f"extra_{number}"] = column[indices]
    if isinstance(buffer, PrioritizedBuffer):
        state, schedule = buffer.state_dict(), json.dumps(dataclasses.asdict(buffer.beta_schedule))
        group.attrs.update(
            alpha=buffer.alpha, beta=buffer.beta, beta_schedule=schedule, highest=state["highest"]
        )
        group["priorities"] = buffer._leaves[indices]


def restore(name: str | os.PathLike[str]) -> Buffer:
    """The buffer that `Buffer.save` wrote, with its cursors, extra fields and priorities."""
    path = locate(name)
    with naming(path), opened(path) as source:
        layout = layout_of(source, path)
        if not (layout.spaces and isinstance(source, Hdf5Source) and "buffer" in source):
            raise DataError("it holds no buffer. runner.data.load reads it as a dataset.")
        group = source.file["buffer"]
        about, added = group.attrs, group["added"][()].tolist()
        places, size = (*layout.spaces, len(added)), int(about["size"])
        buffer: Buffer
        if "priorities" in group:
            beta = Schedule(**json.loads(about["beta_schedule"]))
            buffer = PrioritizedBuffer(*places, size=size, alpha=float(about["alpha"]), beta=beta)
        else:
            buffer = Buffer(*places, size=size)
        buffer.scaled_actions = layout.scaled_actions
        check_shapes(layout.fields, buffer.row_type)
        start, step = 0, 8 * block_rows(np.zeros(0, buffer.row_type))
        for env_id, count in enumerate(added):
            stored = min(count, size // len(added))
            buffer._added[env_id] = count - stored
            for block in blocks(stored, step):
                rows = np.zeros(block.stop - block.start, buffer.row_type)
                fill(rows, layout.fields, [slice(start + block.start, start + block.stop)])
                buffer.extend(env_id, rows)
            start += stored
        indices = buffer.indices()
        for number, extra in enumerate(json.loads(about["extras"])):
            values = group[f"extra_{number}"][()]
            buffer.extras[extra] = np.zeros((size, *values.shape[1:]), values.dtype)
            buffer.extras[extra][indices] = values
        if isinstance(buffer, PrioritizedBuffer):
            buffer._leaves[indices] = group["priorities"][()]
            buffer._take_up(float(about["highest"]), float(about["beta"]))
        return buffer
