import sys
import threading

from holopool.resources import BufferAvailableCondition, StreamOrderedAllocator
from support.allocators import MB
from support.apps import chain, ping, run, sink


def compose(app):
    waits = sys.argv[2] == "wait"
    app.pool = pool = StreamOrderedAllocator(
        app, "16MB", "32MB", on_exhausted="wait" if waits else "raise", wait_timeout=20
    )
    conditions = [] if waits else [BufferAvailableCondition(app, pool, 1_229_760)]
    chain(app, ping(app, pool, 120, *conditions, size=1_229_760), sink(app, hold, capacity=100))


def hold(message):
    # The greedy scheduler lets no queue build up, so the sink's work ends on a timer.
    threading.Timer(0.3, lambda held: held.clear(), [message]).start()
    seen.append(1)


seen = []
stats = run(compose, sys.argv[1]).pool.stats()
assert (len(seen), stats.failures) == (120, 0)
assert 28 * MB < stats.peak_in_use <= stats.peak_reserved <= 32 * MB, stats
