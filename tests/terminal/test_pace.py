import pytest

from runner.terminal.pace import Pace


@pytest.mark.parametrize("every", [1, 50])  # the bar asks all the time, plain lines once an epoch
def test_a_fast_warm_up_does_not_count_for_long(every):
    pace = Pace(0, 0)
    pace.at(25_000, 8)
    for seconds in range(every, 101, every):
        speed = pace.at(25_000 + 200 * seconds, 8 + seconds)
    assert speed == 200


def test_a_resumed_run_counts_only_its_new_steps():
    pace = Pace(500_000, 7)
    assert pace.at(500_000, 7) == pace.at(500_000, 9) == 0
    assert pace.at(500_400, 11) == 100


def test_a_long_test_lowers_the_speed_and_leaves_an_estimate():
    pace = Pace(0, 0)
    speeds = [pace.at(100 * min(now, 10), now) for now in range(1, 2000)]
    assert speeds[9] == 100
    assert 0 < speeds[-1] < 1


def test_a_long_run_follows_a_change_of_speed_within_ten_minutes():
    pace, step = Pace(0, 0), 0
    for now in range(1, 10_601):
        step += 100 if now <= 10_000 else 40
        speed = pace.at(step, now)
    assert speed == 40
