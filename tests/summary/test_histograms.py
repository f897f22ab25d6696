import numpy as np
import pytest

from rlkit.summary.histograms import histogram_proto

pytestmark = pytest.mark.filterwarnings("error")


def test_buckets_hold_their_left_edge_and_non_finite_values_are_left_out():
    histogram = histogram_proto(np.array([0, 0.5, 1, 29, 30, np.nan, np.inf, -np.inf]))
    assert (histogram.min, histogram.max, histogram.num) == (0, 30, 5)
    assert list(histogram.bucket_limit) == list(range(1, 31))
    assert list(histogram.bucket) == [2, 1] + [0] * 27 + [2]


@pytest.mark.parametrize("size", [100, 150_001])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
def test_counts_are_exact(size, dtype):
    values = (np.random.default_rng(0).normal(size=size) * 20).astype(dtype)
    histogram = histogram_proto(values)
    expected, _ = np.histogram(values.astype(float), [histogram.min, *histogram.bucket_limit])
    assert list(histogram.bucket) == expected.tolist()
    assert (len(expected), expected.sum()) == (30, size)


def test_a_scalar_has_one_bucket():
    assert list(histogram_proto(np.array(3)).bucket) == [1]


def test_constant_input_has_one_bucket():
    histogram = histogram_proto(np.full((2, 3), -2.5))
    assert (histogram.min, list(histogram.bucket_limit), list(histogram.bucket)) == (-2.5, [-2.5], [6])


@pytest.mark.parametrize("values", [[], [np.nan, np.inf]])
def test_nothing_finite_has_no_bucket(values):
    histogram = histogram_proto(np.array(values))
    assert (histogram.num, list(histogram.bucket)) == (0, [])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_widest_and_narrowest_ranges(dtype):
    info = np.finfo(dtype)
    assert list(histogram_proto(np.array([info.min, info.max], dtype)).bucket) == [1] + [0] * 28 + [1]
    assert list(histogram_proto(np.array([1, 1, 1 + info.eps], dtype)).bucket) == [2, 1]
