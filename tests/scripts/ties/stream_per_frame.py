"""A sink makes a non-blocking stream for each frame. Prints the costs of each quarter."""

import json
import sys
from pathlib import Path

import cupy

import simulator
from holopool.resources import BlockMemoryPool
from support.apps import chain, ping, run, sink

FRAMES, sim, quarters, seen = int(sys.argv[1]), simulator.load(), [], [0]


def read(message):
    with cupy.cuda.Stream(non_blocking=True):
        cupy.from_dlpack(message["tensor"])
    seen[0] += 1
    if seen[0] % (FRAMES // 4) == 0:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        calls = sim.take_counts()
        quarters.append(
            {
                "events recorded": calls["cudaEventRecord"],
                "calls": calls.total(),
                "live objects": sim.library.simLiveObjects(),
                "resident MB": pages / 256,
            }
        )


run(lambda app: chain(app, ping(app, BlockMemoryPool(app, 1, 1024, 4), FRAMES), sink(app, read)))
print(json.dumps(quarters))
