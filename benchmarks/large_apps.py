"""Apps with large messages, large graphs or many runs, under holopool and under `python`."""

import json

import numpy as np

from benchmarks import measuring
from benchmarks.measuring import bounded, row
from support.processes import ROOT, python

RUN = ("-m", "holopool", "run")
BUDGET = (*RUN, "--budget", "1GB")
GRAPHS = {
    "100 sources": ("sources", 100, 20),
    "60 sources of dicts": ("dicts", 60, 15),
    "150 sources with a pool each": ("pools", 150, 20),
}
# Each at a usual size, and then at ten times that.
GROWTH = {
    "sources": ("sources", (40, 20), (400, 20)),
    "pools": ("pools", (40, 20), (400, 20)),
    "stages": ("stages", (40, 20), (400, 20)),
    "frames": ("sources", (4, 500), (4, 5000)),
}


def _result(launcher, *arguments):
    return json.loads(python(*launcher, ROOT / "benchmarks/large_app.py", *arguments).stdout)


def _in_turn(*commands):
    """For each command, each figure's median."""
    rounds = [[_result(*each) for each in commands] for _ in range(1 + measuring.ROUNDS // 25)]
    return [
        {name: float(np.median([each[name] for each in side])) for name in side[0]}
        for side in zip(*rounds, strict=True)
    ]


def _messages():
    rounds = [[_result(each, "receipts") for each in (RUN, ())] for _ in range(3)]
    for message in rounds[0][0]:
        more = [np.median(ours[message]) - np.median(theirs[message]) for ours, theirs in rounds]
        yield bounded(f"Time added to a receive of {message}", "µs", np.median(more), 20)


def _graphs():
    for title, arguments in GRAPHS.items():
        sides = _in_turn((BUDGET, *arguments), ((), *arguments))
        seconds, switches = ([side[name] for side in sides] for name in ("seconds", "switches"))
        yield row(f"CPU time, {title}, --budget", "python", "s", *seconds, 1.5, switches=switches)


def _growth():
    """Against python's own growth, since Holoscan's costs do not all grow in proportion."""
    for title, (case, *sizes) in GROWTH.items():
        sides = _in_turn(*((way, case, *size) for way in (BUDGET, ()) for size in sizes))
        for name, what in (("seconds", "CPU time"), ("resident", "Peak memory")):
            ours, theirs = (large[name] / usual[name] for usual, large in (sides[:2], sides[2:]))
            measure = f"{what} at ten times the {title}, --budget"
            yield row(measure, "the same under python", "times", ours, theirs, 1.25)


def _runs():
    seconds = 1e3 * np.array(_result(RUN, "runs", 400))
    yield row(
        "CPU time of the last 40 of 400 runs",
        "the first 40",
        "ms",
        seconds[-40:],
        seconds[:40],
        1.1,
    )


def _halvings():
    times = _result((*RUN, "--budget", "96MB"), "halvings", 96)
    yield bounded("A failure under a budget, with nothing in flight", "ms", np.median(times), 5)


def measure(_):
    for rows in (_messages, _graphs, _growth, _runs, _halvings):
        yield from rows()
