"""Starts and ends the tick watch (native/holoscan/watch.cpp), once for each run of a fragment."""

import functools
import logging
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from holopool import ConfigError, _core
from holopool._cudart import loaded_path
from holopool._memory import sanitizing, supervision
from holopool._memory.ties import streams_made_by, watch_what_is_loaded
from holopool.resources._admission import Admission, gates_of
from holopool.resources._composition import name_of
from holopool.resources._graph import read_nodes
from holopool.resources._keepers import keepers_in_place_of
from holopool.resources._messages import show_to_the_sanitizer
from holopool.resources._receipts import watch_receipts
from holopool.resources._routes import Routes

import holoscan
from holoscan.core import Tensor

_ATTRIBUTE = "_holopool_watch"
_LIBRARIES = ("libholoscan_core.so", "libgxf_std.so", "libgxf_cuda.so")
_once = threading.Lock()  # fragments start on threads of their own
_MARKER = np.zeros(1, "uint8")

_core.set_tensor_maker(Tensor.from_dlpack, np.asarray, SimpleNamespace, _MARKER.__array_interface__)


@dataclass
class _Run:
    watch: _core.Watch
    operators: Sequence[str]
    admissions: Sequence[Admission] = ()


def start_watch(fragment: Any) -> None:
    watch_what_is_loaded()  # by now the operators' libraries are
    if fragment is None or _ATTRIBUTE in vars(fragment) or not is_switched_on():
        return
    with _once:
        if problem := why_ticks_cannot_be_watched():
            return _say_once(problem)
        watch_receipts()
    try:
        nodes, gates = read_nodes(fragment), gates_of(fragment.graph.get_nodes())
        routes = Routes(fragment, nodes) if gates else None
        if _core.is_sanitizing():
            with _once:
                show_to_the_sanitizer(fragment)
    except (
        AttributeError,
        ConfigError,
        RuntimeError,
        TypeError,
    ) as error:  # another version's graph
        return _say_once(f"its graph cannot be read ({error})")
    run = vars(fragment)[_ATTRIBUTE] = _Run(
        _core.Watch(nodes, routes.traffic if routes else None), [node.name for node in nodes]
    )
    for place, operator in enumerate(fragment.graph.get_nodes()):
        for stream in streams_made_by(operator):
            run.watch.tie(place, stream)
    if supervision.current:
        graph = {node.name: [nodes[each].name for each in node.next] for node in nodes}
        supervision.current.watching(name_of(fragment), graph, run.watch)
    if routes:
        run.admissions = Admission.for_each_pool(routes, gates)


def is_watched(fragment: Any) -> bool:
    return _ATTRIBUTE in getattr(fragment, "__dict__", ())


def end_watch(fragment: Any) -> None:
    if fragment is not None and (run := vars(fragment).pop(_ATTRIBUTE, None)):
        run.watch.end()
        for admission in run.admissions:
            admission.end()
        if _core.is_sanitizing():
            ticks = dict(zip(run.operators, run.watch.ticks(), strict=True))
            keepers = functools.partial(keepers_in_place_of, fragment.graph.get_nodes())
            sanitizing.look_for_leaks(ticks, keepers)
            sanitizing.finish()


def is_switched_on() -> bool:
    value = os.environ.get("HOLOPOOL_WATCH", "").strip().lower()
    return value not in ("0", "false", "no", "off")


@functools.cache
def why_ticks_cannot_be_watched() -> str | None:
    """The first call changes Holoscan's tables, if it can."""
    try:
        _core.prepare_watch(*(loaded_path(name) or name for name in _LIBRARIES))
    except ConfigError as error:
        return str(error)
    return None


@functools.cache
def _say_once(problem: str) -> None:
    logging.getLogger("holopool").warning(
        "holopool cannot watch the operators of Holoscan %s: %s. Its pools stay safe, but use "
        "fences, and count memory only under PooledOperators and shares",
        holoscan.__version__,
        problem,
    )
