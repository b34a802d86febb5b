"""`runner.run` with a dict."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import toys
import yaml
from helpers import assert_same_run, curve
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import example, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

import runner
from runner.config import sources
from runner.config.compose import compose
from runner.config.values import with_changes
from runner.launch.from_dict import as_overrides

QUICK = {
    "env": "toys:Counter",
    "policy": "dqn",
    "policy.hidden_sizes": (8,),
    "tracker": None,
    "device": "cpu",
    "engine.mode": "eager",
    "trainer": {"total_steps": 40, "warmup_steps": 20, "step_per_epoch": 20, "episode_per_test": 1},
}
PIECES = ["${seed}", "${", "}", "\\", "'", '"', ",", " ", "[", "{", "=", ":", "a", "é", "\n", "#"]
WORDS = ["???", "null", "True", "1", "1e3", "nan", "no", "a,b", "range(3)", "${literal:%5B1%5D}"]
texts = st.text() | st.sampled_from(WORDS) | st.lists(st.sampled_from(PIECES)).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(texts | st.integers() | st.sampled_from("ab"), inner, max_size=3)
    ),
    max_leaves=6,
)


def words_of(settings, over=None):
    with as_overrides(settings, over) as words:
        return words


def composed(settings):
    return compose(words_of(settings)).config


@settings(max_examples=3)
@given(st.lists(values, min_size=15, max_size=15))
@example([*WORDS, *PIECES, "", "a\\", "a\\'", "\\${seed}", ["???"], {"a": "???"}, {"b.c": "${x}"}])
def test_values_arrive_as_they_were_given(given):
    kwargs = {f"k{place}": value for place, value in enumerate(given)}
    words = words_of({"env": {"kwargs": kwargs}})
    config = compose(words).config
    assert repr(config["env"]["kwargs"]) == repr(kwargs)
    resumed, _ = with_changes({"env": {"kwargs": {}}}, words)
    assert repr(resumed["env"]["kwargs"]) == repr(kwargs)


@given(st.lists(values, min_size=1, max_size=3).filter(lambda choices: choices != [None]))
def test_swept_values_arrive_as_they_were_given(choices):
    sources.register()
    parser = OverridesParser.create()
    (word,) = words_of({}, {"env.kwargs.it": choices})
    of_jobs = (f"it={text}" for text in parser.parse_override(word).sweep_string_iterator())
    config = OmegaConf.create([parser.parse_override(each).value() for each in of_jobs])
    assert repr(OmegaConf.to_container(config, resolve=True)) == repr(choices)


def test_numpy_numbers_paths_and_tuples_become_what_a_config_holds(caplog):
    kwargs = {"a": np.float32(0.1), "b": np.int8(3), "c": np.bool_(True), "d": Path("a b/c,d.csv")}
    config = composed({"env.kwargs": kwargs | {"goal": (1, 2)}, "seed": np.int64(4)})
    expected = {"a": float(np.float32(0.1)), "b": 3, "c": True, "d": "a b/c,d.csv", "goal": [1, 2]}
    assert repr(config["env"]["kwargs"]) == repr(expected)
    assert config["seed"] == 4
    assert "env.kwargs.goal has a tuple" in caplog.text


def test_the_later_of_a_nested_and_a_dotted_key_wins():
    nested, dotted = {"trainer": {"total_steps": 1}}, {"trainer.total_steps": 2}
    assert words_of(nested | dotted) == ["trainer.total_steps=2"]
    assert words_of(dotted | nested) == ["trainer.total_steps=1"]


def test_a_dict_composes_as_its_command_line_does():
    config = composed(
        {
            "env": "CartPole-v1",
            "policy": "dqn",
            "preset": None,
            "policy.encoder": {"_target_": toys.DropoutEncoder, "size": 4},
            "wrapper": ["time_limit"],
            "wrapper.time_limit.train_only": True,
            "wrapper.lives": {"_target_": toys.Lives, "life": 3},
            "env.curriculum.level": "lin_0_to_1",
            "test_env": {"kwargs": {"split": "val"}, "max_episode_steps": 9},
            "callbacks": [{"_target_": "toys.Spy"}],
            "buffer": {"_target_": runner.data.Buffer},
        }
    )
    line = (
        "env=CartPole-v1 policy=dqn ~preset +policy.encoder={_target_:toys.DropoutEncoder,size:4} "
        "wrapper=[time_limit] +wrapper.time_limit.train_only=true "
        "+wrapper.lives={_target_:toys.Lives,life:3} +env.curriculum.level=lin_0_to_1 "
        "+test_env.kwargs.split=val +test_env.max_episode_steps=9 +callbacks.0._target_=toys.Spy"
    )
    assert config == compose(line.split()).config


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policy.lrr": 1}, "no key policy.lrr. Did you mean policy.lr"),
        ({"trainer": {"total_step": 1}}, "Did you mean trainer.total_steps"),
        ({"test_env": {"kwarg": {"a": 1}}}, "test_env.kwarg is not a setting"),
        ({"callbacks.it": {"_target_": toys.Signal, "att": 1}}, "callbacks.it.att is not a"),
        ({"env.kwargs.size": 1}, "unexpected keyword argument 'size'"),
        ({"env.kwargs.prices": np.ones(3)}, "env.kwargs.prices is a ndarray.*functools.partial"),
        ({"callbacks.it": toys.Spy()}, "callbacks.it is a Spy.*_target_"),
        ({"callbacks.it._target_": lambda: 0}, "cannot be found by its name"),
        ({"callbacks.it._target_": "__main__.Gone"}, "which this process has not defined"),
        ({"seed=1": 1}, "'seed=1' is not a key"),
        ({"env": gym.Env()}, "is one env"),
        ({"env": 3}, "must be a Gymnasium id"),
        ({"resume": 3}, "resume is a run's folder"),
    ],
)
def test_a_mistake_is_refused_by_name(settings, message):
    with pytest.raises(runner.UsageError, match=message):
        runner.run(QUICK | settings)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("url", ["db://me:secret@host/a b", "db://me:secret@host/${x}"])
def test_a_password_in_a_dict_is_hidden(url):
    job = compose(words_of({"env.kwargs.url": url}))
    assert job.config["env"]["kwargs"]["url"].full == url
    assert "secret" not in yaml.safe_dump(job.config) + json.dumps([job.overrides, job.passwords])


def test_a_run_is_silent_resumes_from_its_dict_and_gives_its_curves(capfd, caplog):
    settings = QUICK | {"env": "studies:Hill", "env.kwargs.length": 4, "trainer.step_per_log": 10}
    whole = runner.run(settings)
    folder = Path("it's a ${folder}, é")
    stop = {"callbacks.stop": {"_target_": toys.Signal, "at": 25}, "hydra.run.dir": folder}
    with pytest.raises(KeyboardInterrupt):
        runner.run(settings | stop)
    resumed = runner.run(settings | stop | {"resume": folder})
    assert resumed.path == folder.absolute()
    assert capfd.readouterr() == ("", "")
    assert caplog.messages == []  # without pytest, a warning would be printed
    assert_same_run(whole.path, resumed.path)
    assert runner.run({"resume": resumed.path, "trainer.total_steps": 50}).env_steps == 50

    table = pd.DataFrame(whole.curves())
    assert list(table["step"]) == [0, 10, 20, 30, 40]
    for name in set(table) - {"step", "time"}:
        assert list(table.set_index("step")[name].dropna().items()) == curve(whole.path, name)
    assert list(table["test/length"].dropna()) == [4, 4, 4]
