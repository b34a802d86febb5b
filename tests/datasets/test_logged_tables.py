"""CSV and Parquet logs: their columns, their order, and their empty cells."""

import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from dataset_files import cures, refusal
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from peer_files import expected, flat, frame, played, saved, told

from runner.config.compose import compose
from runner.data import load

LINKED, WHOLE = (expected(played(), has_last_obs=has) for has in (False, True))
NO_FLAGS = ("next_obs", "truncated")


@pytest.fixture(params=["log.csv", "log.parquet"])
def name(request):
    return request.param


@pytest.mark.parametrize("lists", [False, True])
@pytest.mark.parametrize(
    "without",
    [
        (),
        ("episode", "step"),
        ("next_obs",),
        ("next_obs", "episode", "step"),
        ("next_obs", "truncated", "step"),
        ("next_obs", "truncated", "episode"),
    ],
)
def test_any_way_of_marking_episodes_gives_the_same_rows(name, lists, without, caplog):
    data = load(saved(frame(played(), without=without, lists=lists), name))
    assert told(data) == (LINKED if "next_obs" in without else WHOLE)
    assert not caplog.text


@settings(max_examples=25)
@given(st.lists(st.integers(2, 5), min_size=1, max_size=12), st.randoms(), st.booleans())
def test_shuffled_rows_and_columns_are_put_in_order_and_lost_rows_link_nothing(
    lengths, rng, as_csv
):
    episodes = played(lengths, [rng.random() < 0.5 for _ in lengths])
    table, name = frame(episodes, without=NO_FLAGS), "log.csv" if as_csv else "log.parquet"
    rows, columns = (rng.sample(range(n), n) for n in table.shape)
    truth = expected(episodes, has_last_obs=False)
    assert sorted(told(load(saved(table.iloc[rows, columns], name, index=True)))) == sorted(truth)
    kept = [row for row in rows if row < 2 or rng.random() < 0.7]
    for row in told(load(saved(table.iloc[kept], name))):
        assert row[:4] + row[5:] in [each[:4] + each[5:] for each in truth]


def test_steps_may_have_a_stride(name):
    table = frame(played(), without=NO_FLAGS)
    assert told(load(saved(table.assign(step=4 * table["step"]), name))) == LINKED


def test_interleaved_episodes_are_told_apart_or_refused(name, caplog):
    table = frame(played(), without=NO_FLAGS).sort_values("step", kind="stable")
    assert told(load(saved(table, name))) == LINKED
    assert told(load(saved(table.drop(columns="step"), name))) == LINKED
    assert "+columns.step=" in caplog.text
    refusal(saved(table.drop(columns="episode"), name), "step is the same in (line 2|row 0) and")
    shops = table.assign(
        episode=table["episode"] % 2, shop=np.array(["a", "a", "b"])[table["episode"]]
    )
    refusal(saved(shops, name), r"\+columns.episode=\[NAME,NAME\]")
    assert told(load(name, columns={"episode": ["shop", "episode"]})) == LINKED
    assert told(load(saved(shops.rename(columns={"shop": "env_id"}), name))) == LINKED
    people = table.drop(columns="step").rename(columns={"episode": "patient_id"})
    cure = cures(refusal(saved(people, name), "patient_id may mark"))[0]
    assert told(load(name, columns=cure)) == LINKED


def test_an_env_s_id_alone_does_not_tell_episodes_apart(name):
    table = frame(played(), without=("next_obs", "episode", "step", "truncated", "terminated"))
    refusal(saved(table.assign(env_id=np.arange(9) % 2), name), "nothing in it says where episodes")
    table = table.assign(env_id="Cart-v0", game_over=flat(played())["truncated"])
    refusal(saved(table, name), "game_over may mark")


def test_a_coarse_clock_or_one_that_starts_anywhere_loses_no_row(name):
    table = frame(played(), without=("next_obs", "step"))
    for dates in ("2031-01-01", ["2031-01-01"] * 6 + ["2031-01-02"] * 3):
        assert told(load(saved(table.assign(date=dates), name))) == LINKED
    table = table.drop(columns="episode")
    assert told(load(saved(table.assign(date="2031-01-01"), name))) == LINKED
    assert told(load(saved(table.assign(step=[4, 5, 6, 5, 6, 1, 2, 3, 4]), name))) == LINKED
    cure = cures(refusal(saved(table.assign(step=0), name), "step is the same"))[-1]
    assert told(load(name, columns=cure)) == LINKED


def test_a_column_that_is_not_used_may_hold_anything():
    table = frame(played(), without=("next_obs", "episode"))
    odd = {"photo": b"\xff\xd8", "tags": [["a"]] * 9, "seen": pd.Timestamp(0), "run_id": None}
    assert told(load(saved(table.assign(**odd), "log.parquet"))) == LINKED


