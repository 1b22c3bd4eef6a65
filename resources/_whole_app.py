"""Puts an unedited app's fragments, operators and allocators in the care of its supervisor."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from holopool import _core
from holopool._cudart import loaded_path
from holopool._memory import supervision
from holopool.resources import _drop_ins, _memory_manager  # noqa: F401  (made on the stock classes)
from holopool.resources._budget_condition import pace_sources
from holopool.resources._component import serve_cpp_operators
from holopool.resources._composition import finish_composition, name_of
from holopool.resources._executor import leave_executor_to_its_app, take_executor_until_it_runs
from holopool.resources._lifetime import weak_callback
from holopool.resources._watch import end_watch, is_watched, start_watch

from holoscan import resources as stock
from holoscan.core import Application, Fragment, Operator

_DROP_INS = ("StreamOrderedAllocator", "RMMAllocator", "BlockMemoryPool", "UnboundedAllocator")
_serving: list[_core.Heap] = []


def take_over() -> None:
    for name in _DROP_INS:
        setattr(stock, name, getattr(_drop_ins, name))
    _wrap_while_made(Operator, "compute", lambda operator: _supervisor().measured(operator))
    _wrap_while_made(Fragment, "compose", lambda it: functools.partial(_compose, it, it.compose))
    _wrap_an_applications_run()


def _supervisor() -> supervision.Supervisor:
    assert supervision.current
    return supervision.current


def _wrap_while_made(kind: Any, method: str, wrap: Callable[[Any], object]) -> None:
    """C++ takes hold of the method as the object is made, so the app never sees the wrapper."""
    make = kind.__init__

    @functools.wraps(make)
    def wrapping_init(self: Any, *arguments: Any, **options: Any) -> None:
        if method in vars(self) or not (wrapper := wrap(self)):
            return make(self, *arguments, **options)  # type: ignore[no-any-return]
        vars(self)[method] = wrapper
        try:
            make(self, *arguments, **options)
        finally:
            del vars(self)[method]

    kind.__init__ = wrapping_init


def _wrap_an_applications_run() -> None:
    """C++ looks `compose` up at each run, so it is wrapped from then until it is called."""
    stock_run = Application.run

    # pybind11 knows by this function's name and its `self` that it is not to call it again.
    @functools.wraps(stock_run)
    def run(self: Any) -> Any:
        restore = _wrap_compose(self)
        try:
            return stock_run(self)
        finally:
            restore()
            # A failed app keeps this frame, out of the collector's sight.
            del self, restore
            locals()  # which renews the copy of them that pybind11 had made

    Application.run = run


def _wrap_compose(app: Any) -> Callable[[], None]:
    """Returns what undoes that."""
    own = vars(app).get("compose")

    def restore() -> None:
        vars(app).update(compose=own) if own else vars(app).pop("compose", None)

    def composing() -> None:
        restore()
        _compose(app, app.compose)

    if own or type(app).compose is not Application.compose:
        vars(app)["compose"] = composing
    else:
        _anchor(app)
    return restore


def _compose(fragment: Any, compose: Callable[[], None]) -> None:
    compose()
    _anchor(fragment)


def _anchor(fragment: Any) -> None:
    _supervisor().composed(name_of(fragment), finish_composition(fragment))
    if fragment.graph.get_nodes():  # each run composes anew, and only the latest anchor acts
        vars(fragment)["_holopool_anchor"] = _Anchor(fragment)
        if budget := _supervisor().budget:
            pace_sources(fragment, budget)


class _Anchor:
    """A resource that no operator uses. It hears when its fragment's runs start and end."""

    def __init__(self, fragment: Any) -> None:
        self._fragment = weakref.ref(fragment)
        self._resource = _drop_ins.UnboundedAllocator._stock(fragment, name="holopool")
        vars(fragment).setdefault("_holopool_resources", []).append(self._resource)
        take_executor_until_it_runs(fragment)
        self._heap = _supervisor().heap_for_cpp()
        start, stop = weak_callback(self._start), weak_callback(self._stop)
        serve_cpp_operators(self._resource, fragment, self._heap, start, stop)

    def _start(self) -> bool:
        fragment = self._fragment()
        leave_executor_to_its_app(fragment)
        start_watch(fragment)
        _supervisor().run_begins()
        if is_watched(fragment) and self._heap not in _serving:
            _serving.append(self._heap)
            _core.serve_own_allocators(loaded_path("libgxf_std.so") or "", self._heap)
        return True

    def _stop(self) -> bool:
        end_watch(self._fragment())
        _supervisor().run_ends()
        return True
