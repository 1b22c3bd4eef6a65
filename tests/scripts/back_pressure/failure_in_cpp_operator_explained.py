import sys

from holopool.resources import BlockMemoryPool
from support.apps import chain, converting, run, sink


def compose(app):
    pool = BlockMemoryPool(app, "device", 1200, 2).share("camera")
    chain(app, *converting(app, pool, 9, pixels=int(sys.argv[2])), sink(app, kept.append))


kept = []
run(compose, sys.argv[1])
