"""Decides who allocates the memory that an unedited app does not ask any allocator of ours for.

We count all of it, and serve only what we improve: NumPy's large arrays, and the allocators that
C++ operators make for themselves. A budget or the sanitizer must have every block in its hands, so
under those we serve CuPy and all of NumPy's arrays too. docs/run.md has the table. Each pool here
is made when it is first needed, has no cap of its own, and serves only in ticks.
"""

import sys
import threading
from dataclasses import replace
from typing import Any

import wrapt

from holopool import _core
from holopool._config.allocator_info import AllocatorInfo
from holopool._config.heap_config import HeapConfig, SubheapConfig
from holopool._config.identity import Identity
from holopool._config.schemas import UNBOUNDED
from holopool._config.sizes import KB
from holopool._core import Counted, Kind
from holopool._cudart import count_devices
from holopool._libraries import cuda_calls, numpy
from holopool._libraries.cupy import counting as cupy_counting
from holopool._libraries.cupy import pinned as cupy_pinned
from holopool._libraries.cupy import serving as cupy_serving
from holopool._memory.failures import FailureExplainer
from holopool._supervisor import patches
from holopool._supervisor.results import ProcessResult
from holopool._supervisor.run import Run, Subscriber
from holopool._supervisor.supervisor import supervisor

# From this size on, malloc may give an array's pages back to the OS and fault them in again, and
# our pool is no slower. `make bench ARGS=threshold` measures that.
LARGE_ARRAY = 128 * KB
_RELEASE_DELAY = 1.0  # seconds, for a library's system memory

LIBRARY_SETTINGS: dict[str, dict[str, object]] = {
    "NumPy": {"unknown_readers": "sync"},
    "CuPy": {"unknown_readers": "trust"},  # its streams share no memory, so need no ordering
}
_LIBRARY_OF = {
    Counted.numpy: "NumPy",
    Counted.cupy: "CuPy",
    Counted.cupy_pinned: "CuPy",
    Counted.cuda: "CUDA",
    Counted.cuda_estimate: "CUDA",
}


