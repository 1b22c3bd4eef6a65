"""One run of one fragment, and the interface of the features that follow runs."""

import threading
from concurrent.futures import Executor

from holopool import _core
from holopool._supervisor.graph import Graph
from holopool._supervisor.pools import RegisteredPool
from holopool._supervisor.results import GraphEntry, ProcessResult


class Run:
    """It lasts from before the first operator starts until after the last has stopped."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # The engine's view of the operators. The adapter reports each tick to it.
        self.pipeline = _core.Pipeline(graph.nodes)
        if _ticks_one_at_a_time(graph):
            self.pipeline.note_that_it_ticks_one_at_a_time()
        self._timing_varies = graph.is_threaded or any(node.period for node in graph.nodes)

    def ticks(self) -> dict[str, int]:
        """By operator, how often it has computed."""
        nodes = self.graph.nodes if self.graph.is_watched else ()
        return {node.name: self.pipeline.ticks(index) for index, node in enumerate(nodes)}

    def graph_entries(self) -> dict[str, GraphEntry]:
        varies = self._timing_varies = self._timing_varies or self._has_threads_of_its_own()
        edges, is_threaded = self.graph.edges(), self.graph.is_threaded
        return {
            it.name: GraphEntry(it.class_name, edges[it.name], it.queue_room, is_threaded, varies)
            for it in self.graph.nodes
        }

    def _has_threads_of_its_own(self) -> bool:
        """One that is alive now, or that an operator refers to. Python lists C++'s as dummies."""
        if {type(it).__name__ for it in threading.enumerate()} - {"_MainThread", "_DummyThread"}:
            return True
        operators = (it.python_object for it in self.graph.nodes if it.python_object is not None)
        kinds = (type(value) for each in operators for value in list(vars(each).values()))
        return any(issubclass(kind, (threading.Thread, Executor)) for kind in kinds)


def _ticks_one_at_a_time(graph: Graph) -> bool:
    """native/engine/pipeline/pipeline.h explains it. An unknown C++ operator may have threads."""
    traits = (node.traits for node in graph.nodes)
    is_in_sight = all(it.watched and (it.in_python or it.known) for it in traits)
    has_threads = graph.is_threaded or graph.has_data_loggers or graph.ticking is not None
    return is_in_sight and not has_threads


class Subscriber:
    """A feature that the supervisor tells of pools and runs. It overrides the events that it needs.

    Fragments run on threads of their own, so two runs may overlap.
    """

    def pool_configured(self, pool: RegisteredPool) -> None:
        """Called for a new pool, and again whenever its settings or its identity change."""

    def run_began(self, run: Run) -> None: ...

    def run_ended(self, run: Run) -> None:
        """The run's pools are stopped after this."""

    def verdict_changed(self) -> None:
        """There is a new finding or coverage gap, which must not be lost if the process dies."""

    def add_results(self, result: ProcessResult) -> None:
        """Fill in this feature's part of the results so far. Any thread may call it."""

    def process_ends(self) -> None:
        """Called again after any run that comes later still, as in an exit handler of the app."""

    def forked(self) -> None:
        """Called in the child, which starts with no pools, runs or results."""
