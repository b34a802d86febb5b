"""Logs whose rows must not be linked as they stand, or must not be moved."""

import datetime
from pathlib import Path

import pandas as pd
import pytest
from dataset_files import cures, refusal

from runner.data import load

IN_ORDER = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 5)]
ONE_EPISODE = {"terminated": []}


@pytest.fixture(params=["log.csv", "log.parquet"])
def log(request):
    """Saves six rows, or as many as are given, with these further columns."""

    def save(index=None, obs=range(6), **columns):
        table = pd.DataFrame({"obs": list(obs), "action": 1, "reward": 0.5, **columns}, index)
        write = table.to_csv if request.param.endswith("csv") else table.to_parquet
        write(request.param, index=index is not None)
        return request.param

    return save


def links(name, *columns):
    merged = {role: names for each in (ONE_EPISODE, *columns) for role, names in each.items()}
    rows = load(name, columns=merged).rows
    return list(zip(rows["obs"].ravel().tolist(), rows["next_obs"].ravel().tolist(), strict=True))


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4, 5], [3, 5, 0, 4, 1, 2]])
def test_a_date_and_a_time_of_day_make_one_time(log, order):
    start = datetime.datetime(2030, 3, 20, 9)
    moments = [start + datetime.timedelta(hours=7 * n, minutes=n * n) for n in order]
    name = log(obs=order, Date=[m.date() for m in moments], Time=[m.time() for m in moments])
    assert links(name) == links(name, {"time": ["Date", "Time"]}) == IN_ORDER


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("T", [21.5, 19.2, 22.7, 20.1, 23.9, 18.4]),
        ("T", [21, 17, 26, 19, 31, 12]),
        ("Time", [3.5, 1.25, 8.0, 2.5, 9.75, 0.5]),
        ("Time", ["22:00", "23:00", "00:00", "01:00", "02:00", "03:00"]),
    ],
)
def test_a_column_that_may_not_be_the_step_moves_no_row_unasked(log, name, values):
    file = log(**{name: values})
    sort, keep = cures(refusal(file, f"not in the order of {name}", columns=ONE_EPISODE))
    assert links(file, keep) == IN_ORDER
    assert {values[int(a)] < values[int(b)] for a, b in links(file, sort)} == {True}


def test_a_t_that_counts_is_the_step(log):
    assert links(log(obs=[3, 5, 0, 4, 1, 2], t=[3, 5, 0, 4, 1, 2])) == IN_ORDER


def test_ids_are_text(log):
    assert links(log(episode=["001"] * 3 + ["1"] * 3)) == [(0, 1), (1, 2), (3, 4), (4, 5)]


@pytest.mark.parametrize("names", ["AB", [1, 2], [1, 2, 3]])
@pytest.mark.parametrize("column", ["machine", "machine_id"])
def test_machines_that_take_turns_are_noticed(log, column, names, caplog):
    count = len(names)
    obs = [10 * machine + step for step in range(3) for machine in range(count)]
    file = log(obs=obs, episode=0, **{column: list(names) * 3})
    links(file)
    [warning] = [text for text in caplog.messages if "take turns" in text]
    assert links(file, cures(warning)[0]) == [
        (10 * machine + step, 10 * machine + step + 1)
        for machine in range(count)
        for step in (0, 1)
    ]


def test_an_id_that_goes_1_2_3_is_not_offered_as_the_step(log):
    message = refusal(log(machine_id=[1, 2, 3] * 2), "may mark where", columns=ONE_EPISODE)
    assert cures(message)[0] == {"episode": "machine_id"}


def test_equal_times_in_an_episode_are_named(log, caplog):
    links(log(episode=0, timestamp=[1, 2, 2, 3, 4, 5]))
    assert "timestamp is the same in" in caplog.text


def test_an_unused_date_that_goes_back_is_noticed(log, caplog):
    file = log(obs=range(5, -1, -1), created_at=pd.date_range("2030-01-01", periods=6)[::-1])
    links(file)
    [warning] = [text for text in caplog.messages if "goes back" in text]
    assert links(file, cures(warning)[0]) == IN_ORDER


@pytest.mark.parametrize("start", [0, pd.Timestamp("2030-01-01")])
def test_a_shuffled_index_is_refused(log, start):
    order = [3, 5, 0, 4, 1, 2]
    index = [start + pd.Timedelta(days=n) if start else n for n in order]
    file = log(index, order, episode=0)
    assert links(file, cures(refusal(file, "goes back", columns=ONE_EPISODE))[0]) == IN_ORDER


def test_many_holes_in_a_regular_clock_link_nothing(log):
    minutes = [0, 1, 3, 4, 7, 8, 9, 12, 14, 15, 19, 20]
    file = log(obs=minutes, timestamp=pd.to_datetime(minutes, unit="m"))
    assert links(file) == [(n, n + 1) for n in minutes if n + 1 in minutes]


def test_a_reward_that_is_logged_a_row_later_is_not_to_be_filled_in():
    Path("log.csv").write_text("episode,obs,action,reward\n1,0,1,\n1,1,0,5\n1,2,1,6\n")
    refusal("log.csv", "move the column up by one")
