import json
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlkit.config.fields import build, plain, setting
from rlkit.config.schedules import Schedule
from rlkit.errors import SettingError, printable


@dataclass(frozen=True)
class Sample:
    step_count: int = setting(1, "", low=1)
    share: float = setting(0.5, "", above=0, high=1)
    rate: Schedule = setting(0.1, "", low=0, high=1)
    flag: bool = setting(False, "")
    kind: Literal["four_conv", "nature"] | None = setting(None, "")
    widths: tuple[int, ...] | None = setting(None, "", low=1)
    names: tuple[str, ...] = setting((), "")
    arguments: dict[str, Any] = setting({}, "")
    renames: dict[str, str] = setting({}, "")
    decay: float | dict[str, float] = setting(0.0, "", low=0)
    tables: tuple[dict[str, Any], ...] = setting((), "")


def read(**values):
    return build(Sample, values, "sample")


@pytest.mark.parametrize("typed", ["1e6", "1_000_000", "1M", "1m", "1000k", "0.001B", " 1M ", 1e6, np.int32(10**6)])
def test_counts(typed):
    count = read(step_count=typed).step_count
    assert (count, type(count)) == (10**6, int)


@pytest.mark.parametrize("key", ["step_count", "step-count", "STEP_COUNT", "Step-Count"])
def test_keys(key):
    assert read(**{key: 7}).step_count == 7


TYPED = [
    ("flag", "Yes", True),
    ("flag", "off", False),
    ("kind", "Four-Conv", "four_conv"),
    ("kind", "None", None),
    ("widths", "64,32", (64, 32)),
    ("widths", "[64, 1k]", (64, 1000)),
    ("widths", 64, (64,)),
    ("widths", [], ()),
    ("names", "a,b", ("a,b",)),
    ("renames", ["0=1", "a=true"], {"0": "1", "a": "true"}),
    ("decay", "1e-4", 1e-4),
    ("decay", "q/head=.5", {"q/head": 0.5}),
    ("arguments", ["a=1", "b=.5", "c=False", "d=true"], {"a": 1, "b": 0.5, "c": False, "d": True}),
    ("arguments", ["Map=8x8", "b='1'", "c=x=y"], {"Map": "8x8", "b": "1", "c": "x=y"}),
    ("arguments", ["a=2020-01-01", "b=007", "c="], {"a": "2020-01-01", "b": "007", "c": ""}),
    ("arguments", 'rows=["SF", "HG"]', {"rows": ["SF", "HG"]}),
    ("tables", ['{name = "a", units = 8}', '{"name": "b"}'], ({"name": "a", "units": 8}, {"name": "b"})),
]


@pytest.mark.parametrize(("key", "typed", "value"), TYPED)
def test_values_as_typed_and_as_written_back(key, typed, value):
    settings = read(**{key: typed})
    assert getattr(settings, key) == value
    assert read(**json.loads(json.dumps(plain(settings)))) == settings


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"step_cont": 1}, "no setting 'step_cont'. Did you mean step_count"),
        ({"step_count": 1, "step-count": 2}, "given twice"),
        *[({"step_count": bad}, "whole number") for bad in ("1.5", "1,000", "inf", "1e999999", True, "", None)],
        ({"step_count": 0}, "at least 1"),
        ({"share": 0}, "above 0"),
        *[({"share": bad}, "finite number") for bad in ("nan", "0,5", True, [1])],
        ({"rate": "linear:1,2,10"}, "at most 1"),
        ({"flag": "maybe"}, "true or false"),
        ({"kind": "natur"}, "one of four_conv, nature, or none"),
        ({"widths": [8, 0]}, "at least 1"),
        ({"arguments": "alone"}, "KEY=VALUE"),
        ({"tables": "{name = a}"}, "a table such as"),
        ({"decay": {"q": -1}}, "at least 0"),
    ],
)
def test_mistakes_are_named(values, message):
    with pytest.raises(SettingError, match=message):
        read(**values)


_scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text("019.,-_=:%{}[]'ekM ", max_size=8)


@given(st.sampled_from(list(plain(read()))), _scalars | st.lists(_scalars, max_size=2))
def test_any_value_is_taken_or_refused_by_name(key, value):
    try:
        assert key in plain(read(**{key: value}))
    except SettingError as error:
        assert str(error).startswith(key)


@pytest.mark.parametrize(
    "text",
    ["12#3", "7 #b", "true#2", "[1]#2", "'a'#b", "1\nb = 2", "[1]\nb = 2", "1\n#2", "00", "(1)", "- 1", "r'a'",
     "12:30:00", "[2020-01-01]", "[1j]", "{1, 2}", "-" * 10**5 + "1", "[" * 10**5, "x." * 99],
    ids=lambda text: text[:20],
)  # fmt: skip
def test_text_stays_text(text):
    assert read(arguments=f"a={text}").arguments == {"a": text}


def test_a_hash_or_a_line_break_may_stand_within_a_value():
    typed = ["a='#1'", 'b=["S#",\n "#G"]', "c={d = '#'}", "e=None", "f=-1.", f"g={2**100}"]
    assert read(arguments=typed).arguments == {
        "a": "#1", "b": ["S#", "#G"], "c": {"d": "#"}, "e": None, "f": -1, "g": 2**100
    }  # fmt: skip


def test_control_characters_are_spelt_out():
    assert printable("é\x1b[2J\n") == "é\\x1b[2J\n"
