"""Sees each allocator and run of one process, and serves memory that has no pool of ours."""

import atexit
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import wrapt

from holopool import _core
from holopool._app import pytorch
from holopool._app.holoscan5 import is_holoscan_5
from holopool._app.options import Options
from holopool._app.recorder import Recorder
from holopool._app.tuned_sizes import TunedSizes
from holopool._config.heap_config import HeapConfig
from holopool._errors import ConfigError
from holopool._memory import libraries, sanitizing, supervision
from holopool._memory.allocator import Allocator
from holopool._memory.backend import count_devices
from holopool._memory.budget import Budget, make_cap, within
from holopool._memory.cupy_routes import serve_cupy_in_ticks
from holopool._memory.failures import FailureExplainer
from holopool._memory.info import AllocatorInfo
from holopool._trace.writer import TraceWriter


class Caretaker:
    """The supervisor under `run`, `tune` and `install`."""

    def __init__(self, options: Options, is_the_app: bool) -> None:
        self._options, self._is_the_app = options, is_the_app
        keys = ("unknown_readers", "sanitize", "sanitize_silence")
        self.overrides: Mapping[str, object] = {
            key: value for key in keys if (value := getattr(options, key))
        }
        self.arguments = options.arguments
        self.budget: Budget | None = None
        self.recorder = Recorder(options.folder, is_the_app)
        self.after_a_run: Callable[[], None] = lambda: None
        self.at_the_end: Callable[[], None] = lambda: None
        self._sizes = TunedSizes(options.config) if options.config else None
        self._composed: set[str] = set()
        self._heaps: dict[str, _core.Heap] = {}
        self._lock, self._runs, self._pid = threading.RLock(), 0, os.getpid()
        self._trace: TraceWriter | None = None
        if is_the_app:
            self._start_trace()

    def adjust(self, config: HeapConfig, keeps_limits: bool) -> HeapConfig:
        if self._options.raise_cap_on_failure:
            return replace(config.growing_from_nothing(), raise_cap_on_failure=True)
        if self._options.budget is None:
            return config
        with self._lock:
            if not self.budget:  # no sooner, since a share of the device needs a CUDA context
                cap = make_cap(self._options.budget, config.device or 0)
                self.budget = self.recorder.budget = Budget(cap)
        return within(self.budget.cap, config, keeps_limits)

    def configured(self, allocator: Allocator) -> None:
        if self._sizes:
            self._sizes.guess(allocator)
        self._record(allocator._info, allocator._heap)

    def composed(self, fragment: str, allocators: Sequence[Allocator]) -> None:
        is_first = self._is_the_app and fragment not in self._composed
        self._composed.add(fragment)
        for info in (allocator._info for allocator in allocators):
            info.identity = replace(info.identity, made_later=not is_first)
        try:
            if self._sizes:
                self._sizes.settle(fragment, allocators, is_first)
        except ConfigError:
            self.recorder.note_bad_config()
            raise
        for allocator in allocators:
            self._record(allocator._info, allocator._heap)

    def _record(self, info: AllocatorInfo, heap: _core.Heap) -> None:
        with self._lock:
            number = self.recorder.add_pool(info, heap)
            if self.budget:
                self.budget.add(number, heap, info.heap_config)
            if trace := self._start_trace():
                if self.budget and number == 1:
                    trace.add_budget(self.budget.cap)
                trace.add(number, info, heap)

    def watching(
        self, fragment: str, graph: Mapping[str, list[str]], watch: supervision.Run
    ) -> None:
        self.recorder.add_run(list(graph), watch)
        if self._trace:
            self._trace.add_graph(fragment, graph)

    def heap_for_cpp(self) -> _core.Heap:
        return self._heap("C++", libraries.for_cpp)

    def heap_for_cupy(self, makes_it: bool) -> _core.Heap | None:
        if "CuPy" in self._heaps or (makes_it and count_devices()[0]):
            return self._heap("CuPy", libraries.for_cupy)
        return None

    def run_begins(self) -> None:
        with self._lock:
            self._runs += 1
            if self._options.libraries and "NumPy" not in self._heaps:
                _core.serve_numpy_in_ticks(self._heap("NumPy", libraries.for_numpy))
        self.recorder.save()  # an operator may end the process in its first tick

    def run_ends(self) -> None:
        self.recorder.save(in_a_run=True)
        with self._lock:
            self._runs -= 1
            if self._runs:
                return
            for library in self._heaps.keys() - {"CuPy"}:
                self._heaps[library].stop()
        self.after_a_run()

    def measured(self, operator: Any) -> Callable[..., object] | None:
        if "torch" not in sys.modules:
            return None
        return pytorch.measured(operator.compute, lambda: self.recorder.torch[operator.name])

    def finish(self) -> None:
        if self._pid != os.getpid():  # forked with no word to Python
            return
        self._trace = None
        sanitizing.finish()
        if self._is_the_app or self.recorder.has_figures:
            self.recorder.finish()
        self.at_the_end()

    def _heap(
        self, library: str, describe: Callable[[Mapping[str, object]], AllocatorInfo]
    ) -> _core.Heap:
        if library not in self._heaps:
            with self._lock:
                if library not in self._heaps:
                    info = describe(self.overrides)
                    info.heap_config = self.adjust(info.heap_config, keeps_limits=False)
                    heap = _core.Heap(info.heap_config, FailureExplainer(info))
                    sanitizing.enrol(info, heap)
                    self._record(info, heap)
                    self._heaps[library] = heap
        return self._heaps[library]

    def _start_trace(self) -> TraceWriter | None:
        options = self._options
        if options.trace and not self._trace:
            path = options.trace + ("" if self._is_the_app else f".{os.getpid()}")
            self._trace = TraceWriter(Path(path), options.trace_limit, options.trace_keeps_latest)
            self._trace.add_command(options.arguments, options.config)
            self.recorder.note_trace(path, self._trace)
        return self._trace


