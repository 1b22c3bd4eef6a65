"""Says whether a receiver can still read a buffer that another operator has just written.

The engine follows each buffer to its receivers (native/engine/sanitizer/deliveries.h). It asks here
for what only Python can tell: whether a receiver still refers to the buffer, and whether two
operators take turns with it by means of their own.
"""

import collections
import queue
import sys
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from holopool._core import Certainty, Reader
from holopool._memory.buffer import Buffer
from holopool._memory.messages import array_address, is_a
from holopool._sanitizer.layouts import layout_of
from holopool._sanitizer.references import is_decorated, reached_from
from holopool._supervisor.graph import Graph

# What two operators would share if one handed free buffers back to the other. Semaphores, events
# and `queue.Queue` each have a lock inside.
_WAYS_TO_TAKE_TURNS = (
    *(type(threading.Lock()), type(threading.RLock())),
    *(queue.SimpleQueue, collections.deque),
)
# An operator with a large model has many objects. After the first searches, one that has looked at
# this many stands for the next as well, and so on in proportion.
_OBJECTS_IN_A_QUICK_SEARCH, _FIRST_SEARCHES = 10_000, 16


class Readers:
    """For one run. Ticks take turns under the sanitizer, and so do these calls."""

    def __init__(self, graph: Graph) -> None:
        self.operators = {node.label: node.python_object for node in graph.nodes}
        self._graph = graph
        self._searches: collections.Counter[tuple[int, int, Reader]] = collections.Counter()
        self._latest: dict[tuple[int, int, Reader], tuple[Certainty, int]] = {}  # with its objects

    def can_read(
        self, writer: int, reader: int, why: Reader, span: range, has_its_own_tensor: bool
    ) -> Certainty:
        ours, theirs = self.operators.get(writer), self.operators.get(reader)
        if has_its_own_tensor and theirs is not None and not is_decorated(theirs):
            return Certainty.yes
        key = writer, reader, why
        self._searches[key] += 1
        answer, objects = self._latest.get(key, (Certainty.no, 0))
        pause = 1 + objects // _OBJECTS_IN_A_QUICK_SEARCH
        if self._searches[key] <= _FIRST_SEARCHES or not self._searches[key] % pause:
            search = self._still_holds if why == Reader.holds else self._may_overlap
            answer, _ = self._latest[key] = search(ours, theirs, span)
        return answer

    def _still_holds(self, writer: Any, reader: Any, span: range) -> tuple[Certainty, int]:
        """A container that the writer has too, such as a list of free buffers, is the writer's."""
        writers, array_types = self._reached_from(writer), self._array_types()
        in_common = {key for key, value in writers.items() if not is_a(value, array_types)}
        readers = self._reached_from(reader, in_common)
        holds = self._has_an_array_in(span, readers.values())
        return Certainty.yes if holds else Certainty.no, len(writers) + len(readers)

    def _may_overlap(self, writer: Any, reader: Any, span: range) -> tuple[Certainty, int]:
        """Unless the writer keeps the buffer itself, it may be from a free list that we miss."""
        writers, readers = self._reached_from(writer), self._reached_from(reader)
        objects = len(writers) + len(readers)
        if any(is_a(writers[key], _WAYS_TO_TAKE_TURNS) for key in writers.keys() & readers.keys()):
            return Certainty.no, objects
        keeps_it = self._has_an_array_in(span, writers.values())
        return Certainty.yes if keeps_it else Certainty.perhaps, objects

    def _array_types(self) -> tuple[type, ...]:
        cupy_array = getattr(sys.modules.get("cupy"), "ndarray", np.ndarray)
        return np.ndarray, cupy_array, Buffer, *self._graph.tensor_types

    def _reached_from(self, operator: Any, avoided: Iterable[int] = ()) -> dict[int, Any]:
        """A view does not count as having all of the array that it was made from."""
        closed = (*self._graph.framework_types, *self._array_types())
        return {} if operator is None else reached_from(operator, closed, set(avoided))

    def _has_an_array_in(self, span: range, values: Iterable[Any]) -> bool:
        array_types, tensor_types = self._array_types(), self._graph.tensor_types
        arrays: Sequence[Any] = [each for each in values if is_a(each, array_types)]
        for array in arrays:
            address = array.data if is_a(array, tensor_types) else array_address(array)
            found = layout_of(array, address) if address else None
            if found and found.address < span.stop and span.start < found.address + found.size:
                return True
        return False
