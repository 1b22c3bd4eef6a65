"""Finds the values in a message between Python operators.

Dicts, lists, tuples, dataclasses and namespaces are looked into. Any other object may refer to
what is not sent, such as its sender's scratch memory.
"""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

_MOST_DEPTH = 4
_SCALARS = frozenset({bool, int, float, str, bytes, type(None)})


def items_in(message: Any, most: int = 4096, depth: int = _MOST_DEPTH) -> Iterator[Any]:
    """For counting: all but plain scalars, from the first `most` of each container."""
    parts = _parts_of(message)
    if parts is None:
        yield message
    elif depth:
        values = parts.values() if isinstance(parts, Mapping) else parts
        for part in [it for it in itertools.islice(values, most) if type(it) not in _SCALARS]:
            yield from items_in(part, most, depth - 1)


def converted(message: Any, convert: Callable[[Any], Any], outer: tuple[int, ...] = ()) -> Any:
    """With every value converted. A container is copied only if a value in it is replaced."""
    parts = _parts_of(message)
    if parts is None:
        return convert(message)
    is_keyed = isinstance(parts, Mapping)
    if id(message) in outer or _SCALARS.issuperset(
        map(type, parts.values() if is_keyed else parts)
    ):
        return message
    changes, outer = {}, (*outer, id(message))
    for key, part in parts.items() if is_keyed else enumerate(parts):
        if type(part) not in _SCALARS and (new := converted(part, convert, outer)) is not part:
            changes[key] = new
    return _changed(message, changes) if changes else message


def _parts_of(value: Any) -> Any:
    """A mapping or a sequence, or None if it is no container."""
    if isinstance(value, dict | list | tuple):
        return value
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if hasattr(type(value), "__dataclass_fields__"):
        return {it.name: getattr(value, it.name, None) for it in dataclasses.fields(value)}
    return None


def _changed(container: Any, changes: Mapping[Any, Any]) -> Any:
    if isinstance(container, tuple):
        parts = [changes.get(place, part) for place, part in enumerate(container)]
        return tuple.__new__(type(container), parts)
    result = copy.copy(container)
    for key, value in changes.items():
        if isinstance(result, dict | list):
            result[key] = value
        else:
            object.__setattr__(result, key, value)  # it may be frozen
    return result
