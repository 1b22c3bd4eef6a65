"""Frame time of whole apps on the host, each way in processes of its own, taken in turn."""

import json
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


def frame_times(size, frames, processes, *ways):
    """Turns are short, since a shared machine changes speed from one second to the next."""
    times = {way: [] for way in ways}
    for _ in range(max(1, processes * measuring.ROUNDS // 100)):
        with ExitStack() as stack:
            apps = {way: stack.enter_context(_start(way, size, frames)) for way in ways}
            for app in apps.values():
                app.stdout.readline()  # the first turn only warms it up
            for _ in range(TURNS):
                for way, app in apps.items():
                    print(file=app.stdin, flush=True)
                    times[way] += json.loads(app.stdout.readline())
            for app in apps.values():
                _, errors = app.communicate("\n")
                assert not app.returncode, errors
    return times


def _start(way, size, frames):
    command = map(str, (sys.executable, *WAYS[way], size, frames, TURNS + 1))
    return Popen(list(command), stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True, env=environment())


def measure(_):
    times = frame_times("4 KB", 100, 15, "pooled", "run", "python")
    plain = times["python"]
    yield row(
        "Frame time, two PooledOperators, 4 KB",
        "plain operators",
        "µs",
        times["pooled"],
        plain,
        1.1,
    )
    yield row("Frame time under run, 4 KB", "python", "µs", times["run"], plain, 1.05)
    for size, frames in (("1080p", 10), ("4K", 5)):
        times, title = (
            frame_times(size, frames, 4, "run", "premade", "python"),
            f"Frame time under run, {size} float32",
        )
        for by, most in (("median", 1.05), ("p99", 1.2)):
            yield row(
                title, "buffers made beforehand", "µs", times["run"], times["premade"], most, by
            )
            yield row(title, "python", "µs", times["run"], times["python"], by=by)
