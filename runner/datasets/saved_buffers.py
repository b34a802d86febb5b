"""Reading back a buffer that was saved whole."""

import json
import os

import numpy as np

from runner.core.memory import block_rows, blocks, check_fits
from runner.core.schedules import Schedule
from runner.core.spaces.records import EXTRAS, blank_extras
from runner.datasets.array_files import Hdf5File
from runner.datasets.columns import check_shapes, fill
from runner.datasets.limits import DataError
from runner.datasets.opening import opened
from runner.datasets.own_format import is_own, own_layout
from runner.datasets.reading import locate, naming
from runner.replay.buffer import Buffer
from runner.replay.prioritized import PrioritizedBuffer


def restore(name: str | os.PathLike[str]) -> Buffer:
    """Return the buffer that `Buffer.save` wrote, with its cursors, extra fields and priorities."""
    path = locate(name)
    with naming(path), opened(path) as source:
        if not (isinstance(source, Hdf5File) and is_own(source) and "buffer/added" in source):
            raise DataError("it holds no buffer. runner.data.load reads it as a dataset.")
        layout, added = own_layout(source), source.numbers("buffer/added", np.int64).tolist()
        assert layout.spaces
        about, length = source.file["buffer"].attrs, layout.spans[0].stop
        places, size = (*layout.spaces, len(added)), int(about["size"])
        if not added or min(added) < 0 or sum(min(n, size // len(added)) for n in added) != length:
            raise DataError(f"buffer/added does not account for its {length:,} rows.")
        buffer: Buffer
        if "buffer/priorities" in source:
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
            column = source.column(f"buffer/extra_{number}")
            source.check_size([column], f"{length:,} rows of {extra}", length)
            check_fits(size * column.row_bytes, f"{path}, with {extra},", "Use a smaller buffer.")
            values = column.fetch(slice(0, length))
            buffer.extras[extra] = np.zeros((size, *values.shape[1:]), values.dtype)
            buffer.extras[extra][indices] = values
        if isinstance(buffer, PrioritizedBuffer):
            buffer._leaves[indices] = source.numbers("buffer/priorities")
            buffer._take_up(float(about["highest"]), float(about["beta"]))
        return buffer
