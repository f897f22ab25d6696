"""Parsers of TOML text, and of single values that are typed in TOML's or Python's syntax."""

from __future__ import annotations

import ast
import contextlib
import re
import tomllib
import warnings
from typing import Any

from rlkit.system import limits

# A string in TOML or Python. Its end is optional, so that a search takes linear time.
_QUOTED = "|".join(
    rf"{quote}(?:(?!{quote}){body})*+(?:{quote})?"
    for quote, body in (('"""', r"\\?[\s\S]"), ("'''", r"[\s\S]"), ('"', r"\\?."), ("'", "."))
)
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+[\w-]++[ \t]*+){{{limits.MOST_SETTING_DEPTH + 1}}}")
# What Python spells and TOML does not. Python also takes `00`, `(1)` and `- 1` for numbers, and those stay text.
_PYTHON_ONLY = re.compile(r"True|False|None|[+-]?(0|[1-9]\d*)?\.\d*([eE][+-]?\d+)?|['\"].*", re.DOTALL)


def parse_toml(text: str) -> dict[str, Any]:
    """Parses text as `tomllib.loads` does, but raises ValueError if it is nested too deeply."""
    # tomllib takes quadratic time and memory for a key of many dotted parts: minutes and gigabytes for one that fits
    # in a config. So such keys are looked for first, outside comments and strings.
    if not _DEEP_KEY.search(re.sub(f"#.*|{_QUOTED}", "s", text)):
        with contextlib.suppress(RecursionError):
            content = tomllib.loads(text)
            if not limits.is_deeper(content, limits.MOST_SETTING_DEPTH + 1):
                return content
    raise ValueError(f"it is nested more than {limits.MOST_SETTING_DEPTH} deep")


def parse_literal(text: str) -> Any:
    """Returns the number, boolean, list or table that `text` spells in TOML or Python, or else the text itself."""
    unquoted = re.sub(_QUOTED, "", text.strip())
    if "#" in unquoted:  # both parsers would drop the rest as a comment
        return text
    if re.search(r"[\r\n]", unquoted) and not unquoted.startswith(("[", "(", "{")):
        return text  # only a list or a table may span several lines
    for parse in (_toml_value, _python_value):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(text.strip())
            if _is_plain(value):
                return value
    return text


def _toml_value(text: str) -> Any:
    (value,) = parse_toml(f"value = {text}").values()
    return value


def _python_value(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        value = ast.literal_eval(text)
    return value if isinstance(value, list | tuple | dict) or _PYTHON_ONLY.fullmatch(text) else text


def _is_plain(value: object) -> bool:
    """Returns whether JSON could hold the value, which rules out dates, sets and complex numbers."""
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)