def take_care(options: Options, is_the_app: bool) -> Caretaker:
    def begin(is_the_app: bool) -> Caretaker:
        caretaker = supervision.current = Caretaker(options, is_the_app)
        return caretaker

    def current() -> Caretaker:
        assert isinstance(supervision.current, Caretaker)
        return supervision.current

    first = begin(is_the_app)
    os.register_at_fork(after_in_child=lambda: begin(False))
    atexit.register(lambda: current().finish())
    _finish_before_a_bare_exit(lambda: current().finish())
    _word_config_errors_plainly()
    wrapt.register_post_import_hook(_take_over, "holoscan")
    if options.libraries:
        serve = functools.partial(
            serve_cupy_in_ticks,
            lambda makes_it: current().heap_for_cupy(makes_it),
            is_unused="cupy" not in sys.modules,
        )
        wrapt.register_post_import_hook(lambda _: serve(), "cupy")
    return first


def _take_over(holoscan: Any) -> None:
    if not is_holoscan_5(holoscan):
        # By name, since that module lies above this one, and imports Holoscan.
        importlib.import_module("holopool.resources._whole_app").take_over()


def take_care_if_asked() -> None:
    if options := Options.inherited():
        take_care(options, is_the_app=options.launcher == os.getppid())


def _finish_before_a_bare_exit(finish: Callable[[], None]) -> None:
    leave = os._exit

    @functools.wraps(leave)
    def finishing_exit(status: int) -> None:
        try:
            finish()
        finally:
            leave(status)

    setattr(os, "_exit", finishing_exit)  # noqa: B010


def _word_config_errors_plainly() -> None:
    usual = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        if isinstance(error, ConfigError):
            print(f"holopool: {error}", file=sys.stderr)
        else:
            usual(kind, error, traceback)

    sys.excepthook = hook
