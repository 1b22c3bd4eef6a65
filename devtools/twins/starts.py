"""Checks that an app gives the same output, table and findings however it is started."""

import functools
from dataclasses import replace

from twins import runs
from twins.traits import APP_RULES, STARTS, THREADED, WORKERS, is_valid, without

_COLUMNS = ("peak_in_use", "allocations_per_frame", "growing")
_MOST_RUNS = 6


def differences(plan, cuda_runtime="simulated", seed=0):
    """A line for each figure that a way of starting changes from a plain `run()`.

    Threads would make peaks differ from run to run, so the app has only one worker. A few peaks
    still do, since CuPy keeps a staging buffer until the device has read it. So where two starts
    differ, both run again, until each figure has had the same value under both.
    """
    plan = without(plan, (*APP_RULES, *THREADED, *WORKERS))

    @functools.cache
    def figures(traits, _attempt):
        app = replace(plan, traits=traits)
        return _figures_of(runs.run(app, "sanitize", cuda_runtime, seed, TWIN_WORKERS="1"))

    def compare(start):
        # Holoscan gives a fragment no scheduler but this one, so the plain run gets it too.
        plain = ("EventBased",) if start == "RunsAsAFragment" else ()
        sides = (*plain, start), plain
        for count in range(1, _MOST_RUNS + 1):
            ours, theirs = ([figures(it, n) for n in range(count)] for it in sides)
            if not (lines := list(_never_alike(ours, theirs))):
                break
        return [f"{start}: {line}" for line in lines]

    if not figures((), 0)["completeness"]:
        return [f"a plain run was not seen whole: {figures((), 0)}"]
    starts = [start for start in STARTS if is_valid(replace(plan, traits=(start,)))]
    return [line for start in starts for line in compare(start)]


def _figures_of(outcome):
    figures = {
        "exit code": outcome.code,
        "output": tuple(outcome.output),
        "completeness": outcome.results.get("complete"),
    }
    for row in outcome.results.get("operators") or []:
        place = f"{row['operator']}'s {row['memory']} memory from {row['source']}"
        figures |= {f"{column} of {place}": row[column] for column in _COLUMNS}
    for found in outcome.results.get("findings") or []:
        figures[f"count of {found['kind']} by {found['operator']}"] = found["count"]
    return figures


def _never_alike(ours, theirs):
    """Only a peak, or a count of its rises, may vary. All else must be the same in every run."""
    for name in sorted({name for run in (*ours, *theirs) for name in run}):
        values, plain = ({run.get(name) for run in side} for side in (ours, theirs))
        may_vary = name.startswith(("peak_in_use", "count of leak")) and None not in values | plain
        if not values & plain or (len(values | plain) > 1 and not may_vary):
            yield f"its {name} is {values}, against {plain}"
