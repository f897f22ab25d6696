"""Exact histograms of large arrays, quickly."""

from __future__ import annotations

import numpy as np
from tensorboard.compat.proto.summary_pb2 import HistogramProto

BUCKETS = 30
_CHUNK = 1 << 17  # elements; a chunk stays in the processor's cache while it meets every edge
_SORT_BELOW = 2048  # elements; so few are sorted sooner than compared with every edge


def histogram_proto(array: np.ndarray) -> HistogramProto:
    """Counts the finite elements in equal buckets from the least to the greatest.

    A bucket holds its left edge, and the last holds both. Constant input gives one bucket and empty input
    none. The proto's `sum` and `sum_squares` are left unset, since TensorBoard shows neither.
    """
    values = array.ravel()
    if values.dtype != np.float32:
        values = values.astype(np.float64, copy=False)
    if not values.size:
        return HistogramProto()
    low, high = float(values.min()), float(values.max())
    if not (np.isfinite(low) and np.isfinite(high)):
        return histogram_proto(values[np.isfinite(values)])
    edges = _inner_edges(low, high, values.dtype)
    counts = np.diff([0, *_count_below(values, edges), values.size])
    return HistogramProto(
        min=low, max=high, num=values.size, bucket_limit=[*edges.tolist(), high], bucket=counts.tolist()
    )


def _inner_edges(low: float, high: float, dtype: np.dtype) -> np.ndarray:
    """Rising edges above `low`, rounded to the values' own type so that comparing with them is exact."""
    half_width = (high / 2 - low / 2) / BUCKETS  # in halves, because high - low can overflow
    edges = (2 * (low / 2 + half_width * np.arange(1, BUCKETS))).astype(dtype)
    return np.unique(edges[(low < edges) & (edges <= high)])


def _count_below(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How many values lie below each edge. Vectorised comparisons beat finding each value's bucket."""
    if values.size < _SORT_BELOW:
        return np.searchsorted(np.sort(values), edges)
    below = np.zeros(len(edges))
    for start in range(0, values.size, _CHUNK):
        chunk = values[start : start + _CHUNK]
        below += [np.count_nonzero(chunk < edge) for edge in edges]
    return below
