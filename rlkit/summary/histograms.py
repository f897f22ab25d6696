"""Converts arrays to TensorBoard histograms."""

from __future__ import annotations

import numpy as np

from rlkit.summary.protos import HistogramProto

BUCKETS = 30


def histogram_proto(array: np.ndarray) -> HistogramProto:
    """Returns a histogram of the finite elements of `array`, in equal buckets from the least to the greatest.

    A bucket holds its left edge, and the last holds both. Constant input gives one bucket and empty input
    none. The proto's `sum` and `sum_squares` are left unset, since TensorBoard shows neither.
    """
    values = array.astype(np.float32 if array.dtype == np.float32 else np.float64, copy=False)
    values = values[np.isfinite(values)]
    if not values.size:
        return HistogramProto()
    low, high = float(values.min()), float(values.max())
    # NumPy's own edges fail where the range overflows, or holds fewer floats than buckets.
    inner = (2 * np.linspace(low / 2, high / 2, BUCKETS, endpoint=False)[1:]).astype(values.dtype)
    edges = np.array([low, *np.unique(inner[(low < inner) & (inner <= high)]), high], values.dtype)
    counts, _ = np.histogram(values, edges)
    return HistogramProto(min=low, max=high, num=values.size, bucket_limit=edges[1:].tolist(), bucket=counts.tolist())
