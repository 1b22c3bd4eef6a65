import sys
from pathlib import Path

import numpy as np

from holopool.resources import UnboundedAllocator
from support.apps import chain, pooled, run

from holoscan.conditions import CountCondition
from holoscan.operators import VideoStreamRecorderOp

grid = np.arange(200, dtype="uint8").reshape(10, 20)


def compose(app):
    pool = UnboundedAllocator(app)

    def emit(tick):
        return tick.emit({"padded": grid[:, :7], "buffer": pool.from_array(grid), **extra})

    recorder = VideoStreamRecorderOp(app, directory=sys.argv[1], basename="out")
    chain(app, pooled(app, "source", "out", emit, pool, CountCondition(app, 3)), recorder)


extra = {}
run(compose)
recording = Path(sys.argv[1], "out.gxf_entities").read_bytes()
print(recording.count(grid.tobytes()), recording.count(grid[:, :7].tobytes()))
extra = {"count": 3}
try:
    run(compose)
except TypeError as error:
    print(error)
