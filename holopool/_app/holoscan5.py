"""Tells the engine of the ticks, streams and graph of Holoscan 5's Python operators.

It is on whenever both are imported, since a run's streams die with it, and its buffers may not.
"""

import functools
import json
import logging
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from holopool import _core
from holopool._holders import holder_number
from holopool._memory import sanitizing, supervision
from holopool._memory.nodes import Habits, Node
from holopool._memory.ties import streams_made_by

_PYTHON_HOST = 1
_PLACE = "_holopool_place"
_names: "WeakKeyDictionary[type, set[str]]" = WeakKeyDictionary()  # of each class's operators
_runs: list["_Run"] = []


class _Run:
    def __init__(self, nodes: list[Node], ends_itself: bool) -> None:
        self.nodes = nodes
        self.pipeline = _core.Pipeline(self.nodes)
        self.places = {node.name: place for place, node in enumerate(self.nodes)}
        self.unclaimed = [node.name for node in self.nodes if node.habits.watched]
        self.is_running, self._ends_itself, self._started = True, ends_itself, 0
        _runs.append(self)
        if supervisor := supervision.current:
            graph = {it.name: [self.nodes[each].name for each in it.next] for it in self.nodes}
            supervisor.watching("", graph, self)
            supervisor.run_begins()

    def ticks(self) -> list[int]:
        return [self.pipeline.ticks(place) for place in range(len(self.nodes))]

    def note(self, method: str) -> None:
        self._started += 1 if method == "start" else -1
        if self._ends_itself and not self._started:
            self.end()

    def end(self) -> None:
        if not self.is_running:
            return
        self.is_running = False
        _runs.remove(self)
        if _core.is_sanitizing():
            ticks = dict(zip(self.places, self.ticks(), strict=True))
            sanitizing.look_for_leaks(ticks, lambda _: None)
            sanitizing.finish()
        if supervision.current:
            supervision.current.run_ends()


def is_holoscan_5(holoscan: Any) -> bool:
    return "Graph" in vars(holoscan)


def watch(holoscan: Any) -> None:
    add = holoscan.Graph.op

    @functools.wraps(add)
    def op(graph: Any, /, type_or_name: Any, instance_name: str, **parameters: Any) -> Any:
        if isinstance(type_or_name, type) and issubclass(type_or_name, holoscan.Operator):
            _watch_class(type_or_name, instance_name)
        return add(graph, type_or_name, instance_name, **parameters)

    holoscan.Graph.op = op
    holoscan.run = _watching(holoscan.run, returns_at_once=False)
    holoscan.run_async = _watching(holoscan.run_async, returns_at_once=True)


def _watching(start: Callable[[Any], Any], returns_at_once: bool) -> Callable[[Any], Any]:
    @functools.wraps(start)
    def watching(plan: Any) -> Any:
        if not getattr(plan, "ok", False):  # Holoscan words the error
            return start(plan)
        try:
            nodes = _nodes_of(json.loads(plan.json()))
        except (KeyError, TypeError):  # its layout is Holoscan's own affair
            _say_once()
            return start(plan)
        run, goes_on = _Run(nodes, returns_at_once), False
        try:
            session = start(plan)
            goes_on = returns_at_once and any(node.habits.watched for node in run.nodes)
            return session
        finally:
            if not goes_on:
                run.end()

    return watching


@functools.cache
def _say_once() -> None:
    logging.getLogger("holopool").warning(
        "holopool cannot read this Holoscan's plans, so it serves and counts nothing by operator. "
        "It is tested with Holoscan 5.0"
    )


def _nodes_of(plan: dict[str, Any]) -> list[Node]:
    paths = {each["owner"]["id"]: each["operator_path"] for each in plan["operator_parameters"]}
    places = {owner: place for place, owner in enumerate(sorted(paths))}
    owners = {port["id"]: port["owner"] for port in plan["ports"]}
    in_python = {it["owner"]["id"] for it in plan["operator_hosts"] if it["kind"] == _PYTHON_HOST}
    following: dict[int, set[int]] = {owner: set() for owner in paths}
    for edge in plan["payload_edges"]:
        source, target = owners.get(edge["source"], 0), owners.get(edge["target"], 0)
        if source in paths and target in paths:
            following[source].add(places[target])
    # A message leaves as it is emitted.
    habits = functools.partial(Habits, releases_late=True, sends_early=True)
    return [
        Node(paths[it], holder_number(paths[it]), sorted(following[it]), 0, habits(it in in_python))
        for it in places
    ]


def _watch_class(kind: Any, name: str) -> None:
    if kind not in _names and callable(getattr(kind, "compute", None)):
        for method in ("start", "compute", "stop"):
            setattr(kind, method, _as_a_tick(kind, method))
    _names.setdefault(kind, set()).add(name)


def _as_a_tick(kind: Any, method: str) -> Callable[..., Any]:
    own, arguments = vars(kind).get(method), ["ExecutionContext"] * (method == "compute")

    def call(operator: Any, /, *arguments: Any, **options: Any) -> Any:
        if own is not None:
            return own.__get__(operator, kind)(*arguments, **options)
        return getattr(super(kind, operator), method, lambda: None)(*arguments, **options)

    def tick(operator: Any, /, *context: Any, **options: Any) -> Any:
        is_holoscans = not options and [type(it).__name__ for it in context] == arguments
        is_new = is_holoscans and _runs and not _core.is_in_a_tick()
        if not (found := _place_of(operator, *context) if is_new else None):
            return call(operator, *context, **options)
        (run, place), stream, succeeded = found, 0, False
        for made in streams_made_by(operator) if context else ():
            run.pipeline.tie(place, made)
        run.pipeline.begin_tick(place, bool(context))
        try:
            if context and (stream := context[0].stream().__cuda_stream__()[1]):
                run.pipeline.give(place, stream)
            result = call(operator, *context)
            succeeded = True
            return result
        finally:
            if stream:
                _core.forget_stream(stream)
            run.pipeline.end_tick(place, succeeded)
            if not context and (succeeded or method == "stop"):
                run.note(method)

    return functools.wraps(getattr(kind, method, tick))(tick)


def _place_of(operator: Any, context: Any = None) -> tuple[_Run, int] | None:
    """Each run makes its operators anew, in order, and tells them their paths only in `compute`."""
    run, path = vars(operator).get(_PLACE) or _claim(operator)
    if run is None or not run.is_running:
        return None
    if context is not None and path != context.operator_path:
        path = context.operator_path
        run = next((it for it in (run, *_runs[::-1]) if path in it.places), None)
        vars(operator)[_PLACE] = run, path
    return (run, run.places[path]) if run else None


def _claim(operator: Any) -> tuple[_Run | None, str]:
    names = _names.get(type(operator), ())
    for run in _runs[::-1]:
        for path in run.unclaimed:
            if path.rpartition("/")[2] in names:
                run.unclaimed.remove(path)
                vars(operator)[_PLACE] = run, path
                return run, path
    return None, ""
