"""Finds which operator leaks the arrays that several operators received as the same objects.

Such an array counts under every receiver for as long as any of them has it, so the counts alone
would blame them all. We follow each operator's Python references to see which one has the arrays.
"""

import functools

from holopool._core import arrays_counted_under
from holopool._sanitizer.references import reached_from
from holopool._supervisor.graph import Graph

_FEWEST_ARRAYS = 4


class Keepers:
    """For the end of one run. Each operator is searched once at most."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def of_arrays_under(self, label: int) -> list[int] | None:
        """The labels of the operators that refer to most of the arrays counted under `label`.

        None if that count is not of received arrays. Empty if no operator can be seen to keep them.
        """
        arrays = arrays_counted_under(label)
        if len(arrays) < _FEWEST_ARRAYS:
            return None
        return [
            it for it, reached in self._reached.items() if 2 * len(arrays & reached) >= len(arrays)
        ]

    @functools.cached_property
    def _reached(self) -> dict[int, set[int]]:
        return {
            node.label: set(reached_from(node.python_object, self._graph.framework_types).objects)
            for node in self._graph.nodes
            if node.python_object is not None
        }
