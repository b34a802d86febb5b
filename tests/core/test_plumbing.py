"""Trees, passwords and workers, which many packages share."""

import copy
import json
import os
import signal
import time

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from runner import UsageError
from runner.core import passwords, trees
from runner.core.workers import Worker

NAMES = st.sampled_from("abc")
CONFIGS = st.dictionaries(
    NAMES,
    st.recursive(
        st.integers() | st.text("xy"),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner),
    ),
)
URL, BARE = "db://me:secret@host/data", "db://me@host/data"


@given(CONFIGS, st.lists(NAMES, min_size=1, max_size=3).map(".".join))
def test_setting_and_removing_a_key_leave_the_original_alone(config, key):
    before = copy.deepcopy(config)
    changed = trees.with_values(config, {key: 0.5})
    assert [k for k, value in trees.walk(changed) if isinstance(value, float)] == [key]
    assert key not in trees.keys_of(trees.without_keys(changed, [key]))
    assert config == before


@given(CONFIGS)
def test_finding_walking_and_mapping_meet_the_same_leaves(config):
    numbers = [value for _, value in trees.walk(config) if isinstance(value, int)]
    assert trees.find(int, config) == numbers
    assert trees.find(int, trees.mapped(int, lambda n: n + 1, config)) == [n + 1 for n in numbers]


def test_a_hidden_password_is_in_no_output_and_comes_back():
    config = {"env": {"sources": [URL, "http://host:80/a"]}}
    hidden = copy.deepcopy(passwords.hide(config))
    for text in (yaml.safe_dump(hidden), json.dumps(hidden), repr(hidden), str(UsageError(URL))):
        assert BARE in text
        assert "secret" not in text
    assert passwords.reveal(hidden) == config
    saved = yaml.safe_load(yaml.safe_dump(hidden))
    assert passwords.reveal(saved) != config
    assert passwords.reveal(passwords.complete(saved, passwords.secrets_in(hidden))) == config


def doubles(parent):
    for number in parent.messages():
        parent.connection.send(2 * number)


def hangs(parent):
    parent.exit_without_it(0.1)
    time.sleep(600)


def crashes(parent):
    os.kill(os.getpid(), signal.SIGTERM)


def test_a_worker_answers_until_it_is_hung_up_on():
    worker = Worker(doubles)
    worker.send(21)
    assert (worker.connection.recv(), worker.is_alive()) == (42, True)
    assert (worker.close(None), worker.is_alive()) == ("exited with status 0", False)


@pytest.mark.skipif(os.name != "posix", reason="it ends by signals")
@pytest.mark.parametrize(
    ("main", "patience", "ending"),
    [
        (hangs, None, "exited with status 1"),
        (hangs, 0, "got SIGKILL"),
        (crashes, None, "got SIGTERM"),
    ],
)
def test_a_worker_s_end_is_put_in_words(main, patience, ending):
    assert Worker(main).close(patience) == ending
