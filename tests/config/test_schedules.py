import pytest

from rlkit.config.schedules import Schedule


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("3e-4", {0: 3e-4, 10**9: 3e-4}),
        ("linear:1,0.2,1k", {0: 1, 250: 0.8, 1000: 0.2, 5000: 0.2}),
        ("Linear: 0, 1, 1e2", {0: 0, 30: 0.3}),
        ("exponential:8,0.25,100", {0: 8, 50: 4, 100: 2, 200: 0.5, 2**62: 0}),
        ("staircase:8,0.25,100", {0: 8, 99: 8, 100: 2, 250: 0.5}),
        ("piecewise:0=3,10=2,1k=5", {0: 3, 9: 3, 10: 2, 999: 2, 1000: 5, 10**9: 5}),
    ],
)
def test_values(text, values):
    schedule = Schedule.parse(text)
    assert {step: schedule(step) for step in values} == pytest.approx(values)
    assert Schedule.parse(schedule.plain()) == schedule


def test_a_fraction_of_the_run_is_fixed_once():
    fixed = Schedule.parse("linear:1,0,20%").within(1000)
    assert fixed(50) == 0.75
    assert fixed.within(5000)(50) == 0.75 and fixed.plain() == "linear:1.0,0.0,20%"


@pytest.mark.parametrize(
    "text",
    [
        *("fast", "linear:1,0", "linear:1,0,0", "linear:1,0,0%", "linear:1,nan,5", "cosine:1,0,5"),
        *("exponential:1,2,5", "piecewise:5=1", "piecewise:0=1,9=2,3=1", "piecewise:0", "piecewise:"),
    ],
)
def test_mistakes_show_the_forms(text):
    with pytest.raises(ValueError, match="linear:START,END,STEPS"):
        Schedule.parse(text)
