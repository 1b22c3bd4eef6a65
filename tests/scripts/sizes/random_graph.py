"""One random pipeline under a budget. Arguments as for pipeline/random_graphs.py."""

import sys

from holopool import OutOfMemoryError
from support.children import cuda_runtime
from support.graphs import run_graph
from support.processes import SCHEDULERS

cuda = cuda_runtime() if sys.argv[1] == "cuda" else None
seed, share = int(sys.argv[2]), float([*sys.argv, 1][4])
try:
    run_graph(seed, SCHEDULERS[seed % 3], cuda, share, under_a_budget=True)
    print("delivered")
except OutOfMemoryError as error:
    if share == 1 or "needs at least" not in str(error):
        raise
    print("explained")
