"""Arguments: "cuda" or "host", the first seed, how many, and optionally a share of the room."""

import sys

from holopool import OutOfMemoryError
from support.children import cuda_runtime
from support.graphs import run_graph
from support.processes import SCHEDULERS

cuda = cuda_runtime() if sys.argv[1] == "cuda" else None
first, count, share = int(sys.argv[2]), int(sys.argv[3]), float([*sys.argv, 1][4])
for seed in range(first, first + count):
    print("seed", seed, file=sys.stderr, flush=True)
    if cuda and cuda.name == "simulated":
        cuda.configure(seed)
    try:
        run_graph(seed, SCHEDULERS[seed % 3], cuda, share)
        print("delivered")
    except OutOfMemoryError as error:
        if share == 1 or "needs at least" not in str(error):
            raise
        print("explained")
