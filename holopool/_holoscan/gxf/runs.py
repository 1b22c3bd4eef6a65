"""Begins and ends a supervised run whenever GXF activates and deactivates a graph.

native/holoscan/activation.cpp calls `_begin` and `_end`. Every run passes there, in a Python app or
a C++ one, whether it called `run` or `run_async`, composed itself first, or is one fragment of a
distributed app. At that moment the operators are initialised, and none has started.

Nothing that this module imports needs Holoscan's Python package, which a C++ app may not have.
"""

import functools
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from holopool import _core
from holopool._cudart import count_devices, loaded_path
from holopool._errors import ConfigError, CudaError, OutOfMemoryError
from holopool._holoscan.gxf.components import Context
from holopool._holoscan.gxf.entities import Entities, is_a_queue
from holopool._holoscan.gxf.fragment_pools import FragmentPools
from holopool._holoscan.gxf.fragment_view import FragmentView
from holopool._holoscan.gxf.graph import read_outline, with_tick_details
from holopool._holoscan.gxf.scheduler import tolerate_pauses
from holopool._holoscan.gxf.stock_pools import take_over_stock_pools
from holopool._holoscan.versions import loaded_version
from holopool._libraries import made_streams, streams
from holopool._memory.library_pools import library_pools
from holopool._supervisor import patches
from holopool._supervisor.graph import Condition, Graph
from holopool._supervisor.run import Run
from holopool._supervisor.supervisor import supervisor

_LIBRARIES = ("libholoscan_core.so", "libgxf_std.so", "libgxf_cuda.so")
_patching = threading.Lock()  # fragments start on threads of their own
_view_of: Callable[[Entities], FragmentView] = FragmentView


@dataclass
class _Activation:
    """What must be undone when a graph stops."""

    fragment: FragmentView
    pools: list[FragmentPools] = field(default_factory=list)
    run: Run | None = None
    added_conditions: list[_core.AddedCondition] = field(default_factory=list)
    watched_ports: list[_core.WatchedPort] = field(default_factory=list)


_activations: dict[int, _Activation] = {}  # by the address of their context


def install(view_of: Callable[[Entities], FragmentView]) -> None:
    global _view_of
    _view_of = view_of
    why_runs_cannot_be_seen()


def supervise_every_run() -> None:
    """Under `run`, `tune` or `install`, a run that we cannot see must be said."""
    if problem := why_runs_cannot_be_seen():
        supervisor.note_coverage_gap(f"runs on this Holoscan cannot be seen, since {problem}")
    resident = "a GPU-resident graph ran, which has its own executor and memory. It was left alone"
    with suppress(ConfigError):  # this Holoscan has no such graphs
        note = functools.partial(supervisor.note_coverage_gap, resident)
        _core.report_resident_runs(_path_of(_LIBRARIES[0]), note)


@functools.cache
def why_runs_cannot_be_seen() -> str | None:
    """The first call patches Holoscan, if it can."""
    try:
        _core.report_runs(_path_of(_LIBRARIES[0]), _begin, _end)
    except ConfigError as error:
        return str(error)
    return None


@functools.cache
def why_ticks_cannot_be_watched() -> str | None:
    """The first call patches Holoscan, if it can."""
    try:
        _core.prepare_watch(*map(_path_of, _LIBRARIES))
    except ConfigError as error:
        return str(error)
    return None


def _path_of(library: str) -> str:
    return loaded_path(library) or library


def _begin(address: int) -> bool:
    """Returns whether the graph may run."""
    # With no pool and no GPU, nothing needs to know of this run. A Pool of GPU memory may yet be
    # made as an operator starts, and must know its blocks' readers.
    is_wanted = supervisor.options.is_whole_app or supervisor.has_pools or _core.driver_version()
    if not is_wanted:
        return True
    try:
        activation = _activations[address] = _Activation(_view_of(Entities(Context(address))))
        if not _start_pools(activation):
            return False
        _begin_run(activation)
    except Exception as error:  # another version of Holoscan, or a fault of ours
        _note_unwatched(f"the graph cannot be read ({type(error).__name__}: {error})")
    return True


def _start_pools(activation: _Activation) -> bool:
    fragment, new = activation.fragment, []
    if pools := fragment.pools:
        activation.pools.append(pools)
        new += pools.take_new()
    try:
        if supervisor.options.is_whole_app:
            fragment.complete_identities(new)
            if not _is_left_alone(fragment):
                activation.pools.append(stock := take_over_stock_pools(fragment))
                new += stock.take_new()
            supervisor.match_tuned_sizes(fragment.name, new)
        for pool in new:
            pool._register()
        for each in activation.pools:
            each.start()
    except (ConfigError, CudaError, OutOfMemoryError) as error:
        if error is not supervisor.config_error:  # which the summary gives
            logging.getLogger("holopool").error("%s", error)
            if supervisor.options.guarantees:
                supervisor.note_coverage_gap("a run did not begin, since a pool could not start")
        return False
    return True


