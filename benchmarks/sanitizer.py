"""Frame time of an unedited 1080p app under `run --sanitize`, and under `python`."""

import json

from benchmarks.measuring import row
from support.processes import ROOT, python

ROUNDS = 5
LAUNCHERS = {"sanitized": ("-m", "holopool", "run", "--sanitize"), "python": ()}
CASES = {"enhance": ("1080p, five stages", 30), "double": ("1080p, copy and double", 150)}


def measure(_):
    for pipeline, (title, frames) in CASES.items():
        times = {name: [] for name in LAUNCHERS}
        for _ in range(ROUNDS):
            for name, launcher in LAUNCHERS.items():
                run = python(*launcher, ROOT / "benchmarks/video_app.py", pipeline, frames)
                times[name] += json.loads(run.stdout)
        yield row(f"Frame time, sanitized, {title}", "python", "ms", *times.values(), 3)
