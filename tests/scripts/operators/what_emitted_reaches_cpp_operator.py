import sys
from pathlib import Path

import numpy as np
import pytest

from support.apps import pooled, run, sink

from holoscan.conditions import CountCondition
from holoscan.operators import VideoStreamRecorderOp

grid = np.arange(200, dtype="uint8").reshape(10, 20)


def recorded(make, with_a_viewer=False):
    """How often the recording has the grid, and its left part."""

    def compose(app):
        source = pooled(
            app, "source", "out", lambda tick: tick.emit(make(tick)), None, CountCondition(app, 3)
        )
        app.add_flow(source, VideoStreamRecorderOp(app, directory=sys.argv[1], basename="out"))
        if with_a_viewer:
            app.add_flow(source, sink(app, viewed.append))

    run(compose)
    recording = Path(sys.argv[1], "out.gxf_entities").read_bytes()
    return recording.count(grid.tobytes()), recording.count(grid[:, :7].tobytes())


def buffer(tick):
    return tick._operator.allocator.from_array(grid)


viewed = []
assert recorded(lambda tick: {"padded": grid[:, :7], "buffer": buffer(tick)}) == (3, 3)
assert recorded(lambda tick: {"frame": np.frombuffer(grid.tobytes(), "uint8")}) == (3, 0)
assert recorded(lambda tick: {"frame": buffer(tick), "time": 1.5, "label": "a"}) == (3, 0)
assert recorded(buffer) == (3, 0)
assert recorded(lambda tick: grid[:, :7], with_a_viewer=True) == (0, 3)
assert np.array_equal(viewed, [grid[:, :7]] * 3)
with pytest.raises(TypeError, match=r"'count' is a int.*a port of its own"):
    recorded(lambda tick: {"frame": grid, "count": 3}, with_a_viewer=True)
with pytest.raises(TypeError, match="cannot hold this ndarray of bool"):
    recorded(lambda tick: {"mask": grid > 0})
