"""Sizes for a long trace are searched for on a part of it, and must still fit the whole."""

import random

import pytest

from holopool._trace import abridged, reader
from holopool._trace.reader import Trace
from holopool._trace.replay import Replay
from holopool._trace.sizing import size_budget, size_pool
from holopool._trace.writer import TraceWriter
from support.allocators import GB, KB, engine


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Its buffers have many sizes, some last all through, and it is fullest near the end."""
    monkeypatch.setattr(reader, "_CHUNK", 500)
    pool, dice = engine(device_memory_max_size="256MB", backend="host"), random.Random(0)
    writer = TraceWriter(tmp_path / "run.trace", GB)
    writer.add_pool(1, pool._info, pool._heap)
    held, lasting = {}, []
    for step in range(10_000):
        held[dice.randrange(16)] = pool.empty(
            dice.randint(1, 200) * KB * (1 + (8000 < step < 8200))
        )
        lasting += [pool.empty(100 * KB)] if step % 1000 == 500 else []
    writer.close()
    return tmp_path / "run.trace"


def test_the_short_trace_has_what_was_live_at_the_peak(path, monkeypatch):
    monkeypatch.setattr(abridged, "LONG_TRACE", 1000)
    short = abridged.abridged(whole := Trace(path))
    assert short.events < whole.events / 10
    peaks = [Replay(it, {1: whole.info(whole.heaps[1])}).snapshot(1) for it in (short, whole)]
    assert len({each["subheaps"][0]["peak_requested"] for each in peaks}) == 1


@pytest.mark.parametrize("headroom", [0, 0.2])
def test_its_sizes_fit_the_whole_and_are_near_the_exact_ones(path, monkeypatch, headroom):
    def sized():
        trace = Trace(path)
        return size_pool(trace, trace.heaps[1], headroom, None), size_budget([trace], headroom)

    exact_pool, exact_budget = sized()
    monkeypatch.setattr(abridged, "LONG_TRACE", 1000)
    pool, budget = sized()
    trace = Trace(path)
    advised = trace.info(trace.heaps[1], trace.heaps[1].given | pool.parameters)
    assert Replay(trace, {1: advised}).fits
    assert pool.least == pytest.approx(exact_pool.least, rel=0.15)
    assert budget.suggested >= 0.99 * exact_budget.least  # a search ends within a part in 128
    assert budget.least <= 1.15 * exact_budget.least
    assert not headroom or any("estimate" in note for note in pool.notes)
