"""Counts the CUDA calls of a warm temporary inside a PooledOperator's tick."""

from benchmarks.measuring import FRAME_BYTES, bounded, calls_of, timed
from holopool.resources import StreamOrderedAllocator
from support import apps

from holoscan.conditions import CountCondition


def _calls(sim, unknown_readers):
    import cupy

    calls = {}

    def process(tick):
        for name, empty in {"tick.empty": tick.empty, "cupy.empty": cupy.empty}.items():
            calls[name] = calls_of(
                sim, timed("empty(size, 'uint8')", empty=empty, size=FRAME_BYTES)
            )

    def compose(app):
        pool = StreamOrderedAllocator(app, "0B", "1GB", unknown_readers=unknown_readers)
        app.add_operator(apps.pooled(app, "operator", "", process, pool, CountCondition(app, 1)))

    sim.configure(devices=1)
    apps.run(compose)
    return calls


def measure(sim):
    for policy in ("fence", "pipeline"):
        for name, count in _calls(sim, policy).items():
            yield bounded(f"CUDA calls for a warm {name} in a tick, {policy}", "calls", count, 1)
