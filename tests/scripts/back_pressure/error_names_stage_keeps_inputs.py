import sys

import holopool
from holopool.resources import BlockMemoryPool, BufferAvailableCondition
from support.apps import chain, pooled, run


def compose(app):
    pool = BlockMemoryPool(app, "system", 1024, 3, on_exhausted="wait", wait_timeout=0.3)
    conditions = [BufferAvailableCondition(app, pool, 1024, 0.3)] * (sys.argv[2] == "condition")

    def keep(tick):
        kept.append(tick.receive())

    source = pooled(
        app, "source", "out", lambda tick: tick.emit({"frame": tick.empty(8)}), pool, *conditions
    )
    chain(app, source, pooled(app, "hoarder", "in", keep, pool))
    app.add_flow(source, pooled(app, "passer-by", "in", lambda tick: tick.receive(), pool))


kept = []
try:
    run(compose, sys.argv[1])
except holopool.OutOfMemoryError as error:
    print(error.holders, error.fix)
