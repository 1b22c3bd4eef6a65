"""Connects the engine's sanitizer to the supervisor.

The engine finds overruns and bad writes by itself, at the end of each tick. This module tells it
who receives each output, answers its questions about Python operators, and logs each new finding
once.
"""

import functools
import logging
import threading
from dataclasses import replace
from typing import Any

from holopool import _core
from holopool._holders import holder_name
from holopool._sanitizer.findings import describe_finding
from holopool._sanitizer.leaks import leak_finder
from holopool._sanitizer.readers import Question, Readers
from holopool._supervisor.pools import RegisteredPool
from holopool._supervisor.results import Finding, ProcessResult
from holopool._supervisor.run import Run, Subscriber
from holopool._supervisor.silence import is_silenced
from holopool._supervisor.supervisor import supervisor


class Sanitizer(Subscriber):
    """It does nothing until a pool has `sanitize` set."""

    def __init__(self) -> None:
        self._is_in_use = False
        self._lock = threading.RLock()
        self._readers: dict[Run, Readers] = {}
        self._unfollowed: dict[str, set[int]] = {}  # by the reason, the labels of their senders
        self._logged: set[tuple[object, ...]] = set()
        self._silenced: set[str] = set()
        self._parents_counts: dict[tuple[object, ...], int] = {}  # of its findings, at a fork

    @functools.cached_property
    def engine(self) -> _core.Sanitizer:
        self._is_in_use = True
        return _core.Sanitizer.instance(self._log_new_findings, self._can_read)

    def pool_configured(self, pool: RegisteredPool) -> None:
        if pool.info.heap_config.sanitize and self.engine:
            self._silenced.update(pool.info.settings.get("sanitize_silence") or ())

    def run_began(self, run: Run) -> None:
        if not (_core.is_sanitizing() and run.graph.is_watched):
            return
        self._readers[run] = Readers(run.graph)
        for node in run.graph.nodes:
            self.engine.set_outputs(node.label, node.outputs)

    def run_ended(self, run: Run) -> None:
        if self._readers.pop(run, None):
            self._check_everything()

    def _can_read(self, fields: tuple[Any, ...]) -> _core.Certainty:
        question = Question(*fields)
        for readers in list(self._readers.values()):
            if question.writer in readers.operators and question.reader in readers.operators:
                return readers.can_read(question)
        return _core.Certainty.no

    def note_unfollowed(self, why: str) -> None:
        """For a frame that the running operator sends, and that we cannot check."""
        self._unfollowed.setdefault(why, set()).add(_core.running_operator())

    def add_results(self, result: ProcessResult) -> None:
        if not self._is_in_use:
            return
        result.findings = self._findings()
        if silenced := len(self._findings(with_silenced=True)) - len(result.findings):
            result.notes.append(f"{silenced:,} of the sanitizer's findings were silenced")
        for why, labels in list(self._unfollowed.items()) if supervisor.options.sanitize else ():
            names = sorted(map(holder_name, labels.copy()))
            others = f" and {len(names) - 3:,} more" * (len(names) > 3)
            senders = ", ".join(map(repr, names[:3])) + others
            result.notes.append(f"the sanitizer could not follow some frames of {senders}: {why}")

    def process_ends(self) -> None:
        self._check_everything()

    def forked(self) -> None:
        self._readers, self._logged, self._lock = {}, set(), threading.RLock()
        self._parents_counts = {}
        if self._is_in_use:
            self._parents_counts = {found.key: found.count for found in self._findings()}

    def _check_everything(self) -> None:
        if self._is_in_use:
            self.engine.finish()
            self._log_new_findings()

    def _findings(self, *, with_silenced: bool = False) -> list[Finding]:
        leaks = list(leak_finder.in_sanitized_pools.values())
        found = [*map(describe_finding, self.engine.findings()), *leaks]
        return [
            replace(it, count=count)
            for it in found
            if with_silenced
            or not is_silenced(
                self._silenced, it.operator, it.kind, is_a_warning=it.severity != "error"
            )
            if (count := it.count - self._parents_counts.get(it.key, 0)) > 0
        ]

    def _log_new_findings(self) -> None:
        for found in self._findings():
            with self._lock:
                is_new = found.key not in self._logged
                self._logged.add(found.key)
            if is_new:
                level = logging.ERROR if found.severity == "error" else logging.WARNING
                logging.getLogger("holopool").log(
                    level, "holopool: %s %s: %s", found.kind, found.severity, found.message
                )
                supervisor.note_new_verdict()


sanitizer = Sanitizer()
