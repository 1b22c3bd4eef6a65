import sys

import torch

from holopool.resources import StreamOrderedAllocator
from support.apps import run

from holoscan.conditions import CountCondition
from holoscan.core import Operator


class Step(Operator):
    def compute(self, *_):
        with pools[0].use_for_torch():
            sums.append(float(torch.ones(1 << 20, device="cuda").sum()))


def compose(app):
    pools.append(StreamOrderedAllocator(app, "0B", "256MB"))
    for name in "ab":
        app.add_operator(Step(app, CountCondition(app, 100), name=name))


pools, sums = [], []
app = run(compose, sys.argv[1])
stats = pools[0].stats()
assert sums == [1 << 20] * 200
# Each of at most two PyTorch pools has a segment for large tensors and one for small.
assert 1 <= stats.allocations <= 4 and stats.frees == 0, stats
