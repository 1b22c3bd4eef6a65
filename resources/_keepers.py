"""Finds which operator keeps the arrays that every receiver got as the same objects."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from holopool._holders import holder_number
from holopool.resources._receipts import arrays_counted_under

from holoscan.core import Fragment, Operator

_MOST_OBJECTS = 1_000_000
_FEWEST_ARRAYS = 4


def keepers_in_place_of(operators: Sequence[Any], label: int) -> list[int] | None:
    """Those whose state or code refers to most of what is counted under that label.

    None if that count is its own, and empty if the keeper cannot be told.
    """
    arrays = arrays_counted_under(label)
    if len(arrays) < _FEWEST_ARRAYS:
        return None
    in_python = [each for each in operators if isinstance(each, Operator)]
    keepers = [it for it in in_python if 2 * len(arrays & _reached_from(it)) >= len(arrays)]
    return [holder_number(each.name) for each in keepers]


def _reached_from(operator: Any) -> set[int]:
    classes = [kind for kind in type(operator).__mro__ if kind not in Operator.__mro__]
    left = [value for each in (operator, *classes) for value in vars(each).values()]
    seen: dict[int, object] = {}  # which keeps each id its own
    while left and len(seen) < _MOST_OBJECTS:
        value = left.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            left += _referents_of(value)
    return set(seen)


def _referents_of(value: Any) -> Iterator[object]:
    if isinstance(value, FunctionType):
        if not value.__globals__.get("__name__", "").startswith(("holopool.", "holoscan.")):
            yield from (value.__globals__.get(name) for name in value.__code__.co_names)
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # it is empty
                yield cell.cell_contents
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, np.ndarray):
        yield value.base
    elif not isinstance(value, ModuleType | type | Fragment | Operator):
        yield from gc.get_referents(value)
