"""Frame time of whole apps on the host, each way in processes of its own, taken in turn."""

import json

from benchmarks import measuring
from benchmarks.measuring import row
from support.processes import ROOT, python

APP = ROOT / "benchmarks/frames_app.py"
WAYS = {
    "python": (APP, "plain"),
    "premade": (APP, "premade"),
    "pooled": (APP, "pooled"),
    "run": ("-m", "holopool", "run", APP, "plain"),
}


def _times(size, frames, rounds, *ways):
    times = {way: [] for way in ways}
    for _ in range(max(2, rounds * measuring.ROUNDS // 100)):
        for way in ways:
            times[way] += json.loads(python(*WAYS[way], size, frames).stdout)
    return times


def measure(_):
    times = _times("4 KB", 1000, 30, "pooled", "run", "python")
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
    for size, frames in (("1080p", 100), ("4K", 30)):
        times, title = (
            _times(size, frames, 7, "run", "premade", "python"),
            f"Frame time under run, {size} float32",
        )
        for by, most in (("median", 1.05), ("p99", 1.2)):
            yield row(
                title, "buffers made beforehand", "µs", times["run"], times["premade"], most, by
            )
            yield row(title, "python", "µs", times["run"], times["python"], by=by)