def test_logs_that_were_joined_may_use_an_id_twice(name):
    table = frame(played(), without=NO_FLAGS)
    assert sorted(told(load(saved(table.assign(episode=table["episode"] % 2), name)))) == LINKED


def test_a_row_that_is_there_twice_is_named(name):
    table = frame(played()).iloc[[0, 1, 1, 2]]
    refusal(saved(table, name), "step is the same in (line 3 and line 4|row 1 and row 2)")


@pytest.mark.parametrize("form", [None, "%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%d %b %Y %H:%M"])
def test_times_order_the_rows_and_a_hole_in_regular_times_links_nothing(name, form, caplog):
    episodes = played([8], [False])
    table = frame(episodes, without=(*NO_FLAGS, "step"))
    times = pd.date_range("2031-01-27", periods=8, freq="D")
    table["Timestamp"] = times.strftime(form) if form else times
    assert told(load(saved(table[::-1], name))) == expected(episodes, has_last_obs=False)
    data = load(saved(table.drop(index=3), name))
    assert data.rows["obs"][:, 0].tolist() == [0, 1, 4, 5, 6]
    assert len(load(name, columns=cures(caplog.text)[0])) == 6


def test_times_at_any_intervals_only_order_the_rows(name):
    episodes = played([6], [True])
    table = frame(episodes, without=(*NO_FLAGS, "step")).assign(time=[0, 1, 9, 30, 33, 90])
    assert told(load(saved(table, name))) == expected(episodes, has_last_obs=False)
    table["time"] = [f"0{n}/0{7 - n}/2031" for n in range(1, 7)]
    refusal(saved(table, name), "whose day may be its month")


def test_the_index_that_pandas_saves_is_no_observation_and_may_show_ends(name):
    table = frame(played(), without=("next_obs", "episode", "step"))
    assert told(load(saved(table, name, index=True))) == LINKED
    assert (
        told(load(saved(frame(played()).set_index(["episode", "step"]), name, index=True)))
        == LINKED
    )
    joined = table.drop(columns="truncated").set_index(flat(played())["step"])
    cure = cures(refusal(saved(joined, name, index=True), "may mark where episodes end"))[0]
    assert told(load(name, columns=cure)) == LINKED


@pytest.mark.parametrize(
    ("obs", "following"),
    [
        ("obs{}", "next_obs{}"),
        ("State[{}]", "State Next[{}]"),
        ("observation.{}", "nextObs_{}"),
        ("s_{}", "s_{}_prime"),
    ],
)
def test_numbered_columns_are_found_and_ordered_by_number(name, obs, following):
    values = np.arange(24).reshape(2, 12) + 0.5
    table = {
        form.format(n + 1): values[:, n] + k
        for k, form in enumerate((obs, following))
        for n in range(12)
    }
    table = pd.DataFrame(dict(sorted(table.items()))).assign(a=[0, 1], r=1, done=0)
    rows = load(saved(table, name)).rows
    assert (rows["obs"].tolist(), rows["next_obs"].tolist()) == (
        values.tolist(),
        (values + 1).tolist(),
    )
    refusal(saved(table.drop(columns=following.format(3)), name), "do not pair up")
    assert len(load(name, columns={"next_obs": []})) == 1
    refusal(saved(table.drop(columns=obs.format(3)), name), "skip or repeat one")


def test_named_columns_are_taken_in_the_user_s_order(name, caplog):
    names = {"obs_0": "Cart Position (m)", "obs_1": "speed", "action_0": "force", "reward": "gain"}
    names |= {"next_obs_0": "next cart position (m)", "next_obs_1": "speed_next"}
    table = frame(played(), without=()).rename(columns=names).assign(note="fine")
    refusal(saved(table.iloc[:, ::-1], name), r"Its fields are: note, .*Cart Position \(m\)")
    columns = {"obs": ["cart_position_m", "speed"], "action": "force", "reward": "gain"}
    with caplog.at_level(logging.INFO):
        assert told(load(name, columns=columns)) == WHOLE
    assert "obs: Cart Position (m), speed; action: force;" in caplog.text
    assert "not used: note" in caplog.text
    saved(table.drop(columns="note"), name)
    assert told(load(name, columns=columns | {"obs": "*"})) == WHOLE


def test_columns_that_only_begin_alike_are_offered_and_not_guessed(name):
    table = frame(played()).rename(columns={"obs_0": "obs_x", "obs_1": "obs y"})
    (cure,) = cures(refusal(saved(table, name), "no field observations"))
    assert told(load(name, columns=cure)) == LINKED


