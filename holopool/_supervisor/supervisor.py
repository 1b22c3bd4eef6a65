"""The one object in a process that knows its options, its pools, its runs and its results.

It exists from the import of holopool. Until `run`, `tune` or `install` gives it options, it changes
no pool's settings and keeps nothing of a pool or run that has gone.
"""

import itertools
import logging
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from holopool import _core
from holopool._config.allocator_info import AllocatorInfo
from holopool._config.heap_config import HeapConfig
from holopool._errors import ConfigError
from holopool._supervisor import channel, patches
from holopool._supervisor.budget import Budget, within
from holopool._supervisor.graph import Graph
from holopool._supervisor.measure import measure_pool
from holopool._supervisor.options import Options
from holopool._supervisor.past_pools import PastPools, Rows
from holopool._supervisor.pools import Configurable, RegisteredPool
from holopool._supervisor.results import GraphEntry, PoolResult, ProcessResult
from holopool._supervisor.run import Run, Subscriber
from holopool._supervisor.tuned_sizes import TunedSizes


@dataclass(frozen=True)
class _History:
    """The runs of a process. It is replaced whole at each change, so reading it takes no lock."""

    running: tuple[Run, ...] = ()
    ended: int = 0
    # By operator, over the runs that have ended: all of its ticks, and the most in one run.
    total_ticks: Counter[str] = field(default_factory=Counter)
    most_ticks: Counter[str] = field(default_factory=Counter)
    graph: dict[str, GraphEntry] = field(default_factory=dict)  # by operator

    def after(self, run: Run) -> "_History":
        ticks, rest = run.ticks(), tuple(each for each in self.running if each is not run)
        total = self.total_ticks.copy()
        total.update(ticks)  # unlike `+`, this keeps an operator that never ticked
        most = self.most_ticks | Counter(ticks)
        return _History(rest, self.ended + 1, total, most, self.graph | run.graph_entries())


