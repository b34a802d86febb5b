import json
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import runner
from runner.runs.archive import DamagedError, load_tree, save_tree

FILE = Path("tree.npz")
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
TREES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.lists(inner).map(lambda items: deque(items, 5))
        | st.dictionaries(st.sampled_from(["dict", "array", "tuple", 3, (1, 2)]), inner)
    ),
    max_leaves=12,
)


@given(TREES)
def test_plain_data_comes_back_as_it_was(tree):
    save_tree(FILE, {"it": tree})
    assert repr(load_tree(FILE)["it"]) == repr(tree)


def test_arrays_keep_their_kind():
    tree = {
        "t": torch.ones(2, dtype=torch.float64),
        "a": np.zeros(2, [("x", "u1", 3)]),
        "s": np.float32(0.1),
    }
    save_tree(FILE, tree)
    assert repr(load_tree(FILE)) == repr(tree)


@pytest.mark.parametrize("value", [object(), np.array([None])])
def test_what_would_need_pickling_is_refused_and_the_old_file_stays(value):
    save_tree(FILE, {"old": 1})
    with pytest.raises(runner.TrainingError, match="at state/0"):
        save_tree(FILE, {"state": [value]})
    assert (load_tree(FILE), list(Path().iterdir())) == ({"old": 1}, [FILE])


def test_a_flipped_bit_is_noticed():
    save_tree(FILE, {"it": np.zeros(10_000)})
    content = bytearray(FILE.read_bytes())
    content[len(content) // 2] ^= 1
    FILE.write_bytes(content)
    with pytest.raises(DamagedError):
        load_tree(FILE)


def test_a_newer_format_is_refused():
    np.savez(FILE, index=np.frombuffer(json.dumps({"format_version": 99}).encode(), np.uint8))
    with pytest.raises(runner.UsageError, match="Upgrade the runner"):
        load_tree(FILE)
