"""The limits on what rlkit reads, which docs/reference.md tabulates. A setting's own limit is its field's `high`."""

from __future__ import annotations

from typing import Any

MOST_COUNT = 2**63 - 1
MOST_ITEMS = 10_000  # in a setting that is a list
MOST_SETTING_DEPTH = 32
MOST_CONFIG_BYTES = 2**20
MOST_RUN_CONFIG_BYTES = 8 * 2**20  # a run's config.toml also holds what was given in Python
MOST_JSON_BYTES = 64 * 2**20
MOST_RESULTS_BYTES = 256 * 2**20
MOST_JSON_DEPTH = 100
MOST_LINE_BYTES = 2**20
MOST_CHECKPOINT_FILE_BYTES = 32 * 2**30
MOST_POLICY_BYTES = 4 * 2**30
MOST_HEADER_BYTES = 16 * 2**20
MOST_LAYERS = 1000
MOST_VALUES = 10**8  # in one space, or in one layer's output
MOST_AXES = 32
MOST_CASES = 10_000
MOST_RUNS = 100_000


def in_units(size: int) -> str:
    """A limit in bytes as MiB or GiB."""
    return f"{size >> 30} GiB" if size >= 2**30 else f"{size >> 20} MiB"


def is_deeper(tree: Any, most: int) -> bool:
    """Whether lists and tables are nested more than `most` deep. One that contains itself is."""
    level = [tree]
    for _ in range(most + 1):
        containers = {id(node): node for node in level if isinstance(node, dict | list | tuple)}.values()
        if not containers:
            return False
        level = [child for node in containers for child in (node.values() if isinstance(node, dict) else node)]
    return True
