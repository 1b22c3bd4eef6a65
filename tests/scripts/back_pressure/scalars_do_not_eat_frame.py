import sys

from holopool.resources import BlockMemoryPool, BufferAvailableCondition
from support.allocators import MB
from support.apps import chain, pooled, run, sink

from holoscan.conditions import CountCondition


def compose(app):
    pool = BlockMemoryPool(app, "system", MB, 3)
    conditions = CountCondition(app, 50), BufferAvailableCondition(app, pool, MB)
    source = pooled(
        app, "source", "out", lambda tick: tick.emit({"": tick.empty(MB)}), pool, *conditions
    )
    add = pooled(app, "add", "in out", lambda tick: tick.emit({"": tick.receive()[""] + 1}), pool)
    chain(app, source, add, sink(app, lambda _: seen.append(1)))


seen = []
run(compose, sys.argv[1])
assert len(seen) == 50