class LibraryPools(Subscriber):
    def __init__(self) -> None:
        self._cupy_in_use_before_us: Any = None
        self._has_own_cupy_allocator = False
        self._device: str | None = None
        self.forked()

    def forked(self) -> None:
        self._heaps: dict[tuple[str, Kind | None], _core.Heap] = {}
        self._has_begun, self._lock = False, threading.RLock()

    def install(self) -> None:
        cuda_calls.hook_allocations()
        if supervisor.options.libraries and patches.CUPY_COUNTING.is_allowed:
            self._cupy_in_use_before_us = sys.modules.get("cupy")
            wrapt.register_post_import_hook(self._hook_cupy, "cupy")

    def _hook_cupy(self, cupy: Any) -> None:
        try:
            default = None
            if supervisor.options.why_libraries_are_served:
                default = cupy_serving.DefaultPoolStandIn(cupy, self._heap_for_cupy).install()
            cupy_counting.count_arrays(cupy, default, self._note_apps_own_allocator)
            cupy_pinned.count_pinned_memory(cupy)
            if supervisor.options.sanitize:
                cupy_pinned.serve_in_ticks(cupy, lambda: self._heap_for_cupy(True, Kind.pinned))
        except (AttributeError, ValueError) as error:  # a CuPy that is built differently
            supervisor.note_coverage_gap(f"CuPy's arrays cannot be counted or served ({error})")

    def _note_apps_own_allocator(self) -> None:
        self._has_own_cupy_allocator = True
        if option := supervisor.options.why_libraries_are_served:
            supervisor.say_once(
                f"the app gave CuPy an allocator of its own, which stays in charge. {option} "
                "cannot cover the arrays that come from it"
            )

    def add_results(self, result: ProcessResult) -> None:
        result.has_own_cupy_allocator = self._has_own_cupy_allocator
        result.device = self._device

    def run_began(self, run: Run) -> None:
        with self._lock:
            if not run.graph.is_watched:
                return
            if not self._has_begun:
                self._has_begun = True
                self._begin_counting()
            if supervisor.runs_under_way == 1:
                _core.forget_estimates()

    def _begin_counting(self) -> None:
        has_a_device, options = count_devices()[0] > 0, supervisor.options
        self._device = _core.device_name(0) if has_a_device else None
        wanted = [Counted.cuda] * has_a_device
        if options.libraries:
            self._serve_numpy()
            wanted.append(Counted.numpy)
        # An estimate would take the libraries' memory for the operators' own, were it not counted.
        if options.libraries and has_a_device:
            wanted += [Counted.cupy, Counted.cupy_pinned, Counted.cuda_estimate]
            if self._cupy_in_use_before_us:
                cupy_counting.count_what_was_cached_earlier(self._cupy_in_use_before_us)
            _core.begin_estimates()
        for whose in wanted:
            supervisor.register(_describe_counted(whose), _core.CountedMemory(whose), owner=self)

    def _serve_numpy(self) -> None:
        if supervisor.options.why_libraries_are_served:
            return numpy.serve_in_ticks(self.heap("NumPy"), smallest=0)
        # Its figures reach the results as a part of NumPy's counted memory.
        info = describe("NumPy")
        heap = self._heaps["NumPy", None] = _core.Heap(info.heap_config, FailureExplainer(info))
        numpy.serve_in_ticks(heap, LARGE_ARRAY)

    def run_ended(self, run: Run) -> None:
        """CuPy keeps its cache between runs, so its pools do too."""
        with self._lock:
            for (library, _), heap in self._heaps.items():
                if library != "CuPy" and not supervisor.runs_under_way:
                    heap.stop()

    def heap(self, library: str, only: Kind | None = None) -> _core.Heap:
        with self._lock:
            if (library, only) not in self._heaps:
                info = describe(library, only)
                if not info.is_outside_budget:
                    info.heap_config = supervisor.adjust(info.heap_config, keeps_limits=False)
                heap = _core.Heap(info.heap_config, FailureExplainer(info))
                supervisor.register(info, heap.observer(), owner=self)
                self._heaps[library, only] = heap
            return self._heaps[library, only]

    def _heap_for_cupy(self, makes_it: bool, kind: Kind = Kind.device) -> _core.Heap | None:
        if heap := self._heaps.get(("CuPy", kind)):
            return heap
        return self.heap("CuPy", kind) if makes_it and count_devices()[0] else None


def describe(library: str, only: Kind | None = None) -> AllocatorInfo:
    """`only` leaves out the other kinds of memory."""
    is_cupys_pinned = only == Kind.pinned
    own_settings = {} if is_cupys_pinned else LIBRARY_SETTINGS.get(library, {})
    settings = UNBOUNDED.complete(supervisor.options.overrides | own_settings)
    cuda = library != "NumPy" and count_devices()[0] > 0
    config = with_library_caching(library, UNBOUNDED.heap_config(settings, cuda=cuda))
    subheaps = tuple(each for each in config.subheaps if only in (None, each.kind))
    info = AllocatorInfo(
        Identity(UNBOUNDED.name, library), {}, settings, replace(config, subheaps=subheaps)
    )
    return replace(info, library=library, is_outside_budget=is_cupys_pinned)


def _describe_counted(whose: Counted) -> AllocatorInfo:
    info = describe(_LIBRARY_OF[whose])
    would_be_served = whose in (Counted.numpy, Counted.cupy)
    # Where a heap serves the library, all that is left to count is what that heap did not serve.
    is_served_already = bool(supervisor.options.why_libraries_are_served)
    is_estimate = whose == Counted.cuda_estimate
    return replace(
        info,
        identity=replace(info.identity, name=info.name + " (estimate)" * is_estimate),
        is_counted=True,
        is_estimate=is_estimate,
        is_outside_budget=is_served_already or not would_be_served,
    )


def with_library_caching(library: str | None, config: HeapConfig) -> HeapConfig:
    """CuPy keeps all that it has taken, whereas `free` gives large arrays back at once."""

    def as_the_library(subheap: SubheapConfig) -> SubheapConfig:
        if library == "CuPy":
            return replace(subheap, release_threshold=_core.UNLIMITED)
        if library and subheap.kind == Kind.system:
            return replace(subheap, release_delay=_RELEASE_DELAY)
        return subheap

    return replace(config, subheaps=tuple(map(as_the_library, config.subheaps)))


library_pools = LibraryPools()
