import sys

from holopool.resources import BlockMemoryPool, BufferAvailableCondition
from support.allocators import MB
from support.apps import chain, ping, pooled, run


def compose(app):
    pool = BlockMemoryPool(app, "system", MB, 1)
    first, second = (BufferAvailableCondition(app, pool, MB, 0.1, name) for name in "ab")
    chain(app, ping(app, pool, 1, first), pooled(app, "stage", "in", print, pool, second))


run(compose, sys.argv[1])