@pytest.mark.parametrize("flagged", ["step", "state"])
@pytest.mark.parametrize("without", [(), ("episode", "step")])
def test_a_last_row_may_hold_only_an_observation(name, flagged, without):
    parts = []
    for number, episode in enumerate(played()):
        part = frame([episode]).astype({"terminated": "boolean", "truncated": "boolean"})
        part = part.reindex(range(len(part) + 1))
        part["step"], part[["obs_0", "obs_1"]] = part.index, episode.obs
        flags = part[["terminated", "truncated"]]
        part[list(flags)] = flags if flagged == "step" else flags.shift(fill_value=False)
        parts.append(part.assign(episode=number).drop(columns=list(without)))
    assert told(load(saved(pd.concat(parts), name))) == WHOLE


def test_any_other_empty_cell_is_refused_with_its_place(name):
    place = "line 3" if name.endswith("csv") else "row 1"
    for column in frame(played(), without=()):
        table = frame(played(), without=()).astype(float)
        table.loc[1, column] = np.nan
        refusal(saved(table, name), f"{column} has .* in {place}")
    for row in (0, 1):  # as where each row has the action that led to its observation
        table = frame(played())
        table.loc[row, ["action_0", "reward"]] = np.nan
        refusal(saved(table, name), "action_0 has no number in")


def test_a_terminal_step_needs_no_next_observation(name):
    table = frame(played(), without=(), lists=True)
    table.loc[4, "next_obs"] = None
    assert told(load(saved(table, name)))[4] == LINKED[3]
    table.loc[2, "next_obs"] = None
    refusal(saved(table, name), "next_obs has no number")


def test_a_done_flag_is_a_terminal_state_unless_another_says_otherwise(name, caplog):
    table = frame(played(), without=("episode", "step"))
    table["done"] = table["terminated"] | table["truncated"]
    for flag in ("terminated", "truncated"):
        assert told(load(saved(table.drop(columns=flag), name))) == WHOLE
    assert not caplog.text
    saved(table.drop(columns=["terminated", "truncated"]), name)
    assert load(name).rows["terminated"].sum() == 3
    assert load(name, columns=cures(caplog.text)[0]).rows["truncated"].sum() == 3


def test_whole_actions_are_discrete_unless_the_env_says_otherwise(name):
    table = frame(played()).assign(action_0=np.arange(9) % 3)
    assert load(saved(table, name)).action_space == spaces.Discrete(3)
    wanted = spaces.Box(-99, 99, (2,)), spaces.Box(0, 2, (1,))
    assert load(name, wanted).rows["action"].ravel().tolist() == [0, 1, 0, 1, 2, 0, 1]
    assert load(saved(table.assign(action_1=1), name)).action_space == spaces.MultiDiscrete([3, 2])
    refusal(saved(table.assign(action_0="left"), name), "action_0 has 'left' in .*not a number")


def test_parquet_s_nested_and_narrow_types():
    steps = flat(played())
    images = np.repeat(steps["obs"][:, :1], 6).astype(np.uint8).reshape(9, 2, 3)
    parts = {
        "goal": pa.FixedSizeListArray.from_arrays(steps["obs"].ravel(), 2),
        "image": pa.array(images.tolist(), pa.large_list(pa.list_(pa.uint8()))),
    }
    table = {key: steps[key] for key in ("reward", "terminated", "truncated")}
    table["obs"] = pa.StructArray.from_arrays(parts.values(), list(parts))
    table["action"] = pa.FixedShapeTensorArray.from_numpy_ndarray(steps["action"])
    table["episode"] = pa.array(np.array(["b", "a", "c"])[steps["episode"]]).dictionary_encode()
    pyarrow.parquet.write_table(pa.table(table), "log.parquet", row_group_size=4)
    data = load("log.parquet")
    assert data.observation_space["image"] == spaces.Box(0, 255, (2, 3), np.uint8)
    assert data.rows["next_obs"]["goal"].tolist() == [row[-1] for row in LINKED]
    assert data.rows["obs"]["image"][:, 1, 2].tolist() == [row[0][0] for row in LINKED]
    assert data.rows["action"].tolist() == [row[1] for row in LINKED]
    table["action"] = [[0.5]] * 8 + [[0.5, 1]]
    pyarrow.parquet.write_table(pa.table(table), "log.parquet")
    refusal("log.parquet", "action has lists of 1 numbers, and of 2")


def test_the_manual_s_log_is_read_with_the_words_that_it_gives():
    page = (Path(__file__).parents[2] / "docs/datasets.md").read_text()
    text, words = re.search(r"```csv\n(.*?)```.*?`(.*?)`", page, re.DOTALL).groups()
    Path("log.csv").write_text(text)
    columns = compose(["policy=bc", "dataset=log.csv", *words.split()]).config["columns"]
    rows = load("log.csv", columns=columns).rows
    assert rows["next_obs"][0].tolist() == pytest.approx([0.58, 0.12])
    assert (rows["reward"].tolist(), rows["terminated"].tolist()) == ([1.5, -0.5], [False, True])
