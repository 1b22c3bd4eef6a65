"""How much a pool grows after its first frames, in each modelled pipeline on Holoscan."""

from datetime import timedelta
from functools import partial

from benchmarks.measuring import bounded
from benchmarks.workloads import WORKLOADS
from holopool.resources import StreamOrderedAllocator
from support import apps
from support.allocators import MB
from support.processes import SCHEDULERS

from holoscan.conditions import CountCondition, PeriodicCondition

FRAMES, FIRST_FRAMES, FRAME_INTERVAL = 120, 20, timedelta(seconds=1 / 60)


def late_growth(stages, scheduler, backend):
    """In MB, from an initial size of 0."""
    peaks = []

    def stage(place, sizes, tick):
        inputs = place and tick.receive_tensors()
        tick.emit({str(at): tick.empty(size) for at, size in enumerate(sizes)})
        del inputs

    def sink(pool, tick):
        tick.receive_tensors()
        peaks.append(pool.stats().peak_reserved)

    def compose(app):
        pool, operators = StreamOrderedAllocator(app, "0B", "16GB", backend=backend), []
        sensor = CountCondition(app, FRAMES), PeriodicCondition(app, FRAME_INTERVAL)
        for place, (name, each) in enumerate(stages.items()):
            ports, conditions = ("in out", ()) if place else ("out", sensor)
            process = partial(stage, place, each["tensors"])
            operators.append(apps.pooled(app, name, ports, process, pool, *conditions))
        apps.chain(app, *operators, apps.pooled(app, "sink", "in", partial(sink, pool), pool))

    apps.run(compose, scheduler)
    assert len(peaks) == FRAMES
    return (peaks[-1] - peaks[FIRST_FRAMES - 1]) / MB


def measure(cuda):
    backend = "cuda" if cuda else "host"
    for scheduler in SCHEDULERS:
        most = max(late_growth(stages, scheduler, backend) for stages in WORKLOADS.values())
        yield bounded(f"Growth after {FIRST_FRAMES} frames, {scheduler}", "MB", most, 0)
