"""The types of the figures that the engine gives to Python.

native/python/snapshot.cpp builds these as plain dicts, and a test checks that the two agree. Sizes
are in bytes. A *label* is the number of a holder's name, from `holopool._holders`.
"""

from typing import TypedDict

from holopool._core import Cause, Kind


class SubheapSnapshot(TypedDict):
    """One kind of one allocator's memory. docs/api.md explains the fields that reach `Stats`."""

    kind: Kind
    limit: int
    in_use: int
    peak_in_use: int
    requested: int
    peak_requested: int
    pending: int
    set_aside: int
    reserved: int
    peak_reserved: int
    driver_reserved: int
    blocks: int
    peak_blocks: int
    largest_request: int
    largest_free: int
    largest_idle: int
    allocations: int
    allocations_at_peak: int
    frees: int
    failures: int
    waits: int
    system_calls: int
    cache_hits: int
    device_waits: int
    cap_raises: int
    # By label: the fields of `HolderStats`, and those of `PeakRises` and `Kept`.
    holders: dict[int, tuple[int, int, int, int]]
    waits_and_rises: dict[int, tuple[int, int, int, int, int]]
    kept: dict[int, tuple[list[int], int, int, int, int]]
    in_ticks: dict[int, tuple[int, int, int, int]]  # by label; the last four of `OperatorUse`
    allocated_by: dict[int, int]  # by label, the bytes that all its allocations asked for
    # By label, the frees that needed a fence because that operator may read on a private stream, or
    # because we could not follow the buffer through it. And the frees that waited for the device.
    unknown_for: dict[int, int]
    unseen_for: dict[int, int]
    device_waits_for: dict[int, int]
    hide_streams: list[int]  # the labels of operators with a stream that only a fence covers


class Snapshot(TypedDict):
    subheaps: list[SubheapSnapshot]
    peak_cached_in_ticks: int  # of counted memory: how much its cache grew by in ticks
    fences: int
    limit: int
    peak_in_use: int
    peak_reserved: int


class Shortage(TypedDict):
    """The moment at which a request failed, or had waited for long."""

    cause: Cause
    hopeless: bool  # no wait would help
    kind: Kind
    size: int
    waited: float  # seconds
    device: int
    device_available: int
    device_total: int
    awaited_operators: list[int]  # the labels of those whose streams it waits for
    snapshot: Snapshot
    shared: Snapshot | None  # of the whole budget, if that is what was full
