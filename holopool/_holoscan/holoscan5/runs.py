"""Reports Holoscan 5's runs and ticks.

A run is `holoscan.run` or `run_async` on a compiled plan, and the plan's JSON gives the graph. We
see ticks by wrapping `start`, `compute` and `stop` in the class of each Python operator. The
adapter is on whenever both packages are imported, because a run's streams are destroyed with it and
its buffers may live on.
"""

import functools
import json
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from holopool import _core
from holopool._holoscan.holoscan5.graph import graph_of
from holopool._holoscan.holoscan5.messages import watch_receipts
from holopool._libraries.made_streams import operator_classes, streams_made_by
from holopool._libraries.streams import lent_for_a_call
from holopool._supervisor import patches
from holopool._supervisor.graph import Condition, Graph
from holopool._supervisor.supervisor import supervisor

_ATTRIBUTE = "_holopool_session"  # on an operator: its session, and its path there
_names: WeakKeyDictionary[type, set[str]] = WeakKeyDictionary()  # of each class's operators
_sessions: list["_Session"] = []


class _Session:
    """Matches the operators that Holoscan makes for a run with the nodes of its graph."""

    def __init__(self, graph: Graph, ends_with_its_operators: bool) -> None:
        self._conditions: dict[int, Condition] = {}
        self._ticking: set[int] = set()
        if not graph.sources_run_ahead:
            graph = replace(
                graph, add_condition=self._conditions.__setitem__, ticking=self._ticking
            )
        self.run = supervisor.begin_run(graph)
        self.indexes = {node.name: index for index, node in enumerate(graph.nodes)}
        self.unclaimed = [node.name for node in graph.nodes if node.traits.watched]
        self.with_streams_tied: set[int] = set()
        self._ends_with_its_operators = ends_with_its_operators
        self._started, self._has_failed = 0, False
        _sessions.append(self)

    def wait_for_its_turn(self, index: int, context: Any) -> None:
        """Holoscan 5 takes no condition, so the operator's own thread waits before `compute`."""
        if (condition := self._conditions.get(index)) is None:
            return
        while (retry := condition.retry_time(now := time.monotonic_ns())) is not None:
            if context.stop_requested:
                break
            time.sleep((retry - now) / 1e9)
        condition.on_tick()

    def note_tick(self, index: int, method: str, succeeded: bool) -> None:
        self._ticking.discard(index)
        self._has_failed |= not succeeded
        if method == "stop" or (method == "start" and succeeded):
            self._started += 1 if method == "start" else -1
            if self._ends_with_its_operators and not self._started:
                self.end()

    def end(self) -> None:
        if self in _sessions:
            _sessions.remove(self)
            supervisor.end_run(self.run, not self._has_failed)


def install(holoscan: Any) -> None:
    def add_operator(
        call: Callable[..., Any], graph: Any, /, type_or_name: Any, instance_name: str, **rest: Any
    ) -> Any:
        if isinstance(type_or_name, type) and issubclass(type_or_name, holoscan.Operator):
            _wrap_class(type_or_name, instance_name)
        return call(graph, type_or_name, instance_name, **rest)

    operator_classes.append(holoscan.Operator)
    patches.HOLOSCAN_5_OPERATORS.wrap(holoscan.Graph, "op", add_operator)
    patch = patches.HOLOSCAN_5_RUNS
    patch.wrap(holoscan, "run", functools.partial(_run, holoscan, returns_at_once=False))
    patch.wrap(holoscan, "run_async", functools.partial(_run, holoscan, returns_at_once=True))


def _run(holoscan: Any, start: Callable[[Any], Any], plan: Any, *, returns_at_once: bool) -> Any:
    if not getattr(plan, "ok", False):  # Holoscan words the error
        return start(plan)
    try:
        graph = graph_of(json.loads(plan.json()))
    except (KeyError, TypeError):  # the layout of that JSON is Holoscan's own affair
        supervisor.note_coverage_gap(
            "a run could not be watched, since this Holoscan's plans cannot be read. Nothing in it "
            "was served or counted by operator. holopool is tested with Holoscan 5.0"
        )
        return start(plan)
    watch_receipts(holoscan)
    session, goes_on = _Session(graph, returns_at_once), False
    has_python_operators = bool(session.unclaimed)
    try:
        result = start(plan)
        goes_on = returns_at_once and has_python_operators
        return result
    finally:
        if not goes_on:
            session.end()


def _wrap_class(kind: Any, name: str) -> None:
    if kind not in _names and callable(getattr(kind, "compute", None)):
        for method in ("start", "compute", "stop"):
            patches.HOLOSCAN_5_OPERATORS.replace(kind, method, _as_a_tick(kind, method))
    _names.setdefault(kind, set()).add(name)


def _as_a_tick(kind: Any, method: str) -> Callable[..., Any]:
    own = vars(kind).get(method)
    holoscans_arguments = ["ExecutionContext"] if method == "compute" else []

    def call(operator: Any, /, *arguments: Any, **options: Any) -> Any:
        if own is not None:
            return own.__get__(operator, kind)(*arguments, **options)
        return getattr(super(kind, operator), method, lambda: None)(*arguments, **options)

    def tick(operator: Any, /, *context: Any, **options: Any) -> Any:
        # The app may call these methods too, as a subclass does through super().
        is_holoscans = not options and [type(it).__name__ for it in context] == holoscans_arguments
        if is_holoscans and context and not patches.is_watch_on():
            with lent_for_a_call(_stream_of(context[0])):
                return call(operator, *context)
        is_new_tick = is_holoscans and _sessions and not _core.is_in_a_tick()
        if not (found := _find_node(operator, *context) if is_new_tick else None):
            return call(operator, *context, **options)
        (session, index), stream, succeeded = found, 0, False
        pipeline = session.run.pipeline
        if context and index not in session.with_streams_tied:
            session.with_streams_tied.add(index)
            for made in streams_made_by(operator):
                pipeline.tie(index, made)
        if context:
            session.wait_for_its_turn(index, context[0])
        pipeline.begin_tick(index, bool(context))
        try:
            if context and (stream := _stream_of(context[0])):
                pipeline.give(index, stream)
            result = call(operator, *context)
            succeeded = True
            return result
        finally:
            if stream:
                _core.forget_stream(stream)
            pipeline.end_tick(index, succeeded)
            session.note_tick(index, method, succeeded)

    return functools.wraps(getattr(kind, method, tick))(tick)


def _stream_of(context: Any) -> int:
    return int(context.stream().__cuda_stream__()[1])


def _find_node(operator: Any, context: Any = None) -> tuple[_Session, int] | None:
    """Each run makes its operators anew, in order, and tells them their paths only in `compute`.

    So in `start` an operator claims the first free node of its name, and `compute` corrects that.
    """
    session, path = vars(operator).get(_ATTRIBUTE) or _claim(operator)
    if session not in _sessions:
        return None
    if context is not None and path != context.operator_path:
        path = context.operator_path
        session = next(
            (it for it in (session, *_sessions[::-1]) if it and path in it.indexes), None
        )
        vars(operator)[_ATTRIBUTE] = session, path
    return (session, session.indexes[path]) if session else None


def _claim(operator: Any) -> tuple[_Session | None, str]:
    names = _names.get(type(operator), ())
    for session in _sessions[::-1]:
        for path in session.unclaimed:
            if path.rpartition("/")[2] in names:
                session.unclaimed.remove(path)
                vars(operator)[_ATTRIBUTE] = session, path
                return session, path
    return None, ""
