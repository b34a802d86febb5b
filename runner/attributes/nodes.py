"""Python objects as trees of plain data, which compare with ==, and back again.

A node is a scalar, or (kind, origin, type, content). `origin` is the path at which that very
object was first seen, if it was there from the start. Such an object is restored in place, since
others may share it.
"""

import contextlib
import itertools
import pickle
import sys
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from runner.attributes import memory
from runner.attributes.kinds import fields_of, find, kind_of, name_of
from runner.core import generators

Node = Any

MOST_NODES = 200_000  # in one attribute. A flat list or dict of scalars counts as one.
TABLE = "table "  # before the fingerprint of a pandas table
_SCALARS = frozenset((type(None), bool, int, float, str))
_SHORT = 256  # bytes of an array that are written into its node
_IMMUTABLE = ("tuple", "number", "value")
_ALWAYS_MADE = ("known", "same", "bytes", "array", "number", "tensor", "view")


class TooLargeError(Exception):
    """An attribute holds more objects than a checkpoint should."""


class NodeEncoder:
    """Turns objects into nodes, in one walk. `origins` and `known` name objects by their ids."""

    def __init__(
        self,
        known: Mapping[int, str],
        origins: Mapping[int, str] | None,
        tensors: Mapping[int, Any],
    ) -> None:
        self._known, self._origins, self._tensors = known, origins, dict(tensors)
        self.paths: dict[int, str] = {}
        self.objects: dict[str, Any] = {}
        self.arrays: dict[str, Any] = {}  # by their digests, and not copied
        self.nodes_left = MOST_NODES

    def encode(self, value: Any, path: str) -> Node:
        """Return the node of the value that is found at `path`."""
        if type(value) in _SCALARS:
            return value
        if type(value) is bytes:
            return "bytes", None, "", self._content(np.frombuffer(value, np.uint8))
        if id(value) in self._known:
            return "known", None, "", self._known[id(value)]
        if id(value) in self.paths:
            return "same", None, "", self.paths[id(value)]
        self.nodes_left -= 1
        if self.nodes_left < 0:
            raise TooLargeError
        kind, origin = kind_of(value), None
        if kind not in _IMMUTABLE:
            self.paths[id(value)], self.objects[path] = path, value
            origin = path if self._origins is None else self._origins.get(id(value))
        if (kind in ("array", "tensor") or isinstance(value, np.void)) and origin is None:
            owner = memory.owner_of(value, self._tensors, self._origins or {})
            if owner is not None:
                content = self.encode(owner, f"{path}.owner"), memory.layout_of(value, owner)
                return "view", None, "", content
            if kind == "tensor" and value.untyped_storage().nbytes() == value.nbytes:
                self._tensors[value.untyped_storage().data_ptr()] = value
        if kind == "array" and origin is not None and not value.flags.writeable:
            return "stateless", origin, "", None  # perhaps a file that is too large to read
        return kind, origin, name_of(type(value)), self._inside(kind, value, path)

    def _extras(self, container: Any, path: str) -> Node:
        """Return the node of the attributes that a subclass of a container has beside its items."""
        own = vars(container) if type(container).__dictoffset__ else {}
        if isinstance(container, defaultdict):
            own = own | {"default_factory": container.default_factory}
        if own is container or not own:
            return None
        return "object", "", "", {k: self.encode(v, f"{path}.{k}") for k, v in sorted(own.items())}

    def _inside(self, kind: str, value: Any, path: str) -> Any:
        match kind:
            case "dict":
                keys, items = self._items(value, f"{path}.keys"), self._items(value.values(), path)
                return keys, items, self._extras(value, path)
            case "list" | "tuple" | "set":
                items = self._items(sorted(value, key=repr) if kind == "set" else value, path)
                limit = value.maxlen if isinstance(value, deque) else None
                return items, limit, self._extras(value, path)
            case "array" | "number":
                return self._content(np.asarray(value))
            case "tensor":
                torch = sys.modules["torch"]
                raw = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
                about = str(value.dtype), list(value.shape), str(value.device), value.requires_grad
                return self._content(raw), *about
            case "generator":
                bits = name_of(type(getattr(value, "bit_generator", None)))
                return self.encode(generators.state_of(value), f"{path}.state"), bits
            case "object":
                fields = sorted(fields_of(value).items())
                return {name: self.encode(item, f"{path}.{name}") for name, item in fields}
            case "value":
                with warnings.catch_warnings(action="ignore"):  # Python 3.12 warns of count's
                    make, *rest = value.__reduce_ex__(2 if isinstance(value, frozenset) else 0)[:3]
                if isinstance(value, complex):
                    make, rest = complex, [(value.real, value.imag)]
                return make is iter, self.encode(tuple(rest), path)
            case "code":
                return name_of(value)
            case "opaque":
                return _fingerprint(value)
        return None

    def _items(self, values: Any, path: str) -> tuple[bool, list[Any]]:
        """Return whether they are their own nodes, and their nodes."""
        items = list(values)
        kinds = set(map(type, items))
        if kinds == {tuple}:  # as the keys of a table of counts often are
            kinds = set(map(type, itertools.chain.from_iterable(items)))
        if kinds <= _SCALARS:
            return True, items
        return False, [self.encode(item, f"{path}[{n}]") for n, item in enumerate(items)]

    def _content(self, array: Any) -> tuple[str, Any, list[int]]:
        if array.dtype.names:  # the padding between fields holds any bytes
            array, fields = np.zeros(array.shape, array.dtype), array
            array[...] = fields
        raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if len(raw) <= _SHORT:
            text = raw.tobytes().hex()
        else:
            self.arrays[text := f"#{xxh3_128_hexdigest(raw.data)}"] = raw
        return text, np.lib.format.dtype_to_descr(array.dtype), list(array.shape)


