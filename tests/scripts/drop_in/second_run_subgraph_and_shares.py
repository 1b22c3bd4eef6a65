from holopool.resources import RMMAllocator, StreamOrderedAllocator
from support.allocators import MB
from support.apps import chain, ping, run, sink

from holoscan.core import Subgraph


class Branch(Subgraph):
    def compose(self):
        pools.append(StreamOrderedAllocator(self, name="inner"))
        chain(self, ping(self, pools[-1], 5), sink(self))


def compose(app):
    Branch(app, "branch")
    pools.append(RMMAllocator(app, name="shared"))
    for name in "abc":
        chain(app, ping(app, pools[-1].share(name), 4, name=name), sink(app, name=f"to_{name}"))
    chain(app, ping(app, pools[-1], 3), sink(app))


pools = []
app = run(compose)
first_run_calls = [pool.stats().system_calls for pool in pools]
app.run()
assert first_run_calls == [pool.stats().system_calls for pool in pools[:2]]
for pool in pools:
    stats = pool.stats(pool.memory_kinds[0])
    assert stats.in_use == 0 and stats.reserved <= 4 * MB < stats.peak_reserved, stats
    counts = sorted(
        (name, each.allocations) for name, each in stats.holders.items() if each.allocations
    )
    print(pool.name, pool.memory_kinds[0], counts)
