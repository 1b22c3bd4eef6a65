"""CuPy gives what NumPy gives. On a GPU these check the tests themselves."""

import numpy as np
import pytest

_DICE = np.random.default_rng(0)
ARRAYS = {
    "f": _DICE.normal(0, 3, (24, 45)).astype("float32"),
    "d": _DICE.normal(0, 1000, (24, 45)),
    "i": _DICE.integers(-(2**31), 2**31, (24, 45), "int32"),
    "q": _DICE.integers(-(2**62), 2**62, (24, 45)),
    "u": _DICE.integers(0, 256, (24, 45), "uint8"),
    "c": (_DICE.normal(size=(24, 45)) + 1j * _DICE.normal(size=(24, 45))).astype("complex64"),
    "odd": np.array([np.nan, -np.inf, np.inf, -0.0, 0.0, 2.5, -3.5, 1e30], "float32"),
}
EXPRESSIONS = {
    "elementwise": [
        "f * 2 + f / (abs(f) + 1)",
        "xp.sin(d) + xp.exp(d / 1000) + xp.log1p(abs(d))",
        "xp.arctan2(f, f[::-1]) + xp.tanh(f) + abs(f) ** f",
        "(i // 7) ^ (i % 13) ^ (i >> 3) ^ (i * i)",
        "q // (u + 1.0).astype('int64') + q * q",
        "(f.astype('float16') * f.astype('float16')).astype('float32')",
        "xp.clip(xp.rint(f * 40), 0, 255).astype('uint8') + u",
        "c * c.conj() / (c + 9)",
        "xp.stack([xp.maximum(odd, odd[::-1]), xp.floor(odd), xp.isfinite(odd) * odd[5]])",
    ],
    "reductions": ["d.sum(0)", "f.argmax(1)", "i.min()", "f.std()", "(u > 250).any(1)"],
    "scans": ["u.cumsum()", "d.cumsum(1)"],
    "indexing": [
        "f[u % 24, 7]",
        "f[u > 128]",
        "xp.pad(u.T[::2], 3, mode='edge')",
        "xp.bincount(u.ravel())",
    ],
    "ndimage": [
        "ndimage.gaussian_filter(f, 1.5)",
        "ndimage.median_filter(u, 3)",
        "ndimage.zoom(d, 1.7, order=1)",
        "ndimage.binary_erosion(u > 40)",
    ],
    "sorting": [
        "xp.sort(f, 0)",
        "xp.sort(odd)",
        "(u % 5).argsort(**stable)",
        "xp.lexsort(u[:3] % 4)",
    ],
    "fft": [
        "xp.fft.ifft(c, axis=0)",
        "xp.fft.fft2(c)",
        "xp.fft.rfft(f)",
        "xp.fft.irfft(c, 31)",
        "xp.fft.irfft2(xp.fft.rfft2(f) * 2, f.shape)",
    ],
    "products": [
        "f @ f.T",
        "c.T @ c[:, :3]",
        "f.reshape(4, 6, 45) @ f.reshape(4, 45, 6)",
        "f.reshape(4, 1, 6, 45) @ f.reshape(4, 45, 6)",
        "xp.asfortranarray(f)",
    ],
}


class HostImageFilters:
    """With SciPy installed, every import of CuPy in the tests would take half a second longer."""

    @staticmethod
    def gaussian_filter(image, sigma):
        radius = round(4 * sigma)
        weights = np.exp(-(np.arange(-radius, radius + 1) ** 2) / (2 * sigma**2))
        weights = np.outer(weights, weights) / weights.sum() ** 2
        return (windows(image, radius) * weights).sum((2, 3)).astype(image.dtype)

    @staticmethod
    def median_filter(image, size):
        return np.median(windows(image, size // 2), (2, 3)).astype(image.dtype)

    @staticmethod
    def binary_erosion(mask):
        return windows(mask, 1, "constant")[..., [0, 1, 1, 1, 2], [1, 0, 1, 2, 1]].all(-1)

    @staticmethod
    def zoom(image, factor, order):
        def stretch(line):
            places = np.linspace(0, len(line) - 1, round(len(line) * factor))
            return np.interp(places, np.arange(len(line)), line)

        return np.apply_along_axis(stretch, 1, np.apply_along_axis(stretch, 0, image))


def windows(image, radius, mode="symmetric"):
    padded = np.pad(image, radius, mode)
    return np.lib.stride_tricks.sliding_window_view(padded, (2 * radius + 1,) * 2)


@pytest.mark.parametrize("expression", [each for group in EXPRESSIONS.values() for each in group])
def test_an_expression_gives_the_hosts_result(cupy, expression):
    from cupyx.scipy import ndimage

    on_host = ARRAYS | {"xp": np, "ndimage": HostImageFilters, "stable": {"kind": "stable"}}
    on_device = {name: cupy.asarray(array) for name, array in ARRAYS.items()}
    on_device |= {"xp": cupy, "ndimage": ndimage, "stable": {}}
    expected, actual = np.asarray(eval(expression, on_host)), eval(expression, on_device).get()
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc":
        precision = 100 * np.finfo(expected.dtype).eps
        typical = np.median(abs(expected[np.isfinite(expected)]))
        np.testing.assert_allclose(actual, expected, precision, precision * typical)
    else:
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("make", ["RandomState", "default_rng"])
def test_random_numbers_are_seeded_and_have_their_distribution(cupy, make):
    def draw(seed):
        dice = getattr(cupy.random, make)(seed)
        integers = getattr(dice, "integers", None) or dice.randint
        draws = dice.standard_normal(20_000), dice.uniform(2, 4, 20_000), integers(0, 6, 20_000)
        return [each.get() for each in (*draws, dice.standard_normal(20_000))]

    normal, uniform, integers, second_normal = draw(1)
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.03)
    assert np.histogram(uniform, 4, (2, 4))[0] == pytest.approx([5000] * 4, rel=0.05)
    assert np.bincount(integers) == pytest.approx([20_000 / 6] * 6, rel=0.06)
    assert np.array_equal(draw(1)[0], normal)
    for other in (draw(2)[0], second_normal, np.roll(normal, 1)):
        assert abs(np.corrcoef(normal, other)[0, 1]) < 0.03
