"""Sends this process's results to the collector often enough that no way of ending loses much.

They go at the start and the end of each run, at exit, and at least once a second in between. A
process that has no pool and no run sends nothing, unless it is the app itself.
"""

import os
import threading
import time
from contextlib import suppress

from holopool._supervisor import channel
from holopool._supervisor.pools import RegisteredPool
from holopool._supervisor.results import ProcessResult
from holopool._supervisor.run import Run, Subscriber
from holopool._supervisor.supervisor import supervisor

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0  # seconds
_MOST_SHARE_OF_TIME = 0.01


class Reporter(Subscriber):
    def __init__(self, hosts_the_collector: bool = False) -> None:
        """Under `install` the collector is in this process, and reads `latest` directly."""
        self._start_afresh()
        self._sends = not hosts_the_collector

    def _start_afresh(self) -> None:
        self.latest: ProcessResult | None = None
        self._sender = f"{time.monotonic_ns():020}-{os.getpid()}"
        self._lock, self._sends = threading.RLock(), True
        self._has_thread = self._has_ended = False

    def forked(self) -> None:
        self._start_afresh()

    def pool_configured(self, pool: RegisteredPool) -> None:
        self._keep_reporting()

    def run_began(self, run: Run) -> None:
        self._keep_reporting()
        self._report()  # an operator may end the process in its first tick

    def run_ended(self, run: Run) -> None:
        self._report()

    def verdict_changed(self) -> None:
        self._keep_reporting()
        self._report()

    def process_ends(self) -> None:
        if supervisor.is_the_app or self._has_thread:
            self._report(is_final=True)

    def _report(self, *, is_final: bool = False) -> None:
        with self._lock:
            # The final results stand, unless a run begins even after them.
            self._has_ended = is_final or (self._has_ended and not supervisor.runs_under_way)
            result = supervisor.results(self._has_ended)
            self.latest = result
            self._send(result)

    def _send(self, result: ProcessResult) -> None:
        if self._sends:
            channel.send(supervisor.options.collector, self._sender, result)

    def _keep_reporting(self) -> None:
        def loop() -> None:
            pause = _FIRST_PAUSE
            time.sleep(pause)
            while not self._has_ended:
                started = time.thread_time()
                self._report()
                # A report holds the GIL, for a time that grows with the number of pools.
                least = (time.thread_time() - started) / _MOST_SHARE_OF_TIME
                time.sleep(pause := min(max(2 * pause, least), _LONGEST_PAUSE))

        if not self._has_thread:
            self._has_thread = True
            # The collector must know of this process, in case it is killed before its first report.
            self._send(ProcessResult(os.getpid(), supervisor.is_the_app))
            with suppress(RuntimeError):  # no thread can start while Python exits
                channel.start_hidden_thread(loop)
