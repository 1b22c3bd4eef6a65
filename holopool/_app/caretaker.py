"""Sees each allocator and run of one process, and serves memory that has no pool of ours."""

import atexit
import functools
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import wrapt

from holopool import _core
from holopool._app import libraries, pytorch
from holopool._app.options import Options
from holopool._app.recorder import Recorder
from holopool._config.heap_config import HeapConfig
from holopool._errors import ConfigError
from holopool._memory import supervision
from holopool._memory.backend import count_devices
from holopool._memory.cupy_routes import serve_cupy_in_ticks
from holopool._memory.info import AllocatorInfo
from holopool._trace.sizing import without_caps
from holopool._trace.writer import TraceWriter


class Caretaker:
    """The supervisor under `run`, `tune` and `install`."""

    def __init__(self, options: Options, is_the_app: bool) -> None:
        self._options, self._is_the_app = options, is_the_app
        policy = options.unknown_readers
        self.overrides: Mapping[str, object] = {"unknown_readers": policy} if policy else {}
        self.recorder = Recorder(options.folder, is_the_app)
        self.after_a_run: Callable[[], None] = lambda: None
        self.at_the_end: Callable[[], None] = lambda: None
        self._heaps: dict[str, _core.Heap] = {}
        self._lock, self._runs, self._pid = threading.RLock(), 0, os.getpid()
        self._trace: TraceWriter | None = None
        if is_the_app:
            self._start_trace()

    def adjust(self, config: HeapConfig) -> HeapConfig:
        return without_caps(config) if self._options.lifts_caps else config

    def configured(self, info: AllocatorInfo, heap: _core.Heap) -> None:
        with self._lock:
            number = self.recorder.add_pool(info, heap)
            if trace := self._start_trace():
                trace.add(number, info, heap)

    def watching(self, operators: Sequence[str], watch: _core.Watch) -> None:
        self.recorder.add_run(operators, watch)

    def heap_for_cpp(self) -> _core.Heap:
        return self._heap("C++", lambda: libraries.for_cpp(self.overrides))

    def heap_for_cupy(self, makes_it: bool) -> _core.Heap | None:
        if "CuPy" in self._heaps or (makes_it and count_devices()[0]):
            return self._heap("CuPy", libraries.for_cupy)
        return None

    def run_begins(self) -> None:
        with self._lock:
            self._runs += 1
            if self._options.libraries and "NumPy" not in self._heaps:
                _core.serve_numpy_in_ticks(self._heap("NumPy", libraries.for_numpy))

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
        trace, self._trace = self._trace, None
        if self._is_the_app or self.recorder.has_figures:
            self.recorder.finish(trace.close() if trace else None)
        self.at_the_end()

    def _heap(self, library: str, make: Callable[[], libraries.Served]) -> _core.Heap:
        if library not in self._heaps:
            with self._lock:
                if library not in self._heaps:
                    info, heap = make()
                    self.configured(info, heap)
                    self._heaps[library] = heap
        return self._heaps[library]

    def _start_trace(self) -> TraceWriter | None:
        if self._options.trace and not self._trace:
            path = self._options.trace + ("" if self._is_the_app else f".{os.getpid()}")
            self._trace = TraceWriter(Path(path), self._options.trace_limit)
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
    # By name, since that module lies above this one, and imports Holoscan.
    wrapt.register_post_import_hook("holopool.resources._whole_app:take_over", "holoscan")
    if options.libraries:
        serve = functools.partial(
            serve_cupy_in_ticks,
            lambda makes_it: current().heap_for_cupy(makes_it),
            is_unused="cupy" not in sys.modules,
        )
        wrapt.register_post_import_hook(lambda _: serve(), "cupy")
    return first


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
