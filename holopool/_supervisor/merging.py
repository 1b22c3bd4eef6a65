"""Joins the figures of one library's pools into one entry.

A library can have several: CuPy's device and pinned memory, what we serve and what we only count,
or exact figures and estimates. Users think of one library. Each peak becomes the sum of the peaks.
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


def _sum_of_counts(first: _Figures, second: _Figures) -> _Figures:
    names = [each.name for each in fields(first) if each.type is int]
    return replace(first, **{name: getattr(first, name) + getattr(second, name) for name in names})
