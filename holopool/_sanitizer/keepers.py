"""Finds which operator leaks the arrays that several operators received as the same objects.

Such an array counts under every receiver for as long as any of them has it, so the counts alone
would blame them all. We follow each operator's Python references to see which one has the arrays.
"""

import gc
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from holopool._memory.messages import is_a
from holopool._memory.received_arrays import arrays_counted_under
from holopool._supervisor.graph import Graph

_MOST_OBJECTS = 1_000_000
_FEWEST_ARRAYS = 4


def operators_keeping_arrays_of(graph: Graph, label: int) -> list[int] | None:
    """The labels of the operators that refer to most of the arrays counted under `label`.

    None if that count is not of received arrays. Empty if no operator can be seen to keep them.
    """
    arrays = arrays_counted_under(label)
    if len(arrays) < _FEWEST_ARRAYS:
        return None
    return [
        node.label
        for node in graph.nodes
        if node.python_object is not None
        if 2 * len(arrays & _reached_from(node.python_object, graph.framework_types)) >= len(arrays)
    ]


def _reached_from(operator: Any, framework_types: tuple[type, ...]) -> set[int]:
    """The ids of all that its attributes, its classes and their code refer to."""
    inherited = [base for each in framework_types for base in each.__mro__]
    classes = [kind for kind in type(operator).__mro__ if kind not in inherited]
    left = [value for each in (operator, *classes) for value in vars(each).values()]
    seen: dict[int, object] = {}  # holding each object keeps its id from being reused
    while left and len(seen) < _MOST_OBJECTS:
        value = left.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            if not is_a(value, (ModuleType, type, *framework_types)):
                left += _referents_of(value)
    return set(seen)


def _referents_of(value: Any) -> Iterator[object]:
    if is_a(value, FunctionType):
        if not value.__globals__.get("__name__", "").startswith(("holopool.", "holoscan.")):
            yield from (value.__globals__.get(name) for name in value.__code__.co_names)
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # the cell is empty
                yield cell.cell_contents
    elif is_a(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif is_a(value, np.ndarray):
        yield vars(np.ndarray)["base"].__get__(value)
    else:
        yield from gc.get_referents(value)
