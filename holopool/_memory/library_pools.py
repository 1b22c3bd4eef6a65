"""The pools that serve what an unedited app does not ask any allocator of ours for.

There is one each for NumPy's arrays, CuPy's arrays, and the allocators that C++ operators make for
themselves. Each is made when it is first needed, has no cap, and serves only in ticks.
"""

import sys
import threading
from dataclasses import replace

import wrapt

from holopool import _core
from holopool._config.allocator_info import AllocatorInfo
from holopool._config.heap_config import HeapConfig
from holopool._config.identity import Identity
from holopool._config.schemas import UNBOUNDED
from holopool._core import Kind
from holopool._cudart import count_devices
from holopool._libraries import numpy
from holopool._libraries.cupy import memory as cupy_memory
from holopool._memory.failures import FailureExplainer
from holopool._supervisor.run import Run, Subscriber
from holopool._supervisor.supervisor import supervisor

_OWN_SETTINGS: dict[str, dict[str, object]] = {
    "C++": {},
    "NumPy": {"unknown_readers": "sync"},
    "CuPy": {"unknown_readers": "trust"},  # its streams share no memory, so need no ordering
}


class LibraryPools(Subscriber):
    def __init__(self) -> None:
        self.forked()

    def forked(self) -> None:
        self._heaps: dict[str, _core.Heap] = {}
        self._lock = threading.RLock()

    def serve_cupy_on_import(self) -> None:
        is_fresh = "cupy" not in sys.modules
        wrapt.register_post_import_hook(
            lambda _: cupy_memory.serve_in_ticks(self._heap_for_cupy, is_fresh), "cupy"
        )

    def run_began(self, run: Run) -> None:
        with self._lock:
            if supervisor.options.libraries and run.graph.is_watched and "NumPy" not in self._heaps:
                numpy.serve_in_ticks(self.heap("NumPy"))

    def run_ended(self, run: Run) -> None:
        """CuPy keeps its cache between runs, so its pool does too."""
        with self._lock:
            for library in () if supervisor.is_running else self._heaps.keys() - {"CuPy"}:
                self._heaps[library].stop()

    def heap(self, library: str) -> _core.Heap:
        with self._lock:
            if library not in self._heaps:
                info = describe(library)
                info.heap_config = supervisor.adjust(info.heap_config, keeps_limits=False)
                heap = _core.Heap(info.heap_config, FailureExplainer(info))
                supervisor.register(info, heap, owner=self)
                self._heaps[library] = heap
            return self._heaps[library]

    def _heap_for_cupy(self, makes_it: bool) -> _core.Heap | None:
        if heap := self._heaps.get("CuPy"):
            return heap
        return self.heap("CuPy") if makes_it and count_devices()[0] else None


def describe(library: str) -> AllocatorInfo:
    settings = UNBOUNDED.complete(supervisor.options.overrides | _OWN_SETTINGS[library])
    cuda = library == "CuPy" or (library == "C++" and count_devices()[0] > 0)
    config = with_library_caching(library, UNBOUNDED.heap_config(settings, cuda=cuda))
    return AllocatorInfo(Identity(UNBOUNDED.name, library), {}, settings, config, library=library)


def with_library_caching(library: str | None, config: HeapConfig) -> HeapConfig:
    """CuPy and NumPy both split any slab for a request, and CuPy keeps all that it has taken."""
    subheaps = config.subheaps
    if library == "CuPy":
        subheaps = tuple(
            replace(each, release_threshold=_core.UNLIMITED, keeps_slabs=True)
            for each in subheaps
            if each.kind == Kind.device
        )
    if library in ("CuPy", "NumPy"):
        subheaps = tuple(replace(each, splits_any_slab=True) for each in subheaps)
    return replace(config, subheaps=subheaps)


library_pools = LibraryPools()
