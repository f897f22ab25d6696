"""Reads TOML config files."""

from __future__ import annotations

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from rlkit.config.fields import canonical_keys
from rlkit.config.literals import parse_toml
from rlkit.errors import FileError
from rlkit.system import limits

_FIRST_TABLE = re.compile(r"^[ \t]*\[|\Z", re.MULTILINE)
_BARE_COUNT = re.compile(r"^([ \t]*[\w-]+[ \t]*=[ \t]*)(\d[\d_.]*[kmb])(?=[ \t]*(#|$))", re.MULTILINE | re.IGNORECASE)


def read_config(path: Path, most: int = limits.MOST_CONFIG_BYTES) -> dict[str, Any]:
    """Reads a TOML file, and returns its content with the top-level keys in their canonical spelling.

    Args:
        path: The file, in UTF-8 or UTF-16 and with any line endings.
        most: The largest size that is accepted, in bytes.
    """
    try:
        with path.open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise FileError(f"Cannot read the config {path}: {error.strerror}. Check the path.") from None
    if len(data) > most:
        raise FileError(f"{path} is larger than the {limits.in_units(most)} that a config may have. Check the path.")
    try:
        text = data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileError(f"{path} is not Unicode text (see byte {error.start}). Save it as UTF-8.") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        values = _parse(text)
    except ValueError as error:
        line = ""
        if place := re.search(r"at line (\d+)", str(error)):
            # It is quoted in ASCII, so that a no-break space or a curly quote shows.
            line = " in " + ascii(text.split("\n")[int(place[1]) - 1][:80])
        raise FileError(
            f"{path} is not valid TOML: {error}{line}. Write `key = value`, with text in straight quotes."
        ) from None
    return canonical_keys(values)


def _parse(text: str) -> dict[str, Any]:
    """Parses TOML in which a top-level count may go without quotes, as in `steps = 1M`."""
    try:
        return parse_toml(text)
    except tomllib.TOMLDecodeError:
        top = _FIRST_TABLE.split(text, maxsplit=1)[0]
        return parse_toml(_BARE_COUNT.sub(r'\1"\2"', top) + text[len(top) :])
