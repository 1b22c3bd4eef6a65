"""Feeds the engine a pipeline and its ticks, with no Holoscan."""

import contextlib

from holopool import _core
from holopool._holders import holder_number
from holopool._supervisor.graph import OperatorNode, OperatorTraits
from support.allocators import pool
from support.races import overwrite, sevens


class Graph:
    """`Graph("ab bc", b={"known": True})` is a → b → c. An operator's name is one letter."""

    def __init__(self, edges, everyone=None, **traits):
        self._names = sorted(set(edges) - {" "})
        self._pipeline = _core.Pipeline(
            [
                OperatorNode(
                    name,
                    label=holder_number(name),
                    next=[self._names.index(e[1]) for e in edges.split() if e[0] == name and e[1:]],
                    traits=OperatorTraits(**(everyone or {}) | traits.get(name, {})),
                )
                for name in self._names
            ]
        )

    @contextlib.contextmanager
    def tick(self, name, *streams, succeeds=True):
        place = self._names.index(name)
        self._pipeline.begin_tick(place)
        for stream in streams:
            self._pipeline.give(place, stream)
        try:
            yield
        finally:
            self._pipeline.end_tick(place, succeeds)


def one_block(policy="pipeline", **parameters):
    return pool("64KB", unknown_readers=policy, **parameters)


def send(cuda, graph, allocator, stream):
    """A tick of `a`. Returns the message, which tells nobody who reads it, and its address."""
    with graph.tick("a", stream):
        buffer = sevens(cuda, allocator, stream)
        return [buffer, buffer.__dlpack__(stream=-1)], buffer.ptr


def next_frame(cuda, graph, allocator, stream):
    with graph.tick("a", stream):
        overwrite(cuda, allocator, stream)


def fences(allocator):
    return allocator._heap.snapshot()["fences"]
