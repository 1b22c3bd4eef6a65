"""Finds the values in a message between Python operators."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

_MOST_DEPTH = 4
_SCALARS = frozenset({bool, int, float, str, bytes, type(None)})


def items_in(message: Any, most: int = 4096, depth: int = _MOST_DEPTH) -> Iterator[Any]:
    """All but plain scalars, from the first `most` of each container."""
    parts = _parts_of(message)
    if parts is None:
        yield message
    elif depth:
        for part in [it for it in itertools.islice(parts, most) if type(it) not in _SCALARS]:
            yield from items_in(part, most, depth - 1)


def _parts_of(value: Any) -> Iterable[Any] | None:
    """Any other object may refer to what is not sent, such as its sender's scratch memory."""
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, SimpleNamespace):
        return vars(value).values()
    if hasattr(type(value), "__dataclass_fields__"):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return None