class Supervisor:
    def __init__(self) -> None:
        self.options = Options()
        self.is_the_app = True  # as opposed to a process that the app started
        self._may_claim = False
        self._subscribers: list[Subscriber] = []
        self._tuned_sizes: TunedSizes | None = None
        self._start_afresh()
        os.register_at_fork(after_in_child=self._after_fork)

    def _start_afresh(self) -> None:
        self.budget: Budget | None = None
        self.config_error: ConfigError | None = None  # why we stopped a run, or the process
        self._pools: dict[int, RegisteredPool] = {}  # by the id of their info
        self._numbers = itertools.count(1)
        self._history = _History()
        self._past = PastPools()  # pools move here from `_pools` once their run has ended
        self._rows = Rows()
        self._fragments_composed: set[str] = set()
        self._coverage_gaps: list[str] = []
        self._said: set[str] = set()
        self._has_a_failed_run = self._is_exiting = False
        self._pid, self._lock = os.getpid(), threading.RLock()

    def _after_fork(self) -> None:
        inherited = self._pools
        self._start_afresh()
        if self.options.is_whole_app:
            self.is_the_app = False
        else:  # with no results to keep apart, the parent's pools are the child's too
            self._pools = inherited
        self._tell(lambda subscriber: subscriber.forked())

    def take_options(self, options: Options, is_the_app: bool) -> None:
        self._may_claim = options.starts_a_program
        self._tuned_sizes = TunedSizes(options.config) if options.config else None
        self.options, self.is_the_app = options, is_the_app

    def _claim_to_be_the_app(self) -> None:
        """Under a script or an executable, the app is the first process with a pool or a run."""
        with self._lock:
            if self._may_claim:
                self._may_claim = False
                self.is_the_app = channel.claim_to_be_the_app(self.options.collector)

    def refuse(self, reason: str) -> ConfigError | None:
        """For a process that cannot be served.

        Returns the error that must stop it, if it is the app. Any other goes on as it would alone.
        """
        self._claim_to_be_the_app()
        if not self.is_the_app:
            self.note_coverage_gap(f"process {os.getpid()} was left alone: {reason}")
            return None
        self.config_error = ConfigError(reason)
        return self.config_error

    def subscribe(self, *subscribers: Subscriber) -> None:
        """They hear of each event in the order in which they subscribed."""
        self._subscribers += subscribers

    def _tell(self, event: Callable[[Subscriber], None]) -> None:
        """A fault in one subscriber must not break the app, nor pass for a clean result."""
        for subscriber in self._subscribers:
            try:
                event(subscriber)
            except Exception as error:
                self.note_coverage_gap(f"holopool's {type(subscriber).__name__} failed: {error!r}")

    # Pools.

    def adjust(self, config: HeapConfig, keeps_limits: bool) -> HeapConfig:
        """A pool's config, as `tune` or `--budget` changes it."""
        if self.options.is_tuning:
            return replace(config.growing_from_nothing(), raise_cap_on_failure=True)
        if self.options.budget is None:
            return config
        return within(self.make_budget(config.device or 0).cap, config, keeps_limits)

    def make_budget(self, device: int = 0) -> Budget:
        """Not before the first pool or run, since a share of the device needs a CUDA context."""
        assert self.options.budget
        with self._lock:
            self.budget = self.budget or Budget(self.options.budget, device)
            return self.budget

    def register(
        self, info: AllocatorInfo, heap: _core.Heap | _core.CountedMemory, owner: object
    ) -> None:
        """Call it for a new pool, and after each change. The pool is alive as long as `owner`."""
        self._claim_to_be_the_app()
        with self._lock:
            if id(info) in self._past.pools:
                self._recall_past_pools()
            if id(info) not in self._pools:
                is_alive = weakref.ref(owner, lambda _: self._forget(info))
                number = next(self._numbers)
                self._pools[id(info)] = RegisteredPool(number, info, heap, is_alive)
            pool = self._pools[id(info)]
            if self.budget:
                self.budget.add(pool)
            self._tell(lambda subscriber: subscriber.pool_configured(pool))

    def _recall_past_pools(self) -> None:
        self._pools = self._past.pools | self._pools
        self._past = PastPools()
        if budget := self.budget:
            for pool in self._pools.values():
                budget.add(pool)

    def _set_past_pools_aside(self) -> None:
        if not self.options.is_whole_app:
            return
        if self._past.has_changed():
            self._recall_past_pools()
        ended = list(filter(PastPools.can_take, self.pools))
        self._past = self._past.plus(
            ended,
            lambda pool: self._measure(pool, self._history, True),
            keeps_them_apart=bool(self.options.trace),  # which has figures for each pool
        )
        for pool in ended:
            del self._pools[id(pool.info)]
        if self.budget:
            self.budget.remove(ended)

    def _forget(self, info: AllocatorInfo) -> None:
        if not self.options.is_whole_app:
            self._pools.pop(id(info), None)

    @property
    def pools(self) -> list[RegisteredPool]:
        """Those of runs that have ended may be left out."""
        return list(self._pools.values())

    @property
    def has_pools(self) -> bool:
        return bool(self._pools)

    def guess_tuned_sizes(self, pool: Configurable) -> None:
        if self._tuned_sizes:
            self._tuned_sizes.guess(pool)

    def match_tuned_sizes(self, fragment: str, pools: Sequence[Configurable]) -> None:
        """For a fragment's new pools, once their identities say which operators they were given."""
        self._claim_to_be_the_app()
        is_first = self.is_the_app and fragment not in self._fragments_composed
        self._fragments_composed.add(fragment)
        for pool in pools:
            pool._info.identity = replace(pool._info.identity, made_later=not is_first)
        try:
            if self._tuned_sizes:
                self._tuned_sizes.apply_final_match(fragment, pools, is_first)
        except ConfigError as error:
            self.config_error = error
            raise
        with self._lock:
            for pool in pools:
                self._rows.give_one_to(pool._info)

    # Runs.

    @property
    def runs_under_way(self) -> int:
        return len(self._history.running)

    @property
    def runs(self) -> Sequence[Run]:
        """Those that are under way."""
        return self._history.running

    def begin_run(self, graph: Graph) -> Run:
        self._claim_to_be_the_app()
        run = Run(graph)
        with self._lock:
            self._history = replace(self._history, running=(*self._history.running, run))
            self._set_past_pools_aside()
        self._tell(lambda subscriber: subscriber.run_began(run))
        return run

    def end_run(self, run: Run, succeeded: bool) -> None:
        """Ending a run a second time does nothing."""
        with self._lock:
            if run not in self._history.running:
                return
            run.pipeline.end()
            self._history = self._history.after(run)
            self._has_a_failed_run |= not succeeded
        self._tell(lambda subscriber: subscriber.run_ended(run))
        if self._is_exiting:
            self.end_process()

    def note_coverage_gap(self, what_happened: str) -> None:
        """Record a part of the app that we could not watch, so that it never passes for clean."""
        if what_happened not in self._coverage_gaps:
            self._coverage_gaps.append(what_happened)
            if not self.options.is_whole_app:  # so no summary will say it
                logging.getLogger("holopool").warning("holopool: %s", what_happened)
            self.note_new_verdict()

    def say_once(self, message: str) -> None:
        """For something that the app has just tried, and that cannot work under our options."""
        if message not in self._said:
            self._said.add(message)
            logging.getLogger("holopool").warning("holopool: %s", message)

    def note_new_verdict(self) -> None:
        self._tell(lambda subscriber: subscriber.verdict_changed())

    # Results.

    def results(self, is_final: bool = False) -> ProcessResult:
        """It takes no lock, since a signal's handler may end the process from inside `register`."""
        history = so_far = self._history
        for run in history.running:
            so_far = so_far.after(run)
        result = ProcessResult(
            self._pid,
            self.is_the_app,
            is_final=is_final,
            is_running=bool(history.running),
            runs=so_far.ended,
            ticks=dict(so_far.total_ticks),
            most_ticks=dict(so_far.most_ticks),
            graph=so_far.graph,
            pools=self._measure_all(so_far, is_final),
            budget=self.budget.result() if self.budget else None,
            is_watch_on=patches.is_watch_on(),
            has_a_failed_run=self._has_a_failed_run,
            config_entries=self._tuned_sizes.entries_in_use() if self._tuned_sizes else [],
            config_error=str(self.config_error) if self.config_error else None,
        )
        self._tell(lambda subscriber: subscriber.add_results(result))
        result.coverage_gaps += self._coverage_gaps
        return result

    def _measure_all(self, runs: _History, is_final: bool) -> list[PoolResult]:
        # A pool that is moving joins one of the two before it leaves the other.
        pools, past = dict(self._pools), self._past
        pools |= self._pools
        if past.has_changed():
            return [self._measure(it, runs, is_final) for it in (past.pools | pools).values()]
        present = (pool for key, pool in pools.items() if key not in past.pools)
        return [
            *(row.with_rates_over(runs.total_ticks) for row in past.rows),
            *(self._measure(pool, runs, is_final) for pool in present),
        ]

    def _measure(self, pool: RegisteredPool, runs: _History, thorough: bool) -> PoolResult:
        return measure_pool(
            pool, runs.most_ticks, runs.total_ticks, thorough, self.options.is_tuning
        )

    def end_process(self) -> None:
        if self._pid == os.getpid():  # or else C code has forked, with no word to Python
            self._is_exiting = True
            self._tell(lambda subscriber: subscriber.process_ends())


supervisor = Supervisor()