def _is_left_alone(fragment: FragmentView) -> bool:
    """Holoscan sends a CUDA IPC handle with no offset, which is wrong for a block in a slab."""
    if not fragment.entities.having("PubSubTransmitter") or not count_devices()[0]:
        return False
    _core.stop_serving_own_allocators()
    if fragment.pools:  # the other stock classes carve slabs too, so ours are no worse
        fragment.pools.hand_back_unbounded()
    supervisor.note_coverage_gap(
        "a graph publishes messages, perhaps over CUDA IPC, so the pools that C++ made and all C++ "
        "requests to an UnboundedAllocator were left alone"
    )
    return True


def _begin_run(activation: _Activation) -> None:
    fragment, added = activation.fragment, activation.added_conditions
    streams.watch_what_is_loaded()  # the operators' libraries have been loaded by now
    graph, operators = _read_graph(fragment), fragment.operators()
    queues = graph.queues  # a function that referred to the graph would keep the app in a cycle

    def add_condition(index: int, condition: Condition) -> None:
        entity, kind = operators[index].codelet.entity, "nvidia::gxf::BooleanSchedulingTerm"
        context = fragment.entities.context
        term = context.address_of(context.add_to(entity, kind, "holopool"))
        assert queues
        added.append(_core.AddedCondition(term, condition, queues.turnstiles, index))

    graph = replace(graph, add_condition=add_condition if graph.is_watched else None)
    run = activation.run = supervisor.begin_run(graph)
    if graph.is_watched:
        wrappers = [node.wrapper for node in graph.nodes]
        _core.watch_ticks(run.pipeline, wrappers, graph.queues.traffic if graph.queues else None)
        for index, node in enumerate(graph.nodes):
            for stream in made_streams.streams_made_by(node.python_object):
                run.pipeline.tie(index, stream)
        if _core.is_sanitizing():
            _show_cpp_messages_to_the_sanitizer(graph, activation)
    if added or any(node.conditions for node in graph.nodes):
        tolerate_pauses(fragment.entities)


def _show_cpp_messages_to_the_sanitizer(graph: Graph, activation: _Activation) -> None:
    context, library = activation.fragment.entities.context, _path_of("libgxf_core.so")
    for node, operator in zip(graph.nodes, activation.fragment.operators(), strict=True):
        ports = [*operator.inputs, *operator.outputs]
        for port in filter(is_a_queue, ports) if node.wrapper and not node.traits.in_python else ():
            address, is_an_output = context.address_of(port.id), port in operator.outputs
            watched = _core.WatchedPort(library, context.address, address, is_an_output)
            activation.watched_ports.append(watched)


def _read_graph(fragment: FragmentView) -> Graph:
    outline = read_outline(fragment)
    if not patches.TICKS.is_allowed:
        return outline
    with _patching:
        if problem := why_ticks_cannot_be_watched():
            _note_unwatched(problem)
            return outline
        if supervisor.options.is_whole_app:  # this pool may be the first to start the sanitizer
            _serve_operators_own_allocators(fragment.entities.context)
    try:
        with _patching:
            fragment.watch_messages()
        return with_tick_details(outline, fragment)
    except (AttributeError, ConfigError, RuntimeError, TypeError) as error:
        _note_unwatched(f"the graph cannot be read ({error})")
        return outline


def _serve_operators_own_allocators(context: Context) -> None:
    with context.example_of("nvidia::gxf::UnboundedAllocator") as example:
        _core.serve_own_allocators(example, library_pools.heap("C++"))


def _note_unwatched(reason: str) -> None:
    supervisor.note_coverage_gap(
        f"cannot watch the operators of Holoscan {loaded_version()}, since {reason}. Pools "
        "stay safe, but use fences, and count memory only under PooledOperators and shares"
    )


def _end(address: int, succeeded: bool) -> None:
    if (activation := _activations.pop(address, None)) is None:
        return
    for condition in activation.added_conditions:
        condition.remove()
    for port in activation.watched_ports:
        port.remove()
    try:
        for pools in activation.pools:
            pools.note_starved_conditions()
        if activation.run:
            supervisor.end_run(activation.run, succeeded)
    finally:
        for pools in activation.pools:
            pools.stop(activation.fragment.python_object)
