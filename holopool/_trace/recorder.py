"""Records a process's trace, as a subscriber to its supervisor.

The file is begun with the first pool, so an app that fails before then leaves an earlier trace as
it was. A trace that cannot be written never stops the app: the results say what happened.
"""

import os
from pathlib import Path

from holopool._supervisor.pools import RegisteredPool
from holopool._supervisor.results import ProcessResult, Results
from holopool._supervisor.run import Run, Subscriber
from holopool._supervisor.supervisor import supervisor
from holopool._trace.writer import TraceWriter

_GROWTH = 1.05


class TraceRecorder(Subscriber):
    def __init__(self) -> None:
        self.forked()

    def forked(self) -> None:
        self._path: str | None = None  # set once we have tried to begin the file
        self._writer: TraceWriter | None = None
        self._problem: str | None = None
        self._is_closed = False
        self._leaks: dict[int, tuple[str, ...]] = {}  # as last written, by pool
        self._total = 0  # as last written

    def pool_configured(self, pool: RegisteredPool) -> None:
        if writer := self._begin():
            writer.add_pool(pool.number, pool.info, pool.heap)

    def run_began(self, run: Run) -> None:
        if run.graph.is_watched and (writer := self._begin()):
            writer.add_graph(run.graph)
        elif self._is_closed:
            supervisor.note_coverage_gap(
                "a run began as the process exited, and is not in the trace"
            )

    def add_results(self, result: ProcessResult) -> None:
        result.trace = self._path
        if self._problem:
            result.notes.append(self._problem)
        # A leak may well end with the process being killed, so it is written at once.
        writer = self._writer
        for pool in result.pools:
            if writer and pool.peaks.leaks != self._leaks.get(pool.number, ()):
                self._leaks[pool.number] = pool.peaks.leaks
                writer.add_peaks(pool.number, pool.peaks)
        # So is a total that has grown, in case the process dies.
        if writer and (total := sum(each.total for each in result.totals)) > _GROWTH * self._total:
            self._total = total
            writer.add_usage(result.totals, Results([result]).operators)

    def process_ends(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            result = supervisor.results()
            for pool in result.pools:
                writer.add_peaks(pool.number, pool.peaks)
            writer.add_usage(result.totals, Results([result]).operators)
            self._problem, self._is_closed = writer.close(), True

    def _begin(self) -> TraceWriter | None:
        options = supervisor.options
        if options.trace and not self._path:
            self._path = options.trace + ("" if supervisor.is_the_app else f".{os.getpid()}")
            try:
                writer = TraceWriter(
                    Path(self._path), options.trace_limit, options.trace_keeps_latest
                )
            except OSError as error:
                self._problem = f"{self._path} cannot be written: {error.strerror}"
                return None
            writer.add_command(options.arguments, options.config)
            if supervisor.budget:
                writer.add_budget(supervisor.budget.cap)
            self._writer = writer
        return self._writer
