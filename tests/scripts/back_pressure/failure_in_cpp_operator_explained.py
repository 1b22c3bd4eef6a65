import sys

from holopool.resources import BlockMemoryPool
from support.apps import chain, ping, run, sink


def compose(app):
    pool = BlockMemoryPool(app, "system", 1024, 2).share("camera")
    chain(app, ping(app, pool, 9, size=int(sys.argv[2])), sink(app, kept.append))


kept = []
run(compose, sys.argv[1])
