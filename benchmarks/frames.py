"""Frame time of whole apps with NumPy or CuPy. Each way has its own processes, in turn."""

import json
import statistics
import sys
from contextlib import ExitStack
from subprocess import PIPE, Popen

from benchmarks import measuring
from benchmarks.measuring import row
from support.processes import ROOT, environment

APP = ROOT / "benchmarks/frames_app.py"
WAYS = {
    "python": (APP, "plain"),
    "premade": (APP, "premade"),
    "pooled": (APP, "pooled"),
    "budget": ("-m", "holopool", "run", "--budget", "1GB", APP, "plain"),
    "run": ("-m", "holopool", "run", APP, "plain"),
}
# With another size from which NumPy's arrays are served.
_WITH_THRESHOLD = f"""
import runpy, holopool._memory.library_pools as pools
pools.LARGE_ARRAY = {{}}
runpy.run_path({str(APP)!r})
"""
for _name, _size in (("all served", 2048), ("all counted", 2**60)):
    WAYS[_name] = ("-m", "holopool", "run", "-c", _WITH_THRESHOLD.format(_size), "temporaries")
TURNS = 20


def frame_times(size, frames, processes, *ways, runtime="host"):
    """By way: the times, and a frame's context switches and CUDA calls.

    Turns are short, since a shared machine changes speed from one second to the next.
    """
    times, switches, calls = ({way: [] for way in ways} for _ in range(3))
    for _ in range(max(1, processes * measuring.ROUNDS // 100)):
        with ExitStack() as stack:
            apps = {way: stack.enter_context(_start(way, size, frames, runtime)) for way in ways}
            for app in apps.values():
                app.stdout.readline()  # the first turn only warms it up
            for _ in range(TURNS):
                for way, app in apps.items():
                    print(file=app.stdin, flush=True)
                    turn, count, calls[way] = json.loads(app.stdout.readline())
                    times[way] += turn
                    switches[way].append(count)
            for app in apps.values():
                _, errors = app.communicate("\n")
                assert not app.returncode, errors
    return times, {way: statistics.median(each) for way, each in switches.items()}, calls


def _start(way, size, frames, runtime):
    library = "numpy" if runtime == "host" else "cupy"
    command = map(str, (sys.executable, *WAYS[way], library, size, frames, TURNS + 1))
    pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
    return Popen(list(command), **pipes, text=True, env=environment(runtime))


def _row(title, peer, measured, sides, most=None, by="median"):
    times, switches, calls = ([figures[way] for way in sides] for figures in measured)
    return row(title, peer, "µs", *times, most, by, calls, switches)


def measure(cuda):
    runtime, library = (cuda.name, "CuPy") if cuda else ("host", "NumPy")
    is_simulated = runtime == "simulated"  # whose kernels run on the CPU, and would hide all else
    ways = ("run", "budget", "python", *["pooled"] * (not cuda))
    small = frame_times("4 KB", 100, 3 if is_simulated else 15, *ways, runtime=runtime)
    yield _row(f"Frame time under run, 4 KB, {library}", "python", small, ("run", "python"), 1.05)
    title = f"Frame time under --budget, 4 KB, {library}"
    yield _row(title, "python", small, ("budget", "python"), 1.15)
    if not cuda:
        title = "Frame time, two PooledOperators, 4 KB"
        yield _row(title, "plain operators", small, ("pooled", "python"), 1.1)
    for size, frames in () if is_simulated else (("1080p", 10), ("4K", 5)):
        large = frame_times(size, frames, 4, "run", "premade", "python", runtime=runtime)
        title = f"Frame time under run, {size} float32, {library}"
        for by, most in (("median", 1.05), ("p99", 1.2)):
            yield _row(title, "buffers made beforehand", large, ("run", "premade"), most, by)
            yield _row(title, "python", large, ("run", "python"), by=by)
