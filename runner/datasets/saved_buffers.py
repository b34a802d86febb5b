"""Reading back a buffer that was saved whole."""

import json
import os

import numpy as np

from runner.core.memory import block_rows, blocks
from runner.core.schedules import Schedule
from runner.core.spaces.records import EXTRAS, blank_extras
from runner.datasets.columns import DataError, Hdf5File, check_shapes, fill, opened
from runner.datasets.layouts import layout_of
from runner.datasets.reading import locate, naming
from runner.replay.buffer import Buffer
from runner.replay.prioritized import PrioritizedBuffer


def restore(name: str | os.PathLike[str]) -> Buffer:
    """Return the buffer that `Buffer.save` wrote, with its cursors, extra fields and priorities."""
    path = locate(name)
    with naming(path), opened(path) as source:
        layout = layout_of(source, path)
        if not (layout.spaces and isinstance(source, Hdf5File) and "buffer" in source):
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
        if declared := source.field(EXTRAS):
            layout.fields[EXTRAS] = declared
            buffer.declare(
                blank_extras({n: np.zeros(c.shape[1:], c.dtype) for n, c in declared.items()})
            )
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
