"""Follows an operator's Python references, to see which objects it can still reach."""

import gc
import logging
from collections import deque
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from holopool._memory.messages import SCALAR_TYPES, is_a

# Holoscan's `create_op` keeps a function's last arguments here, and replaces them before it calls
# the function again.
_LAST_ARGUMENTS = "dynamic_kwargs"


class Reach(NamedTuple):
    objects: dict[int, Any]  # by id
    references: int  # how many were followed
    is_whole: bool  # false if the search gave up


def is_decorated(operator: Any) -> bool:
    return _LAST_ARGUMENTS in vars(operator)


def reached_from(
    operator: Any,
    closed_types: tuple[type, ...],
    avoided: Container[int] = (),
    *,
    most_references: int = 1_000_000,
) -> Reach:
    """All that its attributes, its classes and their code refer to, the nearest first.

    It does not look inside objects of `closed_types`, nor go through those whose ids are `avoided`.
    """
    inherited = {id(base) for each in closed_types for base in each.__mro__}
    classes = [kind for kind in type(operator).__mro__ if id(kind) not in inherited]
    left = deque(
        value
        for each in (operator, *classes)
        for name, value in list(vars(each).items())
        if name != _LAST_ARGUMENTS
    )
    closed = (ModuleType, type, logging.Logger, *closed_types)
    seen: dict[int, Any] = {}  # holding each object keeps its id from being reused
    references = len(left)
    while left:
        value = left.popleft()
        if id(value) not in seen and id(value) not in avoided:
            seen[id(value)] = value
            if references < most_references and not is_a(value, closed):
                found = list(islice(_referents_of(value, most_references // 10), most_references))
                references += len(found)
                left += (each for each in found if id(type(each)) not in SCALAR_TYPES)
    return Reach(seen, references, is_whole=references < most_references)


def _referents_of(value: Any, most: int) -> Iterator[object]:
    """Of a very long list, deque or dict, only the values at its two ends."""
    kind: Any = next((it for it in (list, deque, dict) if is_a(value, it)), None)
    if kind and kind.__len__(value) > most:
        values = dict.values(value) if kind is dict else None
        ends = (
            (iter(values), reversed(values))
            if values
            else (kind.__iter__(value), kind.__reversed__(value))
        )
        with suppress(RuntimeError):  # another thread has changed it
            yield from [each for end in ends for each in islice(end, most // 2)]
    elif is_a(value, FunctionType):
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