def _fingerprint(value: Any) -> str | None:
    """Return what shows whether an object has changed. The pickle is never loaded."""
    with contextlib.suppress(Exception):  # a class may raise anything
        if type(value).__module__.startswith("pandas") and hasattr(value, "to_numpy"):
            # Reading a table fills caches, which a pickle would show.
            rows = sys.modules["pandas"].util.hash_pandas_object(value).to_numpy()
            return TABLE + xxh3_128_hexdigest(rows.tobytes())
        return xxh3_128_hexdigest(pickle.dumps(value))
    return None


def parts_of(node: Node) -> Iterator[tuple[str, str | None, str, Any]]:
    """Yield a node and each node inside it, but for the scalars."""
    if not isinstance(node, tuple):
        return
    yield node
    kind, _, _, content = node
    inner: Any = []
    if kind in ("dict", "list", "tuple", "set"):
        for is_flat, items in content[: 2 if kind == "dict" else 1]:
            inner += [] if is_flat else items
        inner.append(content[2])
    elif kind in ("object", "generator", "value", "view"):
        inner = content.values() if kind == "object" else [content[kind == "value"]]
    for each in inner:
        yield from parts_of(each)


def digest_in(node: Node) -> str | None:
    """Return the key of the node's own array among an encoder's `arrays`, if it has one there."""
    if node[0] not in ("array", "number", "bytes", "tensor"):
        return None
    text: str = node[3][0][0] if node[0] == "tensor" else node[3][0]
    return text if text.startswith("#") else None


def can_be_made(node: Node) -> bool:
    """Return whether a decoder has, or can make, the object of this node itself."""
    kind, origin, kind_name, content = node
    if origin is not None or kind in _ALWAYS_MADE:
        return True
    if kind == "code":
        return find(content) is not None
    if kind == "value" and content[0]:
        return True
    made = None if kind in ("opaque", "stateless", "simulator") else find(kind_name)
    return isinstance(made, type) and kind_name != "functools:partial"


