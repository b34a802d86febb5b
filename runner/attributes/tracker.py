"""Follows the attributes of some objects from the moment that they were built."""

import types
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from xxhash import xxh3_128_hexdigest

from runner.attributes import nodes
from runner.attributes.kinds import fields_of, find
from runner.attributes.memory import storage_of
from runner.attributes.nodes import Node, NodeDecoder, NodeEncoder

_ABSENT = ("absent", None, "", None)
_UNREAD = ("opaque", None, "", None)
_DATA = ("array", "tensor", "number", "list", "tuple", "dict", "known", "view")
_LARGEST_CONSTANT = 1 << 22  # bytes
# The unit of work is the copy of one entry of a plain list or dict.
_MOST_WORK, _WORK_PER_OBJECT, _BYTES_PER_WORK = 5000, 10, 400


def has_own_state(holder: Any) -> bool:
    """Return whether the object's class has `state_dict` and `load_state_dict`."""
    return hasattr(type(holder), "state_dict") and hasattr(type(holder), "load_state_dict")


def is_large(value: Any) -> bool:
    """Return whether a value is one that `small_only` would leave out."""
    return bool(Attributes({"": types.SimpleNamespace(value=value)}, small_only=True).left_out)


class Attributes:
    """Saves those attributes of the `holders` that have changed. All go by their names.

    `known` objects are saved elsewhere, and only referred to. `counts` chooses among a holder's
    attributes. Of the holders in `trusted`, what cannot be saved is taken not to matter. Of those
    in `with_constants`, small tables of data are saved even if they have not changed. `saves_all`
    is for holders that may have changed before they were first seen. With `small_only`, an
    attribute that has once been large is in `left_out` from then on, and is not read again.
    """

    def __init__(
        self,
        holders: Mapping[str, Any],
        known: Mapping[str, Any] | None = None,
        counts: Callable[[str], bool] = lambda name: True,
        trusted: Collection[str] = (),
        with_constants: Collection[str] = (),
        saves_all: bool = False,
        small_only: bool = False,
    ) -> None:
        self._small_only, self.left_out = small_only, set[tuple[str, str]]()
        self._holders, self._counts, self._trusted = holders, counts, trusted
        self._known = {**(known or {}), **holders}
        self._names = {id(value): name for name, value in self._known.items()}
        self._tensors: dict[int, Any] = {}
        self._first, encoder = self._encode(None)
        self._leave_out_large(self._first, encoder)
        self._objects, self._origins = encoder.objects, encoder.paths
        for value in [*self._known.values(), *self._objects.values()]:
            if address := storage_of(value):
                self._tensors.setdefault(address, value)
        self._saves_all = saves_all
        self._constants = [
            key
            for key, node in self._first.items()
            if saves_all or (key[0] in with_constants and _is_small_table(node, encoder))
        ]
        self._began_as = {
            key: _digest(node) for key, node in self._first.items() if _is_shared(holders[key[0]])
        }
        # A generator's node never equals its first, so that it is always saved. These compare.
        self._untouched = self._encode(self._origins)[0] if self._began_as else {}
        self._data = {
            key: _digest(node)
            for key, node in self._first.items()
            if isinstance(node, tuple) and (node[0] in ("array", "tensor") or _is_table(node))
        }

    def _encode(self, origins: Mapping[int, str] | None) -> tuple[dict[Any, Node], NodeEncoder]:
        encoder, found = NodeEncoder(self._names, origins, self._tensors), {}
        for owner, holder in self._holders.items():
            fields = (
                vars(holder) if isinstance(holder, type | types.ModuleType) else fields_of(holder)
            )
            for name in sorted(filter(self._counts, fields)):
                if (owner, name) in self.left_out:
                    continue
                encoder.nodes_left = nodes.MOST_NODES
                try:
                    found[owner, name] = encoder.encode(fields[name], f"{owner}.{name}")
                except Exception:  # it is too large, or of a class that objects to being read
                    found[owner, name] = _UNREAD
        return found, encoder

    def _leave_out_large(self, found: dict[Any, Node], encoder: NodeEncoder) -> bool:
        """Return whether any of these attributes is newly left out."""
        large = {
            key for key, node in found.items() if self._small_only and _is_large(node, encoder)
        }
        self.left_out |= large
        return bool(large)

    def _kept(self, found: dict[Any, Node]) -> dict[Any, Node]:
        return {key: node for key, node in found.items() if key not in self.left_out}

    def state_dict(self) -> dict[str, Any]:
        now, encoder = self._encode(self._origins)
        differing = _differing(now, self._kept(self._first))
        if self._leave_out_large({key: now.get(key) for key in differing}, encoder):
            return self.state_dict()  # another attribute may refer to a part of that one
        changed = {key: now.get(key, _ABSENT) for key in differing}
        constants = [key for key in self._constants if key not in changed]
        changed |= {key: now[key] for key in constants}
        parts = (part for node in changed.values() for part in nodes.parts_of(node))
        digests = filter(None, map(nodes.digest_in, parts))
        return {
            "changed": changed,
            "constants": constants,
            "arrays": {digest: encoder.arrays[digest].copy() for digest in digests},
            "data": {key: digest for key, digest in self._data.items() if key not in changed},
            "began_as": self._began_as,
        } | ({"left_out": sorted(self.left_out)} if self.left_out else {})

    def load_state_dict(
        self, state: dict[str, Any], new_settings: Collection[str] = ()
    ) -> list[str]:
        """Return, in words, each way in which the holders now differ from those that were saved.

        `new_settings` are the names of attributes that the user has given other values since.
        """
        self.left_out = set(map(tuple, state.get("left_out", ())))
        # Of a module or a class, only what this run has changed is this run's to restore.
        now, _ = self._encode(self._origins)
        shared = {key: node for key, node in now.items() if _is_shared(self._holders[key[0]])}
        wanted = (
            self._kept(self._first)
            | shared
            | {
                key: node
                for key, node in state["changed"].items()
                if key[0] in self._holders and key[1] not in new_settings
                if not (new_settings and key in state["constants"])  # they may follow from those
                if key in self._first or not _is_dropped_setting(key, state)
            }
        )
        for _ in range(2):  # an attribute may refer to a part of one that is restored after it
            self._put_back(wanted, state)
        now, _ = self._encode(self._origins)
        wrong = [key for key in _differing(now, wanted) if not _is_simulated(wanted.get(key))]
        # Where one attribute has kept its holder from being restored, that one is the cause.
        causes = {key for key in wrong if not _can_be_made(wanted.get(key, _ABSENT))}
        spared = {owner for owner, _ in causes}
        wrong = [key for key in wrong if key in causes or key[0] not in spared]
        # Restoring an env runs its code, which may move what the run had left as it began.
        wrong += [
            key
            for key in _differing(shared, self._untouched)
            if key in shared and key not in state["changed"]
            if state["began_as"].get(key) not in (None, _digest(shared[key]))
        ]
        wrong += [key for key, node in wanted.items() if self._hides_state(key[0], node)]
        reasons = [
            f"{owner}.{name} could not be saved or restored"
            for owner, name in dict.fromkeys(wrong)
            if owner not in self._trusted and not _is_simulated(now.get((owner, name)))
        ]
        for (owner, name), digest in () if new_settings else state["data"].items():
            if self._data.get((owner, name), digest) != digest:
                reasons.append(f"{owner}.{name} holds other data than before")
        return reasons

    def _put_back(self, wanted: dict[Any, Node], state: dict[str, Any]) -> None:
        now, encoder = self._encode(self._origins)
        decoder = NodeDecoder(self._known, self._objects, encoder.objects, state["arrays"])
        due = {key: wanted.get(key, _ABSENT) for key in _differing(now, wanted)}
        due = {key: node for key, node in due.items() if not _is_simulated(node)}
        # Half an object's state could be worse than none: a flag may say that a file is open.
        spared = {owner for (owner, _), node in due.items() if not _can_be_made(node)}
        for (owner, name), node in due.items():
            holder = self._holders[owner]
            if _is_shared(holder):
                if not self._is_this_run_s((owner, name), node, state):
                    continue
            elif owner in spared or _is_simulated(now.get((owner, name))):
                continue
            try:
                if node == _ABSENT:
                    delattr(holder, name)
                else:
                    value = decoder.decode(node, f"{owner}.{name}")
                    (setattr if _is_shared(holder) else object.__setattr__)(holder, name, value)
            except (LookupError, ValueError, TypeError, RuntimeError, AttributeError):
                continue  # the code has changed, and the comparison afterwards names the attribute

    def _is_this_run_s(self, key: tuple[str, str], node: Node, state: dict[str, Any]) -> bool:
        """A global may hold what other runs of this process have put there, which must stay."""
        began_alike = state["began_as"].get(key) == self._began_as.get(key)
        is_single = not isinstance(node, tuple) or node[0] in ("generator", "number")
        return _can_be_made(node) and (is_single or self._saves_all or began_alike)

    def _hides_state(self, owner: str, node: Node) -> bool:
        """Return whether it holds an object of which nothing can be read, not even a change."""
        unread = [
            name for kind, _, name, seen in nodes.parts_of(node) if kind == "opaque" and not seen
        ]
        if _is_shared(self._holders[owner]):  # a module has much that no run depends on
            return any(name == "builtins:generator" or _iterates(find(name)) for name in unread)
        return bool(unread)


