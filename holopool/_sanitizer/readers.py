"""Says whether a receiver can still read a buffer that another operator has just written.

The engine follows each buffer to its receivers (native/engine/sanitizer/deliveries.h). It asks here
for what only Python can tell: whether a receiver still refers to the buffer, and whether two
operators take turns with it by means of their own.
"""

import collections
import queue
import sys
import threading
from collections.abc import Container
from typing import Any

import numpy as np

from holopool._core import Certainty, Reader
from holopool._memory.buffer import Buffer
from holopool._memory.messages import array_address, is_a
from holopool._sanitizer.layouts import layout_of
from holopool._sanitizer.references import Reach, is_decorated, reached_from
from holopool._supervisor.graph import Graph

# What two operators would share if one handed free buffers back to the other. Semaphores, events
# and `queue.Queue` each have a lock inside.
_WAYS_TO_TAKE_TURNS = (
    *(type(threading.Lock()), type(threading.RLock())),
    *(queue.SimpleQueue, collections.deque),
)
# An operator with a large model has many objects. After the first searches, one that has followed
# this many references stands for the next as well, and so on in proportion.
_QUICK_SEARCH, _FIRST_SEARCHES = 10_000, 16
_MOST_REFERENCES = 100_000


class Readers:
    """For one run. Ticks take turns under the sanitizer, and so do these calls."""

    def __init__(self, graph: Graph) -> None:
        self.operators = {node.label: node.python_object for node in graph.nodes}
        self._graph = graph
        self._searches: collections.Counter[tuple[int, int, Reader]] = collections.Counter()
        self._latest: dict[tuple[int, int, Reader], tuple[Certainty, int]] = {}  # and its length

    def can_read(
        self, writer: int, reader: int, why: Reader, span: range, has_its_own_tensor: bool
    ) -> Certainty:
        ours, theirs = self.operators.get(writer), self.operators.get(reader)
        if has_its_own_tensor and theirs is not None and not is_decorated(theirs):
            return Certainty.yes
        key = writer, reader, why
        self._searches[key] += 1
        answer, references = self._latest.get(key, (Certainty.no, 0))
        pause = 1 + references // _QUICK_SEARCH
        if self._searches[key] <= _FIRST_SEARCHES or not self._searches[key] % pause:
            search = self._still_holds if why == Reader.holds else self._may_overlap
            answer, _ = self._latest[key] = search(ours, theirs, span)
        return answer

    def _still_holds(self, writer: Any, reader: Any, span: range) -> tuple[Certainty, int]:
        """In a container that the writer has too, the array may be either one's."""
        readers = self._reached_from(reader)
        if not self._has_an_array_in(span, readers):
            return Certainty.no if readers.is_whole else Certainty.perhaps, readers.references
        writers, array_types = self._reached_from(writer), self._array_types()
        in_common = {key for key, it in writers.objects.items() if not is_a(it, array_types)}
        is_its_own = self._has_an_array_in(span, self._reached_from(reader, in_common))
        references = 2 * readers.references + writers.references
        return Certainty.yes if is_its_own else Certainty.perhaps, references

    def _may_overlap(self, writer: Any, reader: Any, span: range) -> tuple[Certainty, int]:
        """Unless the writer keeps the buffer itself, it may be from a free list that we miss."""
        writers, readers = self._reached_from(writer), self._reached_from(reader)
        references = writers.references + readers.references
        in_common = writers.objects.keys() & readers.objects.keys()
        if any(is_a(writers.objects[key], _WAYS_TO_TAKE_TURNS) for key in in_common):
            return Certainty.no, references
        is_sure = writers.is_whole and readers.is_whole and self._has_an_array_in(span, writers)
        return Certainty.yes if is_sure else Certainty.perhaps, references

    def _array_types(self) -> tuple[type, ...]:
        cupy_array = getattr(sys.modules.get("cupy"), "ndarray", np.ndarray)
        return np.ndarray, cupy_array, Buffer, *self._graph.tensor_types

    def _reached_from(self, operator: Any, avoided: Container[int] = ()) -> Reach:
        """A view does not count as having all of the array that it was made from."""
        closed = (*self._graph.framework_types, *self._array_types())
        if operator is None:  # one in C++
            return Reach({}, 0, is_whole=True)
        return reached_from(operator, closed, avoided, most_references=_MOST_REFERENCES)

    def _has_an_array_in(self, span: range, reach: Reach) -> bool:
        array_types, tensor_types = self._array_types(), self._graph.tensor_types
        for array in (each for each in reach.objects.values() if is_a(each, array_types)):
            address = array.data if is_a(array, tensor_types) else array_address(array)
            found = layout_of(array, address) if address else None
            if found and found.address < span.stop and span.start < found.address + found.size:
                return True
        return False
