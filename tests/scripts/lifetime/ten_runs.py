"""Runs one app ten times, and prints what its pools then reserve."""

import sys

from holopool.resources import BlockMemoryPool, StreamOrderedAllocator
from support.apps import chain, ping, run, sink


def compose(app):
    if sys.argv[1] == "blocks":
        pools.append(BlockMemoryPool(app, sys.argv[2], "16MB", 4))
    else:
        pools.append(StreamOrderedAllocator(app, "64MB"))
    chain(app, ping(app, pools[-1], 3), sink(app, kept.append))


pools, kept = [], []
app = run(compose)
for _ in range(9):
    kept.clear()  # after the end of their run
    app.run()
kept.clear()
assert [pool.stats().peak_reserved for pool in pools] == [64 << 20] * 10
print(sum(pool.stats().reserved for pool in pools) >> 20)
