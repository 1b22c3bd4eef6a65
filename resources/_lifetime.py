"""The start and the end of a run, and what must stay alive around them."""

import atexit
import weakref
from collections.abc import Callable
from typing import Any

from holopool import ConfigError, CudaError, OutOfMemoryError, _core
from holopool._memory import transfers
from holopool._memory.failures import FailureExplainer, describe_holders
from holopool._memory.info import AllocatorInfo
from holopool._stats import stats_of
from holopool.resources._executor import leave_executor_to_its_app, take_executor_until_it_runs
from holopool.resources._watch import end_watch, start_watch

_LONGEST_LATE_RELEASE = 0.25  # seconds

# Dropping a C++ operator's tensor after its app has gone crashes inside Holoscan.
_apps_with_tensors_out: list[tuple[_core.Heap, object]] = []


class Lifetime:
    """The fragment owns this. The component, which outlives both, refers to it weakly."""

    def __init__(self, resource: Any, fragment: Any, info: AllocatorInfo, heap: _core.Heap) -> None:
        # A C++ operator keeps only the C++ half of its allocator alive.
        self._resource = resource
        self._fragment = weakref.ref(fragment)
        self._info, self._heap = info, heap
        self._has_run = self._replaced = False
        lifetimes = vars(fragment).setdefault("_holopool_lifetimes", [])
        # A second run composes again, and the first run's components are started again too.
        for earlier in lifetimes:
            earlier._replaced |= earlier._has_run and earlier._resource.name == resource.name
        self._is_share = any(earlier._info is info for earlier in lifetimes)
        lifetimes.append(self)
        take_executor_until_it_runs(fragment)

    def callbacks(self) -> tuple[Callable[[], bool], Callable[[], bool]]:
        return weak_callback(self._start), weak_callback(self._stop)

    def _start(self) -> bool:
        self._has_run, self._info.has_ended = True, self._replaced
        leave_executor_to_its_app(self._fragment())
        _let_go_of_finished_apps()
        try:
            if not self._replaced:
                start_watch(self._fragment())
                self._heap.start()
        except (ConfigError, CudaError, OutOfMemoryError) as error:
            end_watch(self._fragment())  # what fails to start is never stopped
            FailureExplainer(self._info).log_failure(error)
            return False
        return True

    def _stop(self) -> bool:
        end_watch(self._fragment())
        self._info.has_ended = True
        if self._heap.cpp_blocks():
            fragment = self._fragment()
            owners = (fragment, getattr(fragment, "application", None))
            _apps_with_tensors_out.append((self._heap, owners))
        try:
            if not self._is_share and not self._replaced:
                self._list_holders()
            self._heap.stop()
        except CudaError as error:
            FailureExplainer(self._info).log_failure(error)
        return True

    def _list_holders(self) -> None:
        transfers.release_finished()
        if not stats_of(self._heap.snapshot()).in_use:
            return
        _core.finish_late_releases(_LONGEST_LATE_RELEASE)
        if (stats := stats_of(self._heap.snapshot())).in_use:
            self._info.logger.warning(
                "At the end of the run, memory of %s is still held by %s",
                self._info.full_title,
                describe_holders(stats.holders),
            )


def weak_callback(method: Callable[[], bool]) -> Callable[[], bool]:
    """For a component, which outlives the method's object. After that it does nothing."""
    reference = weakref.WeakMethod(method)
    return lambda: (step := reference()) is None or step()


def _let_go_of_finished_apps() -> None:
    _apps_with_tensors_out[:] = [each for each in _apps_with_tensors_out if each[0].cpp_blocks()]


@atexit.register
def _keep_apps_through_exit() -> None:
    _let_go_of_finished_apps()
    _core.keep_forever(_apps_with_tensors_out)
