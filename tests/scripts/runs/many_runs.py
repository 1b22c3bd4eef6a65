"""Builds and runs one app many times. Prints how many pools were measured in the last run.

Arguments: how many runs, and "again" to use the first run's pool once more at the end, or "keeps"
for each run to keep a buffer.
"""

import sys
from unittest.mock import patch

from holopool._supervisor import supervisor
from support.apps import chain, ping, run, sink

from holoscan.resources import UnboundedAllocator

apps, measured = [], set()


def compose(app):
    app.pool = UnboundedAllocator(app, name="frames")
    app.kept = app.pool.empty(2**20) if "keeps" in sys.argv else None
    chain(app, ping(app, app.pool, 5, size=4096 if len(apps) == 1 else 1024), sink(app))


def measure(pool, *arguments, stock=supervisor.measure_pool):
    measured.update([pool.number] * (not pool.info.library))
    return stock(pool, *arguments)


with patch.object(supervisor, "measure_pool", measure):
    for _ in range(int(sys.argv[1])):
        measured.clear()
        apps.append(run(compose))
    print(len(measured), file=sys.stderr)
if "again" in sys.argv:
    apps[0].pool.empty(8192)
