"""Follows an operator's Python references, to see which objects it can still reach."""

import gc
import logging
from collections.abc import Container, Iterator
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from holopool._memory.messages import is_a

_MOST_OBJECTS = 1_000_000
# Holoscan's `create_op` keeps a function's last arguments here, and replaces them before it calls
# the function again.
_LAST_ARGUMENTS = "dynamic_kwargs"


def is_decorated(operator: Any) -> bool:
    return _LAST_ARGUMENTS in vars(operator)


def reached_from(
    operator: Any, closed_types: tuple[type, ...], avoided: Container[int] = ()
) -> dict[int, Any]:
    """By id, all that its attributes, its classes and their code refer to.

    It does not look inside objects of `closed_types`, nor go through those whose ids are `avoided`.
    """
    inherited = [base for each in closed_types for base in each.__mro__]
    classes = [kind for kind in type(operator).__mro__ if kind not in inherited]
    left = [
        value
        for each in (operator, *classes)
        for name, value in list(vars(each).items())
        if name != _LAST_ARGUMENTS
    ]
    closed = (ModuleType, type, logging.Logger, *closed_types)
    seen: dict[int, Any] = {}  # holding each object keeps its id from being reused
    while left and len(seen) < _MOST_OBJECTS:
        value = left.pop()
        if id(value) not in seen and id(value) not in avoided:
            seen[id(value)] = value
            if not is_a(value, closed):
                left += _referents_of(value)
    return seen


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
