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
from typing import Any, NamedTuple

import numpy as np

from holopool._core import Certainty, Reader, array_address
from holopool._memory.buffer import Buffer
from holopool._memory.messages import is_a
from holopool._sanitizer.layouts import layout_of
from holopool._sanitizer.references import Reach, is_decorated, reached_from
from holopool._supervisor.graph import Graph

# What two operators would share if one handed free buffers back to the other, and what they may
# share for that or for any other reason.
_HANDOVERS = (queue.Queue, queue.SimpleQueue, threading.Semaphore)
_PERHAPS_HANDOVERS = (type(threading.Lock()), type(threading.RLock()), collections.deque)
# An operator with a large model has many objects. After the first searches, one is left out for
# each so many references that the latest followed. A bug that repeats is still found.
_QUICK_SEARCH, _FIRST_SEARCHES = 10_000, 16
_MOST_REFERENCES = 100_000


class Question(NamedTuple):
    writer: int  # a label, as the reader is
    reader: int
    why: Reader
    part: range  # the addresses that the reader was sent
    changed: range
    has_its_own_tensor: bool  # which is still alive, and not for the sake of a message


class Readers:
    """For one run. Ticks take turns under the sanitizer, and so do these calls."""

    def __init__(self, graph: Graph) -> None:
        self.operators = {node.label: node.python_object for node in graph.nodes}
        self._graph = graph
        # By the first three fields of a question: the searches, and the latest one's references.
        self._searches: collections.Counter[tuple[object, ...]] = collections.Counter()
        self._references: collections.Counter[tuple[object, ...]] = collections.Counter()

    def can_read(self, question: Question) -> Certainty:
        key = question[:3]
        self._searches[key] += 1
        pause = 1 + self._references[key] // _QUICK_SEARCH
        if self._searches[key] > _FIRST_SEARCHES and self._searches[key] % pause:
            return Certainty.no
        writer, reader = self.operators[question.writer], self.operators[question.reader]
        if question.why != Reader.holds:
            answer, self._references[key] = self._may_overlap(writer, reader, question.changed)
        else:
            answer, self._references[key] = self._still_holds(writer, reader, question)
        return answer

    def _still_holds(self, writer: Any, reader: Any, question: Question) -> tuple[Certainty, int]:
        readers = self._reached_from(reader)
        has_what_changed = self._has_an_array_in(question.changed, readers)
        if question.has_its_own_tensor and reader is not None and not is_decorated(reader):
            # Something keeps its tensor alive, even if that is out of our sight, as in a thread.
            has_another_part = not has_what_changed and self._has_an_array_in(
                question.part, readers
            )
            return Certainty.no if has_another_part else Certainty.yes, readers.references
        if not has_what_changed:
            return Certainty.no if readers.is_whole else Certainty.perhaps, readers.references
        # In a container that the writer has too, the array may be either one's.
        writers, array_types = self._reached_from(writer), self._array_types()
        in_common = {key for key, it in writers.objects.items() if not is_a(it, array_types)}
        is_its_own = self._has_an_array_in(question.changed, self._reached_from(reader, in_common))
        references = 2 * readers.references + writers.references
        return Certainty.yes if is_its_own else Certainty.perhaps, references

    def _may_overlap(self, writer: Any, reader: Any, span: range) -> tuple[Certainty, int]:
        """Unless the writer keeps the buffer itself, it may be from a free list that we miss."""
        writers, readers = self._reached_from(writer), self._reached_from(reader)
        references = writers.references + readers.references
        in_common = [it for key, it in writers.objects.items() if key in readers.objects]
        if any(is_a(each, _HANDOVERS) for each in in_common):
            return Certainty.no, references
        is_sure = writers.is_whole and readers.is_whole and self._has_an_array_in(span, writers)
        is_sure &= not any(is_a(each, _PERHAPS_HANDOVERS) for each in in_common)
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
