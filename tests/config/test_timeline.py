import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlkit.config.schedules import Schedule
from rlkit.config.timeline import Duration, Timeline


@pytest.mark.parametrize(
    ("text", "seconds", "plain"),
    [("90s", 90, "90s"), ("10m", 600, "10m"), ("1h30m", 5400, "90m"), (" 2 Hours", 7200, "2h"), (0.5, 0.5, "0.5s")],
)
def test_a_duration_is_read_as_people_write_it(text, seconds, plain):
    assert (Duration.parse(text).seconds, Duration.parse(text).plain()) == (seconds, plain)


@pytest.mark.parametrize("text", ["0", "-5s", "soon", "10ms", "inf", "9999d", True, ""])
def test_other_durations_are_refused(text):
    with pytest.raises(ValueError, match="such as 90s"):
        Duration.parse(text)


def test_a_schedule_bends_to_end_with_the_timeline():
    timeline = Timeline(100)
    rate = Schedule.parse("linear:1,0,100%").within(timeline)
    timeline.replan(50, 250)
    assert [rate(step) for step in (0, 25, 50, 150, 250, 300)] == [1, 0.75, 0.5, 0.25, 0, 0]


@given(st.lists(st.tuples(st.integers(1, 50), st.integers(51, 500)), max_size=8))
def test_the_stored_marks_give_each_step_the_fraction_that_it_had(plans):
    timeline, step, seen = Timeline(), 0, {}
    for advance, left in plans:
        seen |= {at: (timeline.fraction(at), timeline.end_as_of(at)) for at in range(step + 1, step + advance + 1)}
        step += advance
        timeline.replan(step, step + left)
    stored = Timeline.parse(timeline.plain())
    assert {at: (stored.fraction(at), stored.end_as_of(at)) for at in seen} == seen
    assert list(seen) == sorted(seen, key=stored.fraction) and stored.fraction(stored.end) == 1
