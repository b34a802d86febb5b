"""A tree of plain data, arrays and tensors in one .npz file, read back without unpickling."""

import json
import zipfile
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.npyio import NpzFile

from runner.core.errors import TrainingError, UsageError
from runner.core.files import FORMAT_VERSION, check_version, replacing
from runner.core.spaces import Array


class DamagedError(UsageError):
    """A file that is cut off, or whose checksums do not hold."""


def save_tree(path: Path, tree: dict[str, Any]) -> None:
    """Write the tree as one .npz file, atomically."""
    arrays: dict[str, Any] = {}
    index = {"format_version": FORMAT_VERSION, "tree": _encode(tree, arrays, "")}
    arrays = {"index": np.frombuffer(json.dumps(index).encode(), np.uint8), **arrays}
    # As np.savez does, whose older versions leave the archive open when the disk is full.
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load_tree(path: Path, only: tuple[str, ...] | None = None) -> dict[str, Any]:
    """Return what `save_tree` wrote, or `only` these of its top-level entries."""
    with decoding(path), path.open("rb") as source, NpzFile(source, allow_pickle=False) as file:
        index = json.loads(file["index"].tobytes())
        check_version(index["format_version"], path)
        entries = index["tree"]["dict"]
        return {key: _decode(node, file) for key, node in entries if not only or key in only}


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Report any error inside the block as damage to this file: its decoders raise many kinds."""
    try:
        yield
    except UsageError:
        raise
    except MemoryError as error:  # the file may be sound, so no older one takes its place
        raise UsageError(f"{path} does not fit into memory: {error}") from error
    except Exception as error:
        reason = str(error)[:200]  # it may quote the file's bytes
        raise DamagedError(f"{path} is damaged, or is not a checkpoint: {reason}") from error


def _encode(value: Any, arrays: dict[str, Array], where: str) -> Any:
    """Anything but JSON's own scalars and lists becomes an object whose first key is its kind."""
    if isinstance(value, torch.Tensor):
        return {"tensor": _encode(value.detach().cpu().numpy(), arrays, where)["array"]}
    if isinstance(value, np.ndarray | np.generic):
        if not value.dtype.hasobject:
            arrays[name := f"a{len(arrays)}"] = np.asarray(value)
            return {"scalar" if isinstance(value, np.generic) else "array": name}
    elif value is None or isinstance(value, bool | int | float | str):
        return value
    elif isinstance(value, bytes):
        return {"bytes": _encode(np.frombuffer(value, np.uint8), arrays, where)}
    elif isinstance(value, Mapping):
        pairs = [
            [_encode(k, arrays, where), _encode(v, arrays, f"{where}/{k}")]
            for k, v in value.items()
        ]
        return {"dict": pairs}
    elif isinstance(value, list | tuple | set | deque):
        items = [_encode(item, arrays, f"{where}/{n}") for n, item in enumerate(value)]
        if isinstance(value, deque):
            return {"deque": items, "maxlen": value.maxlen}
        kind = "set" if isinstance(value, set) else "tuple"
        return items if isinstance(value, list) else {kind: items}
    raise TrainingError(
        f"A checkpoint cannot hold the {type(value).__name__} at {where.lstrip('/')}. A state_dict "
        "may have numbers, text, arrays and tensors, in dicts, lists, tuples, sets and deques."
    )


def _decode(node: Any, arrays: Mapping[str, Array]) -> Any:
    match node:
        case list():
            return [_decode(item, arrays) for item in node]
        case {"dict": pairs}:
            return dict(_decode(pairs, arrays))
        case {"tuple": items}:
            return tuple(_decode(items, arrays))
        case {"set": items}:
            return set(_decode(items, arrays))
        case {"deque": items, "maxlen": limit}:
            return deque(_decode(items, arrays), limit)
        case {"bytes": array}:
            return _decode(array, arrays).tobytes()
        case {"array": name}:
            return arrays[name]
        case {"scalar": name}:
            return arrays[name][()]
        case {"tensor": name}:
            return torch.from_numpy(arrays[name])
    return node
