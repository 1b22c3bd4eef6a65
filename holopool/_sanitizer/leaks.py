"""Finds the operators that held more and more memory until the end of a run."""

import math
from collections.abc import Iterator

from holopool import _core
from holopool._holders import holder_name
from holopool._sanitizer.findings import leak
from holopool._sanitizer.keepers import operators_keeping_arrays_of
from holopool._supervisor.growth import leaks_in
from holopool._supervisor.pools import RegisteredPool
from holopool._supervisor.results import Finding
from holopool._supervisor.run import Run

_BUFFERS_OF_A_TICK = 4


def find_leaks(pool: RegisteredPool, run: Run, engine: _core.Sanitizer) -> Iterator[Finding]:
    snapshot, ticks = pool.heap.snapshot(False), run.ticks()
    only_counted = pool.info.library if pool.info.is_counted else None
    for label, signs in leaks_in(snapshot, ticks).items():
        example = None if only_counted else engine.most_kept_by(label)
        # The example is of all the holder's memory, which may lie mostly in another pool.
        kinds = [each["kind"] for each in snapshot["subheaps"] if label in each["holders"]]
        is_from_here = example is not None and example.memory in kinds
        rows = [each["holders"][label] for each in snapshot["subheaps"] if label in each["holders"]]
        held = sum(row[0] for row in rows)
        # Frames that get larger raise the figures too, but they are few, and are let go at the end.
        few_buffers = _BUFFERS_OF_A_TICK * example.size if example else math.inf
        has_few_left = is_from_here or sum(row[2] for row in rows) <= _BUFFERS_OF_A_TICK
        signs = [
            sign
            for sign in signs
            if holder_name(sign.in_ticks_of) in ticks
            if sign.kept_buffers > _BUFFERS_OF_A_TICK
            or not (2 * held < sign.most <= few_buffers and has_few_left)
        ]
        example = example if is_from_here else None
        if not signs:
            continue
        growth, what = signs[0], example or only_counted
        keepers = operators_keeping_arrays_of(run.graph, label)
        for holder in keepers or [label]:
            yield leak(holder, growth.latest, growth.rises, growth.most, what, keepers != [])
