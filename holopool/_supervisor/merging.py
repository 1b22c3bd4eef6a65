"""Joins the figures of several pools into one entry.

A library can have several at once: CuPy's device and pinned memory, what we serve and what we only
count, or exact figures and estimates. Users think of one library. Each peak becomes the sum of the
peaks. An app that is run many times has one pool after another, and each peak is then the largest.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from typing import TypeVar

from holopool._stats import HolderStats, Stats

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_Figures = TypeVar("_Figures", Stats, HolderStats)


def merged_by_key(
    pairs: Iterable[tuple[_Key, _Value]], merge: Callable[[_Value, _Value], _Value]
) -> dict[_Key, _Value]:
    result: dict[_Key, _Value] = {}
    for key, value in pairs:
        result[key] = merge(result[key], value) if key in result else value
    return result


def sum_of_stats(first: Stats, second: Stats) -> Stats:
    """The cap and the ratios are the first's."""
    holders: Mapping[str, HolderStats] = merged_by_key(
        [*first.holders.items(), *second.holders.items()], _sum_of_counts
    )
    largest_free = max(first.largest_free, second.largest_free)
    total = _sum_of_counts(first, second)
    return replace(total, limit=first.limit, largest_free=largest_free, holders=holders)


def stats_in_turn(first: Stats, later: Stats) -> Stats:
    """What the first still holds was there all through the later one's run."""

    def in_turn(one: HolderStats, other: HolderStats) -> HolderStats:
        peak = max(one.peak_in_use, one.in_use + other.peak_in_use)
        return replace(_sum_of_counts(one, other), peak_in_use=peak)

    total = sum_of_stats(first, later)
    hits = sum(each.cache_hit_rate * each.allocations for each in (first, later))
    return replace(
        total,
        peak_in_use=max(first.peak_in_use, first.in_use + later.peak_in_use),
        peak_reserved=max(first.peak_reserved, first.reserved + later.peak_reserved),
        cache_hit_rate=hits / max(1, total.allocations),
        holders=merged_by_key([*first.holders.items(), *later.holders.items()], in_turn),
    )


def _sum_of_counts(first: _Figures, second: _Figures) -> _Figures:
    names = [each.name for each in fields(first) if each.type is int]
    return replace(first, **{name: getattr(first, name) + getattr(second, name) for name in names})
