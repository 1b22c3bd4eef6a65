"""What a trace costs: for each pair while it is written, and for the report on a long one."""

import contextlib
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import bounded, interleaved, row
from benchmarks.python_pairs import pair_on
from holopool._holders import holder_number
from holopool._trace.writer import TraceWriter
from support.allocators import GB, KB, MB, engine

EVENTS, HOLDERS = 10_000_000, 8
_READ = """
import pathlib, sys
from holopool._trace.reader import Trace
for _ in Trace(pathlib.Path(sys.argv[1])).chunks():
    pass
"""


@contextlib.contextmanager
def _traced(path):
    pool, writer = engine(device_memory_max_size="256MB", backend="host"), TraceWriter(path, GB)
    writer.add_pool(1, pool._info, pool._heap)
    yield pool
    writer.close()


def _write_a_long_trace(path):
    dice = random.Random(0)
    with _traced(path) as pool:
        holders = [pool._heap.share(holder_number(f"stage {n}")) for n in range(HOLDERS)]
        held = [None] * 4 * HOLDERS
        for _ in range(EVENTS // 2):
            slot = dice.randrange(len(held))
            held[slot] = holders[slot % HOLDERS].empty(KB << slot % 12)


def _seconds_of(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True)
    return time.perf_counter() - started


def measure(_):
    with tempfile.TemporaryDirectory() as folder:
        path, page = Path(folder, "run.trace"), Path(folder, "run.trace.html")
        with _traced(path) as pool:
            plain = engine(device_memory_max_size="256MB", backend="host")
            times = interleaved({"on": pair_on(pool, None), "off": pair_on(plain, None)})
        yield row("Python pair, traced", "ourselves, untraced", "ns", times["on"], times["off"], 2)

        _write_a_long_trace(path)
        started = time.perf_counter()
        report = subprocess.Popen([sys.executable, "-m", "holopool", "report", path])
        _, status, usage = os.wait4(report.pid, 0)
        if status:
            raise RuntimeError("holopool report failed")
        seconds = time.perf_counter() - started
        title, peer = "Report on ten million events, time", "one read of the trace"
        yield row(title, peer, "s", seconds, _seconds_of("-c", _READ, path), 3)
        yield row(title, "replay", "s", seconds, _seconds_of("-m", "holopool", "replay", path))
        for title, unit, figure, most in (
            ("memory", "MB", usage.ru_maxrss / KB, 1024),
            ("page", "MB", page.stat().st_size / MB, 5),
        ):
            yield bounded(f"Report on ten million events, {title}", unit, figure, most)
