"""The simulated device's peak over the peak of live bytes, for patterns that waste memory."""

import os
import sys
from contextlib import contextmanager

from benchmarks.measuring import row
from support import replaying
from support.allocators import GB, MB, engine
from support.patterns import PATTERNS, Script
from support.stock_replaying import on_a_stock_class

from holoscan import resources as stock

AMPLE = {"device_memory_initial_size": "1MB", "device_memory_max_size": "4GB"}
LEVEL = 1.05  # a ratio to the best peer that still counts as level


@contextmanager
def _with_no_output():
    """RMM logs each failure itself, whatever Holoscan's log level."""
    usual = [os.dup(number) for number in (1, 2)]
    with open(os.devnull, "w") as nowhere:
        try:
            for number in (1, 2):
                os.dup2(nowhere.fileno(), number)
            yield
        finally:
            for number, descriptor in enumerate(usual, 1):
                os.dup2(descriptor, number)
                os.close(descriptor)


def _stock_rmm(sim, script):
    """It takes half of what its cap has left whenever it grows, so it gets a cap that just fits."""
    for share in (1.25, 1.5, 2, 3, 4, 8):
        sizes = AMPLE | {"device_memory_max_size": f"{int(share * script.peak) // MB}MB"}
        with _with_no_output():
            cost = on_a_stock_class(sim, script, stock.RMMAllocator, **sizes)
        if not cost.failures:
            return cost
    sys.exit("The stock RMMAllocator failed at every size")


def _peers(sim, script):
    yield "CuPy's pool", replaying.on_cupys_pool(sim, script)
    yield "stock RMMAllocator", _stock_rmm(sim, script)
    cost = on_a_stock_class(sim, script, stock.StreamOrderedAllocator, **AMPLE)
    yield "stock StreamOrderedAllocator", cost
    size, count = max(step.size for step in script.steps), script.most_buffers
    if size * count < 32 * GB:  # more would not fit on the device
        blocks = {"storage_type": 1, "block_size": size, "num_blocks": count}
        cost = on_a_stock_class(sim, script, stock.BlockMemoryPool, **blocks)
        yield "stock BlockMemoryPool", cost


def _ours(sim, script):
    for name in ("RMMAllocator", "StreamOrderedAllocator"):
        yield name, replaying.on_one_of_ours(sim, script, lambda name=name: engine(name, **AMPLE))
    yield "the pool for CuPy", replaying.on_our_pool_for_cupy(sim, script, 4 * GB)


def measure(sim):
    sim.configure(devices=1)  # with its checks on, it models how a CUDA pool places allocations
    for pattern in PATTERNS:
        script, title = Script(pattern), pattern.__name__.replace("_", " ").capitalize()
        live, peers = script.peak / MB, dict(_peers(sim, script))
        for name, cost in peers.items():
            yield row(f"{title}: {name}", "live bytes", "MB", cost.peak / MB, live)
        best = min(peers, key=lambda name: peers[name].peak)
        for name, cost in _ours(sim, script):
            if cost.failures:
                sys.exit(f"{name} failed {cost.failures} requests of {pattern.__name__}")
            ours = f"{title}: our {name.removeprefix('the ')}"
            yield row(ours, "live bytes", "MB", cost.peak / MB, live, 1.3 + 4 / live)
            yield row(ours, best, "MB", cost.peak / MB, peers[best].peak / MB, LEVEL)
