"""Rows of results, and interleaved timing."""

import gc
import resource
import textwrap
from time import perf_counter_ns

import numpy as np

FRAME_1080P = (1080, 1920, 3)
FRAME_BYTES = 1080 * 1920 * 3
ROUNDS, PAIRS_A_ROUND = 100, 2000
_RANKS = {"median": 50, "p99": 99, "p99.9": 99.9}


def row(measure, peer, unit, ours, theirs, most=None, by="median", calls=None, switches=None):
    """`ours` and `theirs` are samples or single figures. `most` is the target for their ratio.

    `calls` and `switches` are each side's CUDA calls and context switches, for one pair or frame.
    """
    ours, theirs = _summary(ours), _summary(theirs)
    ratio = ours[by] / theirs[by] if theirs[by] else None
    met = None if most is None else ours[by] <= most * theirs[by]
    names = {"measure": measure, "peer": peer, "unit": unit}
    return names | {
        "ours": ours,
        "theirs": theirs,
        "by": by,
        "ratio": ratio,
        "most": most,
        "met": met,
        "calls": calls if calls and None not in calls else None,
        "switches": switches,
    }


def bounded(measure, unit, figure, most):
    """A row with no peer, whose target is in the figure's own unit."""
    return row(measure, "", unit, figure, most, 1) | {"theirs": {}, "ratio": None, "most": most}


def context_switches():
    """Of all this process's threads, so far."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_nvcsw + usage.ru_nivcsw


def calls_of(cuda, contender, pairs=200):
    """CUDA calls for each warm pair. Only the simulator counts them, with its checks on."""
    if not cuda or cuda.name != "simulated":
        return None
    cuda.configure(devices=1)
    contender(pairs), cuda.take_counts(), contender(pairs)
    counts = cuda.take_counts()
    cuda.synchronize(), cuda.configure(devices=1, checks=False)
    return sum(count for name, count in counts.items() if name.startswith("cu")) / pairs


def _summary(samples):
    if np.isscalar(samples):
        return {"median": float(samples)}
    return {name: float(np.percentile(samples, rank)) for name, rank in _RANKS.items()}


def timed(statement, **names):
    """A contender that times each run of the statement, with no call around it."""
    source = f"""
        def contender(count, clock=clock, {", ".join(f"{name}={name}" for name in names)}):
            times = [0] * count
            for index in range(count):
                started = clock()
                {statement}
                times[index] = clock() - started
            return times
    """
    scope = names | {"clock": perf_counter_ns}
    exec(textwrap.dedent(source), scope)
    return scope["contender"]


def interleaved(contenders, nothing=None, pairs=PAIRS_A_ROUND, rounds=None):
    """Nanoseconds for each pair, by contender, less the median that `nothing` takes."""
    contenders = contenders | {None: nothing or timed("pass")}
    samples = {name: [] for name in contenders}
    gc.disable()
    for contender in contenders.values():
        contender(pairs)
    for _ in range(rounds or ROUNDS):
        for name, contender in contenders.items():
            samples[name].append(np.array(contender(pairs)))
    gc.enable()
    clock_cost = np.median(samples.pop(None))
    return {name: np.concatenate(times) - clock_cost for name, times in samples.items()}
