from holopool.resources import BlockMemoryPool
from support.apps import chain, ping, run, sink

from holoscan.conditions import MemoryAvailableCondition


def compose(app):
    pool = BlockMemoryPool(app, "system", "1KB", 5)
    enough = MemoryAvailableCondition(app, allocator=pool, min_blocks=2)
    chain(app, ping(app, pool, 50, enough), sink(app, kept.append))


kept = []
app = run(compose)
print(len(kept))
