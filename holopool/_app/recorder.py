"""Keeps a file of this process's results up to date, so that they outlast any way of ending."""

import _thread
import os
import pickle
import signal
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from holopool import _core
from holopool._app import pytorch
from holopool._core import Kind
from holopool._errors import CudaError
from holopool._holders import holder_names
from holopool._memory import sanitizing
from holopool._memory.budget import Budget
from holopool._memory.info import AllocatorInfo
from holopool._memory.supervision import Run
from holopool._report.results import SUFFIX, BudgetUse, ProcessResult, TorchUse
from holopool._stats import Snapshot, stats_of
from holopool._trace.writer import TraceWriter

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class Recorder:
    def __init__(self, folder: str, is_the_app: bool) -> None:
        self._path = Path(folder, f"{time.monotonic_ns():020}-{os.getpid()}")
        self._result = ProcessResult(os.getpid(), is_the_app)
        self._pools: dict[int, tuple[AllocatorInfo, str | None, _core.Heap]] = {}
        self._runs: list[tuple[Sequence[str], Run]] = []
        self._lock, self._has_thread = threading.RLock(), False
        self._numbers: dict[int, int] = {}
        self._trace: TraceWriter | None = None
        self._leaks: dict[int, tuple[str, ...]] = {}
        self.budget: Budget | None = None
        self.torch: defaultdict[str, TorchUse] = defaultdict(TorchUse)

    def add_pool(self, info: AllocatorInfo, heap: _core.Heap) -> int:
        """Returns its number, from 1."""
        _, config, _ = self._pools.get(id(info), (info, None, heap))
        config = os.path.abspath(info.config_path) if info.config_path else config
        self._pools[id(info)] = info, config, heap.observer()
        self._keep_saving()
        return self._numbers.setdefault(id(info), len(self._pools))

    def add_run(self, operators: Sequence[str], watch: Run) -> None:
        self._runs.append((operators, watch))
        self._keep_saving()

    @property
    def has_figures(self) -> bool:
        return bool(self._pools or self._runs)

    def note_trace(self, path: str, trace: TraceWriter) -> None:
        self._result.trace, self._trace = path, trace

    def note_bad_config(self) -> None:
        self._result.had_a_bad_config = True

    def finish(self) -> None:
        trace, self._trace = self._trace, None
        if trace:
            self.save()
            for number, figures in self._result.figures().items():
                trace.add_figures(number, figures)
            self._result.problems += filter(None, [trace.close()])
        self.save(is_final=True)

    def save(self, *, is_final: bool = False, in_a_run: bool = False) -> None:
        with self._lock:
            if self._result.is_final:
                return
            result, name_of = self._result, holder_names().__getitem__
            result.pools = [
                (_storable(info, config, name_of), _snapshot(heap, is_final))
                for info, config, heap in list(self._pools.values())
            ]
            result.ticks = [dict(zip(names, it.ticks(), strict=True)) for names, it in self._runs]
            result.torch, result.is_final = dict(self.torch), is_final
            if budget := self.budget:
                stats = stats_of(budget.cap.snapshot(), None, name_of)
                result.budget = BudgetUse(stats, budget.cap.counts(Kind.system), {**budget.pauses})
            if sanitizing.is_in_use():
                result.findings = sanitizing.findings()
            if trace := self._trace:
                self._trace_new_leaks(trace)
            if in_a_run or any(watch.is_running for _, watch in self._runs):
                self._measure_the_rest()
            if _core.write_file(str(self._path), pickle.dumps(result)):
                with suppress(OSError):  # who asked has gone, and taken the folder
                    self._path.replace(self._path.with_suffix(SUFFIX))

    def _trace_new_leaks(self, trace: TraceWriter) -> None:
        """A leak may well end with the process being killed."""
        for number, figures in self._result.figures().items():
            if figures.leaks != self._leaks.get(number, ()):
                self._leaks[number] = figures.leaks
                trace.add_figures(number, figures)

    def _measure_the_rest(self) -> None:
        """Only on devices that are in use, since asking another would make a context there."""
        ours = Counter(pytorch.reserved_by_device())
        for _, snapshot in self._result.pools:
            ours.update(snapshot["on_devices"])
        for device, reserved in ours.items():
            with suppress(CudaError):
                available, total = _core.device_memory(device)
                most = self._result.not_ours.get(device, 0)
                self._result.not_ours[device] = max(most, total - available - reserved)

    def _keep_saving(self) -> None:
        def loop() -> None:
            pause = _FIRST_PAUSE
            while not self._result.is_final:
                time.sleep(pause)
                self.save()
                pause = min(2 * pause, _LONGEST_PAUSE)

        if not self._has_thread:
            self._has_thread = True
            # The app neither sees this thread in `threading`, nor has a signal land on it.
            earlier = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            _thread.start_new_thread(loop, ())
            signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _storable(
    info: AllocatorInfo, config_path: str | None, name_of: Callable[[int], str]
) -> AllocatorInfo:
    config = replace(info.heap_config, shared=None)
    return replace(info, config_path=config_path, name_of=name_of, heap_config=config)


def _snapshot(heap: _core.Heap, thorough: bool) -> Snapshot:
    try:
        return heap.snapshot(thorough)
    except CudaError:  # the app has broken its context
        return heap.snapshot(False)
