"""Finds the operators that held more and more memory until the end of a run."""

import math
from collections.abc import Iterator

from holopool import _core
from holopool._holders import holder_name
from holopool._sanitizer.findings import leak
from holopool._sanitizer.keepers import Keepers
from holopool._snapshot import Snapshot
from holopool._supervisor.graph import Graph
from holopool._supervisor.growth import Ticks, labels_that_may_leak, leaks_in
from holopool._supervisor.pools import RegisteredPool
from holopool._supervisor.results import Finding, ProcessResult
from holopool._supervisor.run import Run, Subscriber
from holopool._supervisor.supervisor import supervisor

_BUFFERS_OF_A_TICK = 4
_DEEP_QUEUE = 4  # messages


class LeakFinder(Subscriber):
    """It looks at every pool under `run`, and otherwise at those that have `sanitize` set."""

    def __init__(self) -> None:
        self.forked()

    def forked(self) -> None:
        # By operator and line. The sanitizer reports those of the pools that it checks.
        self._leaks: dict[tuple[str, str | None], Finding] = {}
        self.in_sanitized_pools: dict[tuple[str, str | None], Finding] = {}
        self._may_leak: set[str] = set()
        self._kept_by: dict[str, str] = {}

    def run_ended(self, run: Run) -> None:
        _core.settle_graph_temporaries()
        ticks, search = run.ticks(), Keepers(run.graph)
        for node in run.graph.nodes if supervisor.options.is_whole_app else ():
            keepers = search.of_arrays_under(node.label)
            if keepers and node.label not in keepers:
                self._kept_by[node.name] = holder_name(keepers[0])
        for pool in supervisor.pools if run.graph.is_watched else ():
            is_sanitized = pool.info.heap_config.sanitize
            is_wanted = is_sanitized or supervisor.options.is_whole_app
            if not is_wanted or pool.info.has_ended or not pool.is_alive():
                continue
            snapshot = pool.heap.snapshot(False)
            for label, most in labels_that_may_leak(snapshot, ticks):
                if not _may_be_a_backlog(label, most, snapshot, run.graph):
                    self._may_leak.add(self._kept_by.get(holder_name(label), holder_name(label)))
            for found in _leaks_in(pool, snapshot, run.graph, ticks, search):
                self._leaks[found.operator, found.line] = found
                if is_sanitized:
                    self.in_sanitized_pools[found.operator, found.line] = found

    def process_ends(self) -> None:
        for run in supervisor.runs:  # an operator may end the process
            self.run_ended(run)

    def add_results(self, result: ProcessResult) -> None:
        result.leaks += list(self._leaks.values())
        result.may_leak = sorted(self._may_leak)
        result.kept_by = dict(self._kept_by)


def _leaks_in(
    pool: RegisteredPool, snapshot: Snapshot, graph: Graph, ticks: Ticks, search: Keepers
) -> Iterator[Finding]:
    only_counted = pool.info.library if pool.info.is_counted else None
    for label, signs in leaks_in(snapshot, ticks).items():
        has_origins = pool.info.heap_config.sanitize and not only_counted
        example = _core.most_kept_by(label) if has_origins else None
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
        signs = [it for it in signs if not _may_be_a_backlog(label, it.most, snapshot, graph)]
        example = example if is_from_here else None
        if not signs:
            continue
        growth, what = signs[0], example or only_counted
        keepers = search.of_arrays_under(label)
        for holder in keepers or [label]:
            frame = growth.latest if holder == label else ticks[holder_name(holder)]
            yield leak(holder, frame, growth.rises, growth.most, what, keepers != [])


def _may_be_a_backlog(label: int, most: int, snapshot: Snapshot, graph: Graph) -> bool:
    """A deep queue may take all of a short run to fill. Unlike a leak, it is empty at the end."""
    own = [at for at, node in enumerate(graph.nodes) if node.label == label]
    after = sum(graph.nodes[at].queue_room for at in own)
    before = max((it.queue_room for it in graph.nodes if set(own) & set(it.next)), default=0)
    room = held = at_first = 0
    for subheap in (each for each in snapshot["subheaps"] if label in each["in_ticks"]):
        _, made, received, _ = subheap["in_ticks"][label]
        room += made * (after + 2) * (after >= _DEEP_QUEUE)
        room += received * (max(before, after) + 2) * (max(before, after) >= _DEEP_QUEUE)
        held += subheap["holders"][label][0]
        at_first += min(subheap["kept"][label][0]) if label in subheap["kept"] else 0
    return 2 * (held - at_first) < most - at_first <= room


leak_finder = LeakFinder()
