"""Copies of regions, of pitched frames and of strided arrays."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from holopool import ConfigError, InvalidBufferError
from support.allocators import KINDS, contents, engine, soon

FRAME = np.arange(20 * 30 * 3, dtype="int16").reshape(20, 30, 3)
WIDTH, PITCH = 30 * 3 * 2, 256


def on_the_device(buffer, index):
    """As a slice of a CuPy array describes itself."""
    whole = np.empty(buffer.shape, buffer.dtype)
    part = whole[index]
    address = buffer.ptr + part.ctypes.data - whole.ctypes.data
    interface = part.__array_interface__ | {"data": (address, False)}
    return SimpleNamespace(__cuda_array_interface__=interface)


@pytest.mark.parametrize(("first", "second"), list(itertools.product(KINDS, KINDS)))
@pytest.mark.parametrize("on_stream", [False, True])
def test_to_a_pitched_frame_and_back(cuda, first, second, on_stream):
    pool, stream = engine("MemoryManager"), cuda.stream(False) if on_stream else None
    packed = pool.from_array(FRAME, memory=first, stream=stream)
    pitched = pool.zeros((20, PITCH), memory=second, stream=stream)
    back = pool.empty(FRAME.shape, "int16", memory=first, stream=stream)
    pool.copy(pitched, packed, destination_pitch=PITCH, stream=stream)
    pool.copy(back, pitched, source_pitch=PITCH, stream=stream)
    del packed
    assert np.array_equal(contents(pool, back), FRAME)
    expected = np.pad(FRAME.reshape(20, -1).view("uint8"), ((0, 0), (0, PITCH - WIDTH)))
    assert np.array_equal(contents(pool, pitched), expected)


def test_a_pitched_frame_or_a_region_is_one_cuda_call(sim):
    pool, stream = engine("MemoryManager"), sim.stream()
    frame, crop, raw = pool.from_array(FRAME), pool.empty((5, 8, 3), "int16"), pool.allocate(5120)
    sim.take_counts()
    pool.copy(raw, frame, destination_pitch=PITCH, stream=stream)
    pool.copy(crop, frame, source_region=np.s_[2:7, 4:12], stream=stream)
    pool.copy(crop, on_the_device(frame, np.s_[2:7, 4:12]), stream=stream)
    counts = sim.take_counts()
    assert (counts["cudaMemcpy2DAsync"], counts["cudaMemcpyAsync"]) == (3, 0)


@st.composite
def regions_of_one_shape(draw):
    def axis(whole, length):
        step = draw(st.sampled_from([1, 1, 2, -1] if 2 * length <= whole else [1, -1]))
        start = draw(st.integers(0, whole - (length - 1) * abs(step) - 1))
        end = start + (length - 1) * abs(step)
        return (
            slice(start, end + 1, step)
            if step > 0
            else slice(end, start - 1 if start else None, -1)
        )

    shape = [draw(st.integers(1, whole)) for whole in FRAME.shape]
    return [tuple(map(axis, FRAME.shape, shape)) for _ in range(2)]


@given(regions_of_one_shape(), st.sampled_from(KINDS[:2] + KINDS[3:]), st.sampled_from(KINDS[:2]))
def test_any_region_is_copied_as_numpy_would(cuda, regions, first, second):
    pool, expected = engine("MemoryManager"), np.zeros_like(FRAME)
    source, target = (
        pool.from_array(FRAME, memory=first),
        pool.zeros(FRAME.shape, "int16", memory=second),
    )
    pool.copy(target, source, destination_region=regions[0], source_region=regions[1])
    expected[regions[0]] = FRAME[regions[1]]
    assert np.array_equal(contents(pool, target), expected)


def test_strided_arrays_are_ends_as_they_are(cuda):
    pool, canvas = engine("MemoryManager"), np.zeros((40, 40, 3), "int16")
    frame = pool.from_array(FRAME)
    pool.copy(canvas[5:25, 10:40], frame)
    assert np.array_equal(canvas[5:25, 10:], FRAME)
    assert np.count_nonzero(canvas) == np.count_nonzero(FRAME)
    green = pool.from_array(on_the_device(frame, np.s_[..., 1]))
    assert np.array_equal(contents(pool, green), FRAME[..., 1])


@pytest.mark.parametrize("memory", ["pinned", "managed"])
def test_a_narrow_region_comes_after_the_streams_earlier_work(cuda, memory):
    pool, stream = engine("MemoryManager"), cuda.stream(False)
    source, crop = pool.zeros((16, 64), memory=memory), pool.empty((16, 4))
    cuda.synchronize()
    soon(cuda.stall(stream))
    cuda.fill(source.ptr, 7, source.nbytes, stream)
    pool.copy(crop, source, source_region=np.s_[:, :4], stream=stream)
    assert (contents(pool, crop) == 7).all()


def test_one_half_of_a_frame_is_copied_to_the_other(cuda):
    pool = engine("MemoryManager")
    frame = pool.from_array(FRAME)
    pool.copy(frame, frame, destination_region=np.s_[:, :15], source_region=np.s_[:, 15:])
    assert np.array_equal(contents(pool, frame), np.tile(FRAME[:, 15:], (1, 2, 1)))


@pytest.mark.parametrize("peers", [True, False])
def test_a_region_goes_to_another_device(sim, peers):
    sim.configure(peers=peers)
    first, second = (engine("MemoryManager", dev_id=device) for device in (0, 1))
    crop = second.empty((5, 8, 3), "int16")
    second.copy(crop, first.from_array(FRAME), source_region=np.s_[2:7, 4:12], stream=sim.stream())
    assert np.array_equal(contents(second, crop), FRAME[2:7, 4:12])


@pytest.mark.parametrize(
    ("error", "words", "options"),
    [
        (ConfigError, "give slices", {"source_region": [1, 2]}),
        (ConfigError, "does not fit the shape", {"source_region": np.s_[20]}),
        (ConfigError, "does not fit the shape", {"source_region": np.s_[::0]}),
        (ConfigError, "a row has 180 bytes", {"source_pitch": 30}),
        (ConfigError, "not both", {"source_pitch": WIDTH, "count": 3}),
        (ConfigError, "other end's", {"source_pitch": WIDTH, "destination_pitch": WIDTH}),
        (InvalidBufferError, "do not fit in the source", {"source_pitch": WIDTH + 2}),
        (
            InvalidBufferError,
            "one shape",
            {"source_region": np.s_[:, :2, :3], "destination_region": np.s_[:, :3, :2]},
        ),
        (InvalidBufferError, r"\(5, 30, 3\) and", {"source_region": np.s_[:5]}),
        (
            InvalidBufferError,
            "one shape",
            {"source_region": np.s_[:4, :6], "destination_region": np.s_[:6, :4]},
        ),
    ],
)
def test_bad_input_changes_nothing(cuda, error, words, options):
    pool = engine("MemoryManager")
    source, target = pool.from_array(FRAME), pool.zeros(FRAME.shape, "int16")
    with pytest.raises(error, match=words):
        pool.copy(target, source, **options)
    assert not contents(pool, target).any()


def test_regions_that_overlap_or_are_scattered_are_refused(cuda):
    pool = engine("MemoryManager")
    frame = pool.from_array(FRAME)
    with pytest.raises(InvalidBufferError, match="overlap"):
        pool.copy(frame, frame, destination_region=np.s_[:, :15], source_region=np.s_[:, 14:29])
    with pytest.raises(InvalidBufferError, match="ascontiguousarray"):
        pool.from_array(on_the_device(pool.empty((200, 200, 200)), np.s_[1::3, 1::3, ::3]))
