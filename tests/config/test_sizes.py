import numpy as np
import pytest

from holopool import ConfigError, parse_size
from holopool._config.schemas import STREAM_ORDERED
from support.allocators import GB, KB, MB, engine

ACCEPTED = {
    "512MB": 512 * MB,
    "256 KB": 256 * KB,
    "1 GB": GB,
    "1TB": 1024 * GB,
    "1000B": 1000,
    "0B": 0,
    "0": 0,
    "32768 KB": 32 * MB,
    "16.0 MB": 16 * MB,
    "500mb": 500 * MB,
    "16MiB": 16 * MB,
    "1Gi": GB,
    "16M": 16 * MB,
    " 16MB ": 16 * MB,
    "1e3MB": 1000 * MB,
    "16\u00a0MB": 16 * MB,
    "\u201c16MB\u201d": 16 * MB,
}
REFUSED = {
    "1024": 'no unit.*"1024MB" or "1024B"',
    "1,5GB": "decimal or a thousands separator",
    "-1MB": "negative",
    "-0.5MB": "negative",
    "99999999999TB": "too large",
    "1e999999999MB": "too large",
    "16MBx": "unknown unit",
    "1 024MB": "unknown unit",
    "MB": "no number",
    "": "empty",
    "9" * 5000 + "B": "characters long",
}


def threshold(value):
    return engine(backend="host", release_threshold=value)._info.settings["release_threshold"]


@pytest.mark.parametrize("read", [parse_size, threshold])
class TestSpellings:
    @pytest.mark.filterwarnings("error")
    @pytest.mark.parametrize(("text", "size"), ACCEPTED.items())
    def test_accepted(self, read, text, size):
        assert read(text) == size

    @pytest.mark.parametrize(
        ("text", "size", "words"), [("1.5GB", GB, '1GB.*"1536MB"'), ("0.5GB", 0, '0B.*"512MB"')]
    )
    def test_a_decimal_part_is_dropped_with_one_warning(self, read, text, size, words):
        with pytest.warns(UserWarning, match=words) as caught:
            assert read(text) == size
        assert len(caught) == 1

    @pytest.mark.parametrize(("text", "words"), REFUSED.items(), ids=lambda text: text[:20])
    def test_refused(self, read, text, words):
        with pytest.raises(ConfigError, match=words):
            read(text)

    @pytest.mark.parametrize("value", [True, np.True_, 1.0, None, b"1MB", ["1MB"], -1, 2**70])
    def test_other_types(self, read, value):
        with pytest.raises(ConfigError):
            read(value)


def test_integers_are_bytes_except_in_size_parameters():
    assert (parse_size(1024), parse_size(np.int16(7)), threshold(0)) == (1024, 7, 0)
    with pytest.raises(ConfigError, match="no unit"):
        threshold(1024)


def test_a_max_size_that_rounds_to_nothing():
    with pytest.raises(ConfigError, match=r'device_memory_max_size.*"512MB"'):
        engine(device_memory_max_size="0.5GB")


def test_initial_above_max():
    with pytest.raises(ConfigError, match='write device_memory_max_size: "64MB"'):
        engine(device_memory_initial_size="64MB", device_memory_max_size="32MB")


@pytest.mark.parametrize(
    ("initial", "most", "expected"),
    [
        ("64MB", None, (64, 128)),
        ("0B", None, (0, 32)),
        (None, "4MB", (4, 4)),
        ("1MB", "32MB", (1, 32)),
    ],
)
def test_defaults_follow_the_size_that_is_given(initial, most, expected):
    keys = ("device_memory_initial_size", "device_memory_max_size")
    given = {key: value for key, value in zip(keys, (initial, most), strict=True) if value}
    settings = STREAM_ORDERED.complete(STREAM_ORDERED.read(given))
    assert tuple(settings[key] // MB for key in keys) == expected
