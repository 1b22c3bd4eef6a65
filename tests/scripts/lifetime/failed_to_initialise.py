"""A run fails before any allocator has started, and then another app is run."""

import contextlib
import gc

from holopool.resources import UnboundedAllocator
from support.apps import chain, ping, run, sink

from holoscan.core import Operator


class Broken(Operator):
    def initialize(self):
        raise RuntimeError("no camera")


for _ in range(3):
    with contextlib.suppress(RuntimeError):
        run(lambda app: app.add_operator(Broken(app, UnboundedAllocator(app))))
    gc.collect()
run(
    lambda app: chain(app, ping(app, UnboundedAllocator(app), 1), sink(app, lambda _: print("ran")))
)