def _is_dropped_setting(key: tuple[str, str], state: dict[str, Any]) -> bool:
    """Return whether it is a plain list that never changed, and so is no loss if it is gone.

    A base class of the runner's may keep a setting elsewhere than in the version that saved it.
    """
    parts = nodes.parts_of(state["changed"][key])
    return key in state["constants"] and not any(part[0] in ("array", "tensor") for part in parts)


def _is_small_table(node: Node, encoder: NodeEncoder) -> bool:
    parts = list(nodes.parts_of(node))
    size = sum(len(encoder.arrays[key]) for key in filter(None, map(nodes.digest_in, parts)))
    is_data = parts and all(part[0] in _DATA for part in parts)
    has_values = any(part[0] in ("array", "tensor") or _has_scalars(part) for part in parts)
    return bool(is_data) and has_values and size <= _LARGEST_CONSTANT


def _is_large(node: Node, encoder: NodeEncoder) -> bool:
    """Return whether reading it costs far more than a cheap env's reset."""
    work = 0
    for part in nodes.parts_of(node):
        kind, content = part[0], part[3]
        if part == _UNREAD or _is_table(part):  # these cannot be restored anyway
            return True
        work += _WORK_PER_OBJECT
        if kind in ("dict", "list", "tuple", "set"):
            work += len(content[0][1])
        elif digest := nodes.digest_in(part):
            work += len(encoder.arrays[digest]) // _BYTES_PER_WORK
    return work > _MOST_WORK


def _has_scalars(node: Node) -> bool:
    return node[0] in ("list", "tuple") and node[3][0][0] and bool(node[3][0][1])


def _is_shared(holder: Any) -> bool:
    return isinstance(holder, type | types.ModuleType | types.FunctionType)


def _is_table(node: Node) -> bool:
    return node[0] == "opaque" and str(node[3]).startswith(nodes.TABLE)


def _iterates(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Iterator)


def _differing(now: dict[Any, Node], before: dict[Any, Node]) -> list[Any]:
    # In a list, a NaN equals itself.
    return [key for key in now | before if [now.get(key, _ABSENT)] != [before.get(key, _ABSENT)]]


def _can_be_made(node: Node) -> bool:
    return node == _ABSENT or all(map(nodes.can_be_made, nodes.parts_of(node)))


def _is_simulated(node: Node) -> bool:
    return any(part[0] == "simulator" for part in nodes.parts_of(node))


def _digest(node: Node) -> str:
    return xxh3_128_hexdigest(ascii(node).encode())
