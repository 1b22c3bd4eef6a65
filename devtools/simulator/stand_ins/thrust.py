"""Sorting, along the last axis: a stable merge sort, with NaNs last as in NumPy."""

import functools

import cupy

from simulator.stand_ins import array_at, refusing_the_rest

available = True
__getattr__ = refusing_the_rest(__name__)

# Each element finds its own place, by a binary search of the run that it is merged with.
_MERGE = """
    const long long row = i / length * length, at = i % length;
    const long long ours = at / width * width, theirs = (at / width ^ 1) * width;
    const long long first = min(theirs, length);
    const T key = keys[row + order[i]];
    long long low = first, high = min(theirs + width, length);
    while (low < high) {
      const long long middle = (low + high) / 2;
      const T other = keys[row + order[row + middle]];
      if (theirs < ours ? !is_before(key, other) : is_before(other, key)) low = middle + 1;
      else high = middle;
    }
    merged[row + min(ours, theirs) + (at - ours) + (low - first)] = order[i];
"""
_IS_BEFORE = """
    template <typename T> __device__ bool is_before(T a, T b) {
      return a < b || (b != b && a == a);
    }
    template <typename T> __device__ bool is_before(complex<T> a, complex<T> b) {
      const int a_nans = 2 * isnan(a.real()) + isnan(a.imag());
      const int b_nans = 2 * isnan(b.real()) + isnan(b.imag());
      if (a_nans != b_nans) return a_nans < b_nans;
      return a.real() < b.real() || (!(b.real() < a.real()) && a.imag() < b.imag());
    }
"""


@functools.cache  # CuPy imports this module before it has its own kernel classes
def _merge():
    inputs = "raw T keys, raw int64 order, int64 length, int64 width"
    return cupy.ElementwiseKernel(inputs, "raw int64 merged", _MERGE, "sort", preamble=_IS_BEFORE)


def _sorted_order(keys, order=None):
    """Equal keys stay as `order` has them."""
    length = keys.shape[-1]
    if order is None:
        order = cupy.broadcast_to(cupy.arange(length), keys.shape).copy()
    merged = cupy.empty_like(order)
    for power in range(max(length - 1, 0).bit_length()):
        _merge()(keys, order, length, 1 << power, merged, size=keys.size)
        order, merged = merged, order
    return order


def _refuse(descending):
    if descending:
        raise NotImplementedError("the simulator has no stand-in for a descending sort")


def sort(dtype, data, scratch, shape, descending=False):
    _refuse(descending)
    values = array_at(data, shape, dtype)
    values[...] = cupy.take_along_axis(values, _sorted_order(values), -1)


def argsort(dtype, indices, data, scratch, shape, descending=False):
    _refuse(descending)
    array_at(indices, shape, "int64")[...] = _sorted_order(array_at(data, shape, dtype))


def lexsort(dtype, indices, data, key_count, length):
    order = None
    for keys in array_at(data, (key_count, length), dtype):
        order = _sorted_order(keys, order)
    array_at(indices, length, "int64")[...] = order


def get_build_version():
    return 0
