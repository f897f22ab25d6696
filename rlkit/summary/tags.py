"""Tags for experiment trackers that store each metric as a file."""

from __future__ import annotations

import re
from collections.abc import Mapping


def flatten_tags(metrics: Mapping[str, float]) -> dict[str, float]:
    """Returns the metrics under tags of at most two levels, as MLflow's file store needs.

    `loss/td/average` becomes `loss/td.average`, which can be a file beside `loss/td`. Characters that MLflow refuses
    become `_`.

    Args:
        metrics: Numbers by tag.
    """
    flat = {}
    for tag, value in metrics.items():
        family, slash, name = re.sub(r"[^\w./ -]", "_", tag).partition("/")
        flat[family + slash + name.replace("/", ".")] = value
    return flat
