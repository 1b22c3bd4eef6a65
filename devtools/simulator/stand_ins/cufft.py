"""Fourier transforms of any length, real or complex, in any number of dimensions."""

import math
import threading

import cupy

from simulator.stand_ins import array_at, refusing_the_rest

CUFFT_R2C, CUFFT_C2R, CUFFT_C2C = 0x2A, 0x2C, 0x29
CUFFT_D2Z, CUFFT_Z2D, CUFFT_Z2Z = 0x6A, 0x6C, 0x69
CUFFT_FORWARD, CUFFT_INVERSE = -1, 1
_RESULT_TYPES = {
    CUFFT_R2C: "complex64",
    CUFFT_C2R: "float32",
    CUFFT_C2C: "complex64",
    CUFFT_D2Z: "complex128",
    CUFFT_Z2D: "float64",
    CUFFT_Z2Z: "complex128",
}
_FROM_REAL, _TO_REAL = (CUFFT_R2C, CUFFT_D2Z), (CUFFT_C2R, CUFFT_Z2D)
_current = threading.local()
__getattr__ = refusing_the_rest(__name__)

# One pass of Stockham's FFT, which joins `radix` transforms of `done` points each.
_PASS = cupy.ElementwiseKernel(
    "raw T x, int64 length, int64 done, int64 radix, float64 sign",
    "T y",
    """
    const long long row = i / length * length, at = i % length, joined = done * radix;
    const long long first = at / joined * done + at % done;
    double sine, cosine;
    sincospi(sign * 2 * (at % joined) / joined, &sine, &cosine);
    complex<double> sum = 0, twiddle(cosine, sine);
    for (long long r = radix - 1; r >= 0; --r)
      sum = sum * twiddle + complex<double>(x[row + first + r * (length / radix)]);
    y = T(sum);
    """,
    "fft",
)
# The spectrum of a real signal is symmetric, so cuFFT is given only its first half.
_WHOLE_SPECTRUM = cupy.ElementwiseKernel(
    "raw T half_spectrum, int64 length",
    "T y",
    """
    const long long row = i / length * (length / 2 + 1), at = i % length;
    y = at <= length / 2 ? half_spectrum[row + at] : conj(half_spectrum[row + length - at]);
    """,
    "fft_mirror",
)


def _transform(values, axis, sign):
    values = cupy.ascontiguousarray(values.swapaxes(axis, -1))
    length, done = values.shape[-1], 1
    while done < length:
        radix = next(each for each in range(2, length + 1) if length // done % each == 0)
        values = _PASS(values, length, done, radix, sign, cupy.empty_like(values))
        done *= radix
    return values.swapaxes(axis, -1)


def _execute(fft_type, source, target, direction):
    """Both have a batch on their first axis, and the transform covers all the others."""
    last = source.ndim - 1
    if fft_type in _FROM_REAL:
        values = _transform(source.astype(target.dtype), last, CUFFT_FORWARD)
        values, direction, axes = values[..., : target.shape[-1]], CUFFT_FORWARD, range(1, last)
    elif fft_type in _TO_REAL:
        values, direction, axes = source, CUFFT_INVERSE, range(1, last)
    else:
        values, axes = source, range(1, last + 1)
    for axis in axes:
        values = _transform(values, axis, direction)
    if fft_type in _TO_REAL:
        whole = cupy.empty(target.shape, source.dtype)
        _WHOLE_SPECTRUM(cupy.ascontiguousarray(values), target.shape[-1], whole)
        values = _transform(whole, last, direction).real
    target[...] = values


def get_current_plan():
    return getattr(_current, "plan", None)


def getVersion():
    return 0


def _get_output_shape_and_dtype(a, fft_type, last_axis, last_size):
    """From 14.3, CuPy asks this of the module and not of a plan."""
    shape = list(a.shape)
    if fft_type in _FROM_REAL + _TO_REAL:
        shape[last_axis] = last_size
    return tuple(shape), _RESULT_TYPES[fft_type]


class _Plan:
    gpus = work_area = None

    @classmethod
    def _create(cls, *arguments, **options):
        """CuPy makes its plans this way from 14.3."""
        return cls(*arguments, **options)

    def __enter__(self):
        _current.plan = self
        return self

    def __exit__(self, *exception):
        _current.plan = None

    def _sizes(self, shape):
        """The shapes of one input and of one output, for a transform of this shape."""
        half = (*shape[:-1], shape[-1] // 2 + 1)
        return tuple(half if self.fft_type in each else shape for each in (_TO_REAL, _FROM_REAL))

    def check_output_array(self, a, out):
        if (out.shape, out.dtype) != (self._output_shape(a), _RESULT_TYPES[self.fft_type]):
            raise ValueError("out has the wrong shape or dtype for this plan")

    def get_output_array(self, a, order="C"):
        return cupy.empty(self._output_shape(a), _RESULT_TYPES[self.fft_type], order)


class Plan1d(_Plan):
    def __init__(self, nx, fft_type, batch, *, devices=None, out=None):
        if devices:
            raise NotImplementedError("the simulator has no stand-in for an FFT across devices")
        self.nx, self.fft_type, self.batch = nx, fft_type, batch

    def _output_shape(self, a):
        return (*a.shape[:-1], *self._sizes((self.nx,))[1])

    def fft(self, a, out, direction):
        source, target = (
            array_at(array.data.ptr, (self.batch, *size), array.dtype)
            for array, size in zip((a, out), self._sizes((self.nx,)), strict=True)
        )
        _execute(self.fft_type, source, target, direction)


class PlanNd(_Plan):
    """With cuFFT's "advanced data layout", in which strides and distances count elements."""

    def __init__(self, shape, *layouts_and_rest):
        self._layouts, rest = (layouts_and_rest[:3], layouts_and_rest[3:6]), layouts_and_rest[6:]
        self.shape = tuple(shape)
        self.fft_type, self._batch = rest[:2]
        self._plan_key = (self.shape, *layouts_and_rest)
        if rest[2:]:  # from 14.3, CuPy works these out itself
            self.order, self.last_axis, self.last_size = rest[2:5]

    def _output_shape(self, a):
        return _get_output_shape_and_dtype(a, self.fft_type, self.last_axis, self.last_size)[0]

    def _view(self, array, size, layout):
        embedded, stride, distance = layout
        if embedded is None:
            embedded, stride, distance = size, 1, math.prod(size)
        steps = [distance, *(stride * math.prod(embedded[i + 1 :]) for i in range(len(size)))]
        strides = [step * array.itemsize for step in steps]
        return cupy.ndarray((self._batch, *size), array.dtype, array.data, strides)

    def fft(self, a, out, direction):
        source, target = map(self._view, (a, out), self._sizes(self.shape), self._layouts)
        _execute(self.fft_type, source, target, direction)
