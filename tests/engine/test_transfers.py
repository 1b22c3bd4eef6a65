"""Copies and fills."""

import asyncio
import itertools
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from holopool import ConfigError, InvalidBufferError, _core
from support.allocators import KINDS, MB, contents, engine, soon

DATA = np.arange(100, dtype="int32")


@pytest.fixture(params=["host", "cuda"])
def manager(request, cuda):
    return engine("MemoryManager", backend=request.param)


@pytest.mark.parametrize(("first", "second"), list(itertools.product(KINDS, KINDS)))
@pytest.mark.parametrize("on_stream", [False, True])
def test_every_direction(cuda, first, second, on_stream):
    manager, stream = engine("MemoryManager"), cuda.stream(False) if on_stream else None
    source = manager.from_array(DATA, memory=first, stream=stream)
    target = manager.zeros(100, "int32", memory=second, stream=stream)
    manager.copy(target, source, count=10, destination_offset=5, source_offset=90, stream=stream)
    manager.fill(target, 255, offset=14, count=2, stream=stream)
    assert contents(manager, target).tolist() == [0] * 5 + [*range(90, 99), -1, -1] + [0] * 84


def test_raw_addresses_are_bounds_checked(manager):
    first, second, back = manager.allocate(400), manager.native_alloc(400), np.empty_like(DATA)
    manager.copy(first, DATA)
    manager.copy(second, first)
    manager.fill(second + 4, 0, count=4)
    manager.copy(back, second)
    assert back.tolist() == [0, 0, *range(2, 100)]
    with pytest.raises(InvalidBufferError, match="do not fit"):
        manager.copy(first + 4, DATA)
    manager.free(first)
    for foreign in (first, DATA.ctypes.data):
        with pytest.raises(InvalidBufferError, match="not live"):
            manager.fill(foreign)


@pytest.mark.parametrize(
    "source", [DATA[::-3], DATA.reshape(10, 10).T, b"abc", [1.5, 2.5], np.int8(3)]
)
def test_from_array_takes_any_array(manager, source):
    expected = np.frombuffer(source, "uint8") if isinstance(source, bytes) else np.asarray(source)
    assert np.array_equal(contents(manager, manager.from_array(source)), expected)


@pytest.mark.parametrize(
    ("error", "words", "wrong"),
    [
        (TypeError, "float32 to int32", lambda m, b: m.copy(b, DATA.astype("float32"))),
        (TypeError, "cannot copy a", lambda m, b: m.copy(b, None)),
        (InvalidBufferError, "give a count", lambda m, b: m.copy(b, DATA[:50])),
        (InvalidBufferError, "destination", lambda m, b: m.copy(b, DATA, destination_offset=1)),
        (InvalidBufferError, "source", lambda m, b: m.copy(b, DATA[:5], count=6)),
        (InvalidBufferError, "overlap", lambda m, b: m.copy(b.slice(0, 50), b.slice(49, 50))),
        (InvalidBufferError, "contiguous", lambda m, b: m.fill(np.empty(200, "int32")[::2])),
        (InvalidBufferError, "writable", lambda m, b: m.copy([0] * 100, b)),
        (InvalidBufferError, "do not fit", lambda m, b: m.fill(b, 0, offset=99, count=2)),
        (ConfigError, "count", lambda m, b: m.copy(b, DATA, count=-1)),
        (ConfigError, "0 to 255", lambda m, b: m.fill(b, 256)),
    ],
)
def test_bad_input_changes_nothing(manager, error, words, wrong):
    buffer = manager.from_array(DATA)
    with pytest.raises(error, match=words):
        wrong(manager, buffer)
    assert np.array_equal(contents(manager, buffer), DATA)


def test_both_ends_outlive_a_queued_copy(cuda):
    manager, stream = engine("MemoryManager", unknown_readers="trust"), cuda.stream(False)
    source, target = manager.from_array(DATA), manager.empty(100, "int32")
    pinned, array = manager.from_array(DATA, memory="pinned").array(), DATA.copy()
    release, reference = cuda.stall(stream), weakref.ref(array)
    for start, each in ((0, source), (40, pinned), (60, array)):
        offsets = {"source_offset": start, "destination_offset": start}
        manager.copy(target, each, count=40, stream=stream, **offsets)
    del source, pinned, array, each
    assert manager.stats().in_use == manager.stats().pending / 2  # only the target is not pending
    manager.zeros(100, "int32"), manager.zeros(100, "int32", memory="pinned")
    assert reference() is not None
    soon(release)
    assert np.array_equal(contents(manager, target), DATA)
    cuda.synchronize()
    manager.trim()
    assert reference() is None


def test_an_array_outlives_its_copy_while_two_threads_ask_about_it(sim, monkeypatch):
    class SlowEvent(_core.Event):
        def finished(self):
            time.sleep(0.05)  # the other thread runs meanwhile
            return super().finished()

    monkeypatch.setattr(_core, "Event", SlowEvent)
    manager, stream = engine("MemoryManager"), sim.stream(False)
    target, array = manager.empty(100, "int32"), DATA.copy()
    release, reference = sim.stall(stream), weakref.ref(array)
    manager.copy(target, array, stream=stream)
    del array
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda _: manager.trim(), range(2)))
    assert reference() is not None
    release(), sim.synchronize(), manager.trim()
    assert reference() is None


def test_acopy_asks_an_array_for_its_stream_on_the_callers_thread(cuda):
    manager, askers = engine("MemoryManager"), set()
    memory, back = manager.from_array(DATA), np.empty_like(DATA)

    class LikeCupy:  # whose answer is the current stream of the thread that asks
        @property
        def __cuda_array_interface__(self):
            askers.add(threading.get_ident())
            return memory.__cuda_array_interface__

    asyncio.run(manager.acopy(back, LikeCupy()))
    assert (askers, back.tolist()) == ({threading.get_ident()}, DATA.tolist())


@pytest.mark.parametrize("peers", [True, False])
@pytest.mark.parametrize("stream_device", [None, 0, 1])
@pytest.mark.parametrize("rdma", [True, False])
def test_peer_copies(sim, peers, stream_device, rdma):
    sim.configure(peers=peers)
    first, second = (engine("MemoryManager", dev_id=device, rdma=rdma) for device in (0, 1))
    data = np.random.default_rng(0).integers(0, 255, 9 * MB, "uint8")
    stream = None if stream_device is None else sim.stream(device=stream_device)
    source, target = first.from_array(data, stream=0), second.empty(data.shape)
    sim.take_counts()
    second.copy(target, source, stream=stream)
    counts = sim.take_counts()
    del source
    first.zeros(data.shape)
    assert np.array_equal(contents(second, target), data)
    assert (counts["direct peer copy"], counts["driver-staged peer copy"]) == (peers, 0)
    assert counts["cudaMemcpyAsync"] == (0 if peers else 4)


def test_ctrl_c_just_after_a_fill_is_queued_leaves_it_ordered(sim, monkeypatch):
    def fill_then_interrupt(*arguments, fill=_core.fill):
        fill(*arguments)
        raise KeyboardInterrupt

    manager, stream = engine("MemoryManager", unknown_readers="trust"), sim.stream(False)
    buffer = manager.empty(8)
    soon(sim.stall(stream))
    monkeypatch.setattr(_core, "fill", fill_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        manager.fill(buffer, 7, stream=stream)
    sim.fill(buffer.ptr, 1, 8, sim.stream(False))
    sim.synchronize()
    assert sim.take_violations() == []
