import sys

from support.allocators import MB
from support.apps import pooled, run

import holoscan.resources as stock
from holoscan.conditions import CountCondition


def compose(app):
    frames = stock.StreamOrderedAllocator(app, name="frames", **app.kwargs("a: b"))
    blocks = stock.BlockMemoryPool(app, storage_type=2, name="blocks", **app.kwargs("blocks"))

    def emit(tick):
        kept.append(tick.empty(MB))
        del kept[: -int(sys.argv[3])]
        blocks.empty(5000), blocks.empty(100)

    app.add_operator(
        pooled(app, "<script>$x$", "", emit, frames, CountCondition(app, int(sys.argv[2])))
    )


kept = []
run(compose, config=sys.argv[1])
