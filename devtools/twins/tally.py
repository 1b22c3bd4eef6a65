"""Figures over all the twins that ran under plain `run`, beside those under `python`."""

import statistics

from twins import counted
from twins.plan import MB
from twins.traits import THREADED

_pairs = {}  # by plan: the latest outcomes under `run` and under `python`


def add(plan, ours, stock):
    if ours.figures:
        _pairs[plan] = ours, stock


def lines():
    runs = [(plan, *pair) for plan, pair in _pairs.items()]
    shares = [counted.share_counted(*each) for each in runs if "allocated" in each[2].figures]
    if expected := sum(each[2] for each in shares):
        right, nameless = (sum(each[place] for each in shares) for place in (0, 1))
        yield (
            f"Of {expected / MB:,.0f} MB of device and pinned memory allocated in ticks, "
            f"{right / expected:.2%} was under the right operator, and {nameless / expected:.2%} "
            "was an estimate with no name."
        )
    for is_threaded, name in ((False, "the default"), (True, "a threaded")):
        some = [pair for plan, *pair in runs if plan.has(*THREADED) == is_threaded]
        caches = [(a.figures["cupy"], b.figures["cupy"]) for a, b in some if b.figures.get("cupy")]
        beyond = [(a.figures["resident"] - 1.1 * b.figures["resident"]) / MB for a, b in some]
        if some:
            yield (
                f"On {name} scheduler, CuPy's pool peaked as under python in "
                f"{sum(a == b for a, b in caches)} apps, lower in {sum(a < b for a, b in caches)} "
                f"and higher in {sum(a > b for a, b in caches)}. Resident memory beyond 1.1 of "
                f"python's: median {statistics.median(beyond):.1f} MB, most {max(beyond):.1f} MB."
            )
