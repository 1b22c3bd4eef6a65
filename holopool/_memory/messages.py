"""Rebuilds the messages that Python operators send one another, with their arrays converted.

native/python/messages.h says what a container is, and finds the arrays in one. As there, an
object's real type decides: `isinstance` and `getattr` can run its own code, and raise, as a dead
`weakref.proxy` does.
"""

import copy
import dataclasses
import gc
import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

from holopool._core import array_address

_MOST_ATTRIBUTES = 64
SCALAR_TYPES = frozenset(map(id, (bool, int, float, str, bytes, type(None))))


def is_a(value: object, kind: Any) -> bool:
    """As `isinstance`, without asking the value for its `__class__`."""
    return issubclass(type(value), kind)


def hides_an_array(value: object) -> bool:
    """Whether an object that is no container has an array as an attribute."""
    parts = gc.get_referents(value)[:_MOST_ATTRIBUTES]
    dicts = (each for each in parts if type(each) is dict)
    parts += [it for each in dicts for it in itertools.islice(each.values(), _MOST_ATTRIBUTES)]
    return not array_address(value) and any(map(array_address, parts))


def converted(message: Any, convert: Callable[[Any], Any], outer: tuple[int, ...] = ()) -> Any:
    """With every value converted. A container is copied only if a value in it is replaced."""
    if (parts := _parts_of(message)) is None:
        return convert(message)
    values = list(parts.values)
    contains_itself = id(message) in outer
    if contains_itself or SCALAR_TYPES.issuperset(map(id, map(type, values))):
        return message
    outer = (*outer, id(message))
    changes = {
        key: new
        for key, part in zip(parts.keys, values, strict=False)
        if id(type(part)) not in SCALAR_TYPES
        if (new := converted(part, convert, outer)) is not part
    }
    return _changed(message, changes) if changes else message


class _Parts(NamedTuple):
    keys: Iterable[Any]  # or indexes, or the names of fields
    values: Iterable[Any]


def _parts_of(value: Any) -> _Parts | None:
    """None if it is no container."""
    kind = type(value)
    if issubclass(kind, dict):
        return _Parts(dict.keys(value), dict.values(value))
    if issubclass(kind, list):
        return _Parts(itertools.count(), list.__iter__(value))
    if issubclass(kind, tuple):
        return _Parts(itertools.count(), tuple.__iter__(value))
    if issubclass(kind, SimpleNamespace):
        return _parts_of(vars(SimpleNamespace)["__dict__"].__get__(value))
    try:
        type.__getattribute__(kind, "__dataclass_fields__")
    except AttributeError:
        return None
    names = [field.name for field in dataclasses.fields(kind)]
    return _Parts(names, (_field_of(value, name) for name in names))


def _field_of(instance: object, name: str) -> object:
    found = inspect.getattr_static(instance, name, None)
    try:
        return found.__get__(instance) if type(found) is MemberDescriptorType else found
    except AttributeError:  # a slot that was never set
        return None


def _changed(container: Any, changes: Mapping[Any, Any]) -> Any:
    if isinstance(container, tuple):
        parts = [changes.get(index, part) for index, part in enumerate(container)]
        return tuple.__new__(type(container), parts)
    result = copy.copy(container)
    for key, value in changes.items():
        if isinstance(result, dict | list):
            result[key] = value
        else:
            object.__setattr__(result, key, value)  # a dataclass may be frozen
    return result
