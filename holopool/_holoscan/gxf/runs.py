"""Begins and ends a supervised run whenever GXF activates and deactivates a graph.

native/holoscan/activation.cpp calls `_begin` and `_end`. Every run passes there, whether the app
called `run` or `run_async`, composed itself first, or is one fragment of a distributed app. At that
moment the operators are initialised, and none has started.
"""

import functools
import logging
import threading
from dataclasses import dataclass, field, replace
from typing import Any

from holopool import _core
from holopool._cudart import loaded_path
from holopool._errors import ConfigError, CudaError, OutOfMemoryError
from holopool._holoscan.gxf import messages, whole_app
from holopool._holoscan.gxf.components import Context
from holopool._holoscan.gxf.fragment_pools import FragmentPools
from holopool._holoscan.gxf.fragments import fragment_running_in, list_fragments
from holopool._holoscan.gxf.graph import read_outline, with_tick_details
from holopool._holoscan.gxf.identities import complete_identities, name_of
from holopool._holoscan.gxf.scheduler import tolerate_pauses
from holopool._libraries import made_streams, streams
from holopool._supervisor import patches
from holopool._supervisor.graph import Condition, Graph
from holopool._supervisor.run import Run
from holopool._supervisor.supervisor import supervisor

import holoscan
from holoscan.core import Operator

_LIBRARIES = ("libholoscan_core.so", "libgxf_std.so", "libgxf_cuda.so")
_patching = threading.Lock()  # fragments start on threads of their own


@dataclass
class _Activation:
    """What must be undone when a graph stops."""

    fragment: Any
    run: Run | None = None
    added_conditions: list[_core.AddedCondition] = field(default_factory=list)


_activations: dict[int, _Activation] = {}  # by the address of their context


@functools.cache
def why_runs_cannot_be_seen() -> str | None:
    """The first call patches Holoscan, if it can."""
    try:
        _core.report_runs(loaded_path(_LIBRARIES[0]) or _LIBRARIES[0], _begin, _end)
    except ConfigError as error:
        return str(error)
    return None


@functools.cache
def why_ticks_cannot_be_watched() -> str | None:
    """The first call patches Holoscan, if it can."""
    try:
        _core.prepare_watch(*(loaded_path(name) or name for name in _LIBRARIES))
    except ConfigError as error:
        return str(error)
    messages.watch_receipts()
    return None


def install(fragments_may_exist: bool) -> None:
    list_fragments(fragments_may_exist)
    made_streams.operator_classes.append(Operator)
    why_runs_cannot_be_seen()


def _begin(address: int) -> bool:
    """Returns whether the graph may run."""
    # With no pool and no GPU, nothing needs to know of this run. A Pool of GPU memory may yet be
    # made as an operator starts, and must know its blocks' readers.
    is_wanted = supervisor.options.is_whole_app or supervisor.has_pools or _core.driver_version()
    if not is_wanted:
        return True
    context = Context(address)
    try:
        if (fragment := fragment_running_in(context)) is None:
            if context.components_of_type("nvidia::gxf::Codelet"):
                _note_unwatched("no Python fragment has this graph")
            return True
        activation = _activations[address] = _Activation(fragment)
        if not _start_pools(fragment):
            return False
        _begin_run(activation, context)
    except Exception as error:  # another version of Holoscan, or a fault of ours
        _note_unwatched(f"the graph cannot be read ({type(error).__name__}: {error})")
    return True


def _start_pools(fragment: Any) -> bool:
    pools = FragmentPools.find(fragment)
    new = pools.take_new() if pools else []
    try:
        if supervisor.options.is_whole_app:
            complete_identities(fragment, new)
            supervisor.match_tuned_sizes(name_of(fragment), new)
        for pool in new:
            pool._register()
        if pools:
            pools.start()
    except (ConfigError, CudaError, OutOfMemoryError) as error:
        if error is not supervisor.config_error:  # which the summary gives
            logging.getLogger("holopool").error("%s", error)
            if supervisor.options.guarantees:
                supervisor.note_coverage_gap("a run did not begin, since a pool could not start")
        return False
    return True


def _begin_run(activation: _Activation, context: Context) -> None:
    fragment, added = activation.fragment, activation.added_conditions
    streams.watch_what_is_loaded()  # the operators' libraries have been loaded by now
    graph = _read_graph(fragment, context)

    def add_condition(index: int, condition: Condition) -> None:
        operator = fragment.graph.get_nodes()[index]
        term = context.add_beside(operator.id, "nvidia::gxf::BooleanSchedulingTerm", "holopool")
        added.append(_core.AddedCondition(term, condition))

    graph = replace(graph, add_condition=add_condition if graph.is_watched else None)
    run = activation.run = supervisor.begin_run(graph)
    if graph.is_watched:
        wrappers = [node.wrapper for node in graph.nodes]
        _core.watch_ticks(run.pipeline, wrappers, graph.queues.traffic if graph.queues else None)
        for index, node in enumerate(graph.nodes):
            for stream in made_streams.streams_made_by(node.python_object):
                run.pipeline.tie(index, stream)
    if added or any(node.conditions for node in graph.nodes):
        tolerate_pauses(fragment, context)


def _read_graph(fragment: Any, context: Context) -> Graph:
    outline = read_outline(fragment)
    if not patches.TICKS.is_allowed:
        return outline
    with _patching:
        if problem := why_ticks_cannot_be_watched():
            _note_unwatched(problem)
            return outline
        if supervisor.options.is_whole_app:
            whole_app.serve_run(context)  # whose pool may be the first to start the sanitizer
        if _core.is_sanitizing():
            messages.show_to_the_sanitizer()
    try:
        return with_tick_details(outline, fragment, context)
    except (AttributeError, ConfigError, RuntimeError, TypeError) as error:
        _note_unwatched(f"the graph cannot be read ({error})")
        return outline


def _note_unwatched(reason: str) -> None:
    supervisor.note_coverage_gap(
        f"cannot watch the operators of Holoscan {holoscan.__version__}, since {reason}. Pools "
        "stay safe, but use fences, and count memory only under PooledOperators and shares"
    )


def _end(address: int, succeeded: bool) -> None:
    if (activation := _activations.pop(address, None)) is None:
        return
    for condition in activation.added_conditions:
        condition.remove()
    pools = FragmentPools.find(activation.fragment)
    try:
        if pools:
            pools.note_starved_conditions()
        if activation.run:
            supervisor.end_run(activation.run, succeeded)
    finally:
        if pools:
            pools.stop(activation.fragment)
