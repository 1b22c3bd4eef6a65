import _thread

from holopool.resources import StreamOrderedAllocator
from support.apps import pooled, run

from holoscan.conditions import CountCondition


def compose(app):
    app.pool = StreamOrderedAllocator(app, release_threshold="0B")
    app.add_operator(
        pooled(
            app, "last", "", lambda tick: _thread.interrupt_main(), app.pool, CountCondition(app, 1)
        )
    )
    pools.append(app.pool)


pools = []
try:
    run(compose)
except KeyboardInterrupt:
    print("interrupted", pools[0].stats().reserved)
