"""Runs an app, and counts its memory with no help from holopool.

Arguments: "ticks" or "totals", a file for the JSON, the app, and its arguments. "ticks" gives each
Python operator's bytes, by CuPy's hooks and tracemalloc. "totals" gives peaks and CUDA calls.
"""

import json
import resource
import runpy
import sys
import threading
import tracemalloc
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

import simulator

from holoscan.core import Operator

by_operator = {"NumPy": Counter(), "CuPy": Counter()}
one_at_a_time = threading.Lock()


def cupy_hook(name):
    if not (cupy := sys.modules.get("cupy")):
        return nullcontext()

    class Hook(cupy.cuda.MemoryHook):
        def malloc_postprocess(self, size, **_):
            by_operator["CuPy"][name] += size

    return Hook()


def count_ticks():
    make = Operator.__init__

    def counting_init(self, *arguments, **options):
        def counting_compute(*contexts, compute=self.compute):
            with one_at_a_time, cupy_hook(self.name):
                tracemalloc.clear_traces()
                compute(*contexts)
                by_operator["NumPy"][self.name] += tracemalloc.get_traced_memory()[1]

        self.compute = counting_compute
        make(self, *arguments, **options)

    Operator.__init__ = counting_init


def trace_from_the_first_operator():
    """So that imports do not count."""
    make = Operator.__init__

    def tracing_init(*arguments, **options):
        make(*arguments, **options)
        tracemalloc.start()

    Operator.__init__ = tracing_init


def main():
    mode, output = sys.argv[1:3]
    sys.argv = sys.argv[3:]
    if mode == "ticks":
        count_ticks()
    trace_from_the_first_operator()
    runpy.run_path(sys.argv[0], run_name="__main__")
    sim = simulator.load()
    totals = {"host_peak": tracemalloc.get_traced_memory()[1], "calls": sim.take_counts()}
    totals |= dict(zip(("cuda_bytes", "cuda_peak"), sim.bytes_allocated(), strict=True))
    totals["resident"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    cupy = sys.modules.get("cupy")
    totals["cupy_reserved"] = cupy.get_default_memory_pool().total_bytes() if cupy else 0
    Path(output).write_text(json.dumps(by_operator | totals))


if __name__ == "__main__":
    main()