class NodeDecoder:
    """Turns nodes back into objects.

    `first` and `present` hold objects by their paths: at the start, and now.
    """

    def __init__(
        self,
        known: Mapping[str, Any],
        first: Mapping[str, Any],
        present: dict[str, Any],
        arrays: Mapping[str, Any],
    ) -> None:
        self._known, self._first, self._present, self._arrays = known, first, present, arrays

    def decode(self, node: Node, path: str) -> Any:
        """Return the node's object. One that was there from the start is filled in place."""
        if not isinstance(node, tuple):
            return node
        kind, origin, kind_name, content = node
        match kind:
            case "known":
                return self._known[content]
            case "same":
                return self._present[content]
            case "bytes" | "number":
                return (
                    self._array(content).tobytes() if kind == "bytes" else self._array(content)[()]
                )
            case "view":
                self._present[path] = memory.view_of(
                    self.decode(content[0], f"{path}.owner"), content[1]
                )
                return self._present[path]
            case "tuple":
                return tuple.__new__(find(kind_name), self._items(content[0], path))
            case "value":
                arguments, *state = self.decode(content[1], path)
                value = iter(*arguments) if content[0] else find(kind_name)(*arguments)
                if state and state[0] is not None:
                    value.__setstate__(*state)
                return value
        value = self._first[origin] if origin is not None else self._make(node, path)
        self._present[path] = value
        self._fill(kind, value, content, path)
        if kind in ("dict", "list", "set") and content[2]:
            for name, inner in content[2][3].items():
                object.__setattr__(value, name, self.decode(inner, f"{path}.{name}"))
        return value

    def _make(self, node: Node, path: str) -> Any:
        kind, _, kind_name, content = node
        made, held = find(kind_name), self._present.get(path)
        match kind:
            case "code":
                return find(content)
            case "array":
                return self._array(content)
            case "tensor":
                torch = sys.modules["torch"]
                _, dtype, shape, device, trained = content
                device = device if device == "cpu" or torch.cuda.is_available() else "cpu"
                empty = torch.empty(shape, dtype=getattr(torch, dtype[6:]), device=device)
                return made(empty, trained) if made is torch.nn.Parameter else empty
            case "generator":
                # An env makes its generator at its first reset, and wrappers may share that one.
                bits = [find(content[1])()] if made is np.random.Generator else []
                return held if type(held) is made else made(*bits)
            case "list" if made is deque:
                return deque(maxlen=content[1])
        return made.__new__(made)

    def _fill(self, kind: str, value: Any, content: Any, path: str) -> None:
        match kind:
            case "dict":
                keys, items = self._items(content[0], f"{path}.keys"), self._items(content[1], path)
                value.clear()
                for key, item in zip(keys, items, strict=True):
                    value[key] = item
            case "list" | "set":
                items = self._items(content[0], path)
                value.clear()
                (value.update if kind == "set" else value.extend)(items)
            case "array" if value.flags.writeable:
                value[...] = self._array(content)
            case "tensor" if value.numel():
                raw = sys.modules["torch"].from_numpy(self._array(content[0]))
                value.detach().copy_(raw.view(value.dtype).reshape(content[2]))
            case "generator":
                generators.set_state(value, self.decode(content[0], f"{path}.state"))
            case "object":
                held = fields_of(value)
                for name in held.keys() - content.keys():
                    object.__delattr__(value, name)
                for name, inner in content.items():
                    item = self.decode(inner, f"{path}.{name}")
                    # A closure or a partial keeps its parts, which have been filled in place.
                    with contextlib.suppress(AttributeError):
                        object.__setattr__(value, name, item)

    def _items(self, content: tuple[bool, list[Any]], path: str) -> list[Any]:
        is_flat, items = content
        return items if is_flat else [self.decode(x, f"{path}[{n}]") for n, x in enumerate(items)]

    def _array(self, content: tuple[str, Any, list[int]]) -> Any:
        text, description, shape = content
        is_kept = text.startswith("#")
        raw = self._arrays[text] if is_kept else bytes.fromhex(text)
        return np.frombuffer(raw, np.lib.format.descr_to_dtype(description)).reshape(shape).copy()
