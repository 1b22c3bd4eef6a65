"""CPU time of generated apps under `run` and under `python`, from a quarter of the way to the end.

That leaves out start-up, and the first frames, in which CuPy loads its kernels.
"""

import itertools
import sys
from dataclasses import replace

import numpy as np

from benchmarks import measuring
from twins import runs
from twins.generate import draw
from twins.plan import MB
from twins.source import source_of

TWINS, MOST_FRAMES, MOST_TRAFFIC = 100, 200, 300 * MB
_TIMER = """
    import time
    times = []
    ON_FRAME.append(lambda: times.append(time.process_time()))
    App.main()
    print("seconds:", times[-1] - times[len(times) // 4] if len(times) > 8 else 0)
"""


def _seconds(plan, seed, launcher):
    source = source_of(plan).replace("\n    App.main()\n", _TIMER)
    outcome = runs.run_source(source, plan, launcher, seed=seed)
    assert outcome.code == 0, outcome.printed
    return float(outcome.lines("seconds:")[0])


def _ratio(seed):
    """None if too little of the app is in Python to time it."""
    plan = draw(seed)
    affordable = MOST_TRAFFIC // (plan.copies * sum(stage.size for stage in plan.stages))
    plan = replace(plan, frames=max(plan.frames, min(MOST_FRAMES // plan.copies, affordable)))
    ours, theirs = [], []
    # A busy machine only ever adds time, so an app that looks slow is tried again on both sides.
    while len(ours) < 4 and (not ours or min(ours) > 1.1 * min(theirs)):
        theirs.append(_seconds(plan, seed, []))
        if not theirs[-1]:
            return None
        ours.append(_seconds(plan, seed, ["-m", "holopool", "run"]))
    return min(ours) / min(theirs)


def measure(_):
    timed = ((ratio, seed) for seed in itertools.count() if (ratio := _ratio(seed)))
    found = sorted(itertools.islice(timed, TWINS * measuring.ROUNDS // 100))
    slowest = ", ".join(f"{seed}: {ratio:.2f}" for ratio, seed in found[::-1][:8])
    print(f"The slowest seeds are {slowest}", file=sys.stderr)
    ratios, title = [ratio for ratio, _ in found], f"CPU time of {len(found)} twins under run"
    yield measuring.bounded(f"{title}, the median", "times python's", np.median(ratios), 1.0)
    yield measuring.bounded(f"{title}, the worst", "times python's", max(ratios), 1.25)
