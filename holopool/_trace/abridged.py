"""A short stand-in for a long trace, on which to search for sizes.

A search replays the trace a dozen times. So for a long one it uses only the start, and the
stretches in which the pools were fullest. The size that it advises is then tried on the whole.
"""

import copy
from collections.abc import Iterator

import numpy as np

from holopool._core import TraceEvent as Event
from holopool._trace.needs import need_of
from holopool._trace.reader import RECORD, Records, Trace, selected

LONG_TRACE = 1_000_000  # events
_MOST_POOLS = 6  # whose own fullest stretches are kept


def abridged(trace: Trace) -> Trace | None:
    """None if the trace is short."""
    if trace.events < LONG_TRACE:
        return None
    if trace.abridgement is None:
        used = trace.servable_heaps.keys() & trace.kinds_used
        needs = sorted((need_of(trace, [each]) for each in used), key=lambda need: -need.bytes)
        fullest = {need.fullest_chunk for need in (need_of(trace, used), *needs[:_MOST_POOLS])}
        short = trace.abridgement = copy.copy(trace)
        short.only_chunks = list(_with_what_was_live(trace, {0, *fullest}))
        short.abridged_from, short.events = trace, sum(map(len, short.only_chunks))
    return trace.abridgement


def _with_what_was_live(trace: Trace, wanted: set[int]) -> Iterator[Records]:
    """Those chunks, each after the allocations and frees that lead from the last one to it."""
    skipped: list[Records] = [np.empty(0, RECORD)]
    for number, records in zip(range(max(wanted) + 1), trace.chunks(), strict=False):
        if number in wanted:
            yield _unpaired(np.concatenate(skipped))
            yield records
            del skipped[1:]
        else:
            skipped.append(_unpaired(records))


def _unpaired(records: Records) -> Records:
    """The allocations whose frees are not among these records, and the other way round."""
    event = records["event"]
    records = selected(records, (event == Event.allocate) | (event == Event.free))
    keys = records["heap"].astype(np.int64) << 32 | records["serial"]
    in_order = np.sort(keys)
    is_paired = np.zeros(len(keys) + 1, bool)
    is_paired[1:-1] = in_order[1:] == in_order[:-1]
    return selected(records, np.isin(keys, in_order[~(is_paired[1:] | is_paired[:-1])]))
