"""Objects come back from a checkpoint as they were, or the difference is named."""

import collections
import copy
import datetime
import enum
import fractions
import pickle
import random
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from runner.attributes import Attributes
from runner.runs.archive import load_tree, save_tree

Pair = collections.namedtuple("Pair", "left right")
Colour = enum.Enum("Colour", "RED GREEN")


class Box:
    def __init__(self, content):
        self.content = content

    def __repr__(self):
        return f"Box({self.content!r})"


def carried_over(make, change):
    """The object that was changed, a new one that was restored from it, and the complaints."""
    old, new = make(), make()
    trackers = [Attributes({"it": each}) for each in (old, new)]
    change(old)
    save_tree(Path("state.npz"), trackers[0].state_dict())
    return old, new, trackers[1].load_state_dict(load_tree(Path("state.npz")))


KEYS = st.integers() | st.text(max_size=3) | st.tuples(st.integers(), st.booleans())
LEAVES = st.one_of(
    KEYS,
    st.floats(),
    st.binary(max_size=300),
    st.sampled_from([None, Colour.RED, Path("a/b"), fractions.Fraction(1, 3), range(4), 1j, len]),
    st.sampled_from([np.float32(2), np.int8(3), datetime.date(2020, 1, 1), frozenset({1})]),
    st.builds(np.arange, st.integers(0, 99), dtype=st.sampled_from(["f4", "i8", "u1"])),
    st.builds(torch.ones, st.integers(0, 99), dtype=st.sampled_from([torch.bfloat16, torch.bool])),
)


def containers(inner):
    lists, dicts = st.lists(inner, max_size=3), st.dictionaries(KEYS, inner, max_size=3)
    return st.one_of(
        *(lists.map(kind) for kind in (list, tuple, lambda x: collections.deque(x, 5))),
        *(dicts.map(kind) for kind in (dict, collections.OrderedDict)),
        dicts.map(lambda x: collections.defaultdict(list, x)),
        st.builds(Pair, inner, inner),
        st.builds(Box, inner),
        st.sets(st.integers(0, 7)),
    )


VALUES = st.dictionaries(st.sampled_from("abc"), st.recursive(LEAVES, containers, max_leaves=8))


@given(VALUES, VALUES)
def test_any_attributes_come_back_whatever_was_there_before(first, later):
    def change(holder):
        vars(holder).clear()
        vars(holder).update(copy.deepcopy(later))

    old, new, reasons = carried_over(lambda: SimpleNamespace(**copy.deepcopy(first)), change)
    assert reasons == []
    assert repr(sorted(vars(new).items())) == repr(sorted(vars(old).items()))


def test_what_shared_memory_or_an_identity_still_does():
    def make():
        whole = np.zeros(400)
        return SimpleNamespace(whole=whole, part=whole[:2], first=None, second=None)

    def change(holder):
        holder.whole += 1
        holder.first = holder.second = []
        holder.first.append(holder.first)

    _, new, reasons = carried_over(make, change)
    new.whole += 1
    assert (reasons, new.part.tolist()) == ([], [2, 2])
    assert new.first is new.second is new.first[0]


def test_records_come_back_whatever_their_padding_and_still_view_their_table():
    padded = np.dtype([("alive", "?"), ("place", "f8", 2)], align=True)

    def change(holder):
        holder.copies = np.frombuffer(bytes([1]) * 20 * padded.itemsize, padded).copy()
        holder.last, holder.leader = holder.copies[-1], holder.table[2]
        holder.leader["place"] = 5

    old, new, reasons = carried_over(lambda: SimpleNamespace(table=np.zeros(3, padded)), change)
    assert (reasons, new.last, list(new.copies)) == ([], old.last, list(old.copies))
    new.leader["place"] += 1
    assert new.table["place"][:, 0].tolist() == [0, 0, 6]


@pytest.mark.slow
def test_generators_iterators_and_a_network_with_its_optimizer_go_on_alike():
    def make():
        torch.manual_seed(0)
        network = torch.nn.Linear(2, 1)
        draws = [random.Random(), np.random.RandomState(), np.random.default_rng()]
        adam = torch.optim.Adam(network.parameters())
        return SimpleNamespace(
            network=network, adam=adam, draws=draws, items=iter(range(9)), torch=torch.Generator()
        )

    def step(holder):
        x = (
            torch.rand(2, generator=holder.torch)
            + sum(g.random() for g in holder.draws)
            + next(holder.items)
        )
        holder.adam.zero_grad()
        holder.network(x).square().backward()
        holder.adam.step()
        return holder.network.weight.tolist()

    old, new, reasons = carried_over(make, lambda holder: [step(holder) for _ in range(3)])
    assert (reasons, step(new)) == ([], step(old))


def test_what_has_not_changed_is_not_written_but_other_data_is_noticed():
    tracker = Attributes({"it": SimpleNamespace(prices=np.arange(1e6), lock=threading.Lock())})
    assert len(pickle.dumps(state := tracker.state_dict())) < 500
    other = Attributes({"it": SimpleNamespace(prices=np.arange(1e6) + 1, lock=threading.Lock())})
    assert (tracker.load_state_dict(state), other.load_state_dict(state)) == (
        [],
        ["it.prices holds other data than before"],
    )


def test_a_table_may_be_read_and_a_change_to_it_is_named():
    def make():
        return SimpleNamespace(
            prices=pd.DataFrame({"a": [1.0, 2]}, pd.date_range("2020", periods=2))
        )

    assert carried_over(make, lambda it: it.prices.loc["2020-01-02", "a"])[2] == []
    _, _, reasons = carried_over(make, lambda it: it.prices.drop(columns="a", inplace=True))
    assert reasons == ["it.prices could not be saved or restored"]


@pytest.mark.parametrize(
    "value",
    [
        lambda: (n for n in range(3)),
        lambda: lambda: 0,
        lambda: [[] for _ in range(200_001)],
        lambda: iter({1}),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_restored_is_named_and_its_holder_is_left_whole(value):
    def change(holder):
        holder.is_open, holder.handle = True, value()

    _, new, reasons = carried_over(lambda: SimpleNamespace(is_open=False), change)
    assert "it.handle could not be saved or restored" in reasons
    assert vars(new) == {"is_open": False}
