"""Large arrays in blocks that checkpoints share, so that each writes only what has changed.

A block is known by a hash of its bytes. Each is hashed anew, unless its array is `DirtyRows`.
"""

import secrets
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from runner.core import trees
from runner.core.dirty_rows import DirtyRows
from runner.core.files import replacing
from runner.core.spaces import Array
from runner.runs.archive import DamagedError

_BLOCK_BYTES = 1 << 16
_BLOCKS_PER_FILE = 128
_PLACE = np.dtype([("digest", "V16"), ("file", "<i4"), ("offset", "<i4")])
_STORED = "in blocks"


@dataclass
class StoredArray:
    """An array on disk.

    It is read when NumPy asks, so that a resume never holds the buffer twice.
    """

    files: list[Path]
    places: Array
    length: int
    empty: Array  # of the array's type, and with its other dimensions

    def __len__(self) -> int:
        return self.length

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        array = np.empty((self.length, *self.empty.shape[1:]), self.empty.dtype)
        for block, (digest, file, offset) in zip(_blocks(array), self.places.tolist(), strict=True):
            try:
                with self.files[file].open("rb", buffering=0) as source:
                    source.seek(offset)
                    count = source.readinto(block)
            except OSError as error:
                raise DamagedError(f"{self.files[file]} cannot be read: {error}") from error
            # Past the end of a file that was cut, the memory may hold the right bytes by chance.
            if count != len(block) or xxh3_128_digest(block) != digest:
                raise DamagedError(f"{self.files[file]} is damaged.")
        return array


def _blocks(array: Array) -> Iterator[memoryview]:
    content = np.frombuffer(np.ascontiguousarray(array).view(np.uint8), np.uint8).data
    for start in range(0, len(content), _BLOCK_BYTES):
        yield content[start : start + _BLOCK_BYTES]


def _stale_blocks(array: DirtyRows, earlier_count: int) -> set[int]:
    first, count = earlier_count % len(array), min(array.count - earlier_count, len(array))
    spans = [(first, min(first + count, len(array))), (0, first + count - len(array))]
    row_bytes = array[:1].nbytes
    return {
        number
        for start, stop in spans
        if stop > start
        for number in range(start * row_bytes // _BLOCK_BYTES, -(-stop * row_bytes // _BLOCK_BYTES))
    }


class BlockStore:
    """The folder of blocks that a run's checkpoints share."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[bytes, tuple[str, int]] = {}  # each block's file and offset
        self._hashed: dict[Hashable, tuple[int, list[bytes]]] = {}  # by origin: count and digests

    def store(self, tree: Any) -> tuple[Any, list[str]]:
        """Write the tree's large arrays.

        Return it with references in their place, and their files.
        """
        digests: dict[int, list[bytes]] = {}
        blocks: dict[bytes, memoryview] = {}
        earlier, self._hashed = self._hashed, {}

        def hash_blocks(array: Array) -> None:
            parts, old, stale = list(_blocks(array)), list[bytes](), set[int]()
            if isinstance(array, DirtyRows) and array.origin in earlier:
                count, old = earlier[array.origin]
                stale = _stale_blocks(array, count)
            digests[id(array)] = [
                xxh3_128_digest(part) if n in stale or n >= len(old) else old[n]
                for n, part in enumerate(parts)
            ]
            if isinstance(array, DirtyRows) and array.origin is not None:
                self._hashed[array.origin] = array.count, digests[id(array)]
            blocks.update(zip(digests[id(array)], parts, strict=True))

        _map_large(tree, hash_blocks)
        known = self._worth_keeping(blocks)
        new = [digest for digest in blocks if digest not in known]
        for start in range(0, len(new), _BLOCKS_PER_FILE):
            known |= self._write({d: blocks[d] for d in new[start : start + _BLOCKS_PER_FILE]})
        self._known = known
        files = {name: n for n, name in enumerate({name for name, _ in known.values()})}

        def refer(array: Array) -> dict[str, Any]:
            places = [(d, files[known[d][0]], known[d][1]) for d in digests[id(array)]]
            return {_STORED: np.array(places, _PLACE), "length": len(array), "empty": array[:0]}

        return _map_large(tree, refer), list(files)

    def _worth_keeping(self, needed: dict[bytes, memoryview]) -> dict[bytes, tuple[str, int]]:
        """The rest of a file that is mostly outdated is written again, which bounds the folder."""
        known = {digest: place for digest, place in self._known.items() if digest in needed}
        live: Counter[str] = Counter()
        for digest, (name, _) in known.items():
            live[name] += len(needed[digest])
        files = {name: self._folder / name for name in live}
        dense = {n for n, f in files.items() if f.exists() and 3 * live[n] >= 2 * f.stat().st_size}
        return {digest: place for digest, place in known.items() if place[0] in dense}

    def _write(self, blocks: dict[bytes, memoryview]) -> dict[bytes, tuple[str, int]]:
        self._folder.mkdir(exist_ok=True)
        name, places = f"{secrets.token_hex(8)}.bin", {}
        with replacing(self._folder / name) as partial, partial.open("wb") as file:
            for digest, block in blocks.items():
                places[digest] = (name, file.tell())
                file.write(block)
        return places

    def open(self, tree: Any, names: list[str]) -> Any:
        """Undo `store`. Every block is checked now, before any state is replaced."""
        files, known = [self._folder / name for name in names], {}

        def restore(node: Any) -> Any:
            if isinstance(node, dict) and _STORED in node:
                stored = StoredArray(files, node[_STORED], node["length"], node["empty"])
                np.asarray(stored)
                known.update({d: (names[file], at) for d, file, at in stored.places.tolist()})
                return stored
            return trees.map_children(restore, node)

        tree = restore(tree)
        self._known = known
        return tree

    def keep_only(self, names: set[str]) -> None:
        """Delete all other files."""
        for file in self._folder.glob("*"):
            if file.name not in names:
                file.unlink()


def _map_large(node: Any, function: Any) -> Any:
    return trees.mapped(np.ndarray, lambda a: function(a) if a.nbytes >= _BLOCK_BYTES else a, node)
