"""Looks into the messages that Python operators send one another.

A message can be any object. Dicts, lists, tuples, dataclasses and namespaces are containers, and we
look into those. Any other object may refer to what is not being sent, such as its sender's scratch
memory, so it stays closed.

Looking must never change what an app does. `isinstance` and `getattr` can run an object's own code,
and raise, as a dead `weakref.proxy` does. So everything here goes by an object's real type, and
calls only the methods of the built-in base classes.
"""

import copy
import dataclasses
import gc
import inspect
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from holopool._memory.buffer import Buffer

_MOST_DEPTH = 4
_MOST_ATTRIBUTES = 64
_MOST_VALUES = 65_536  # in a whole message, however it is nested
SCALAR_TYPES = frozenset(map(id, (bool, int, float, str, bytes, type(None))))


def is_a(value: object, kind: Any) -> bool:
    """As `isinstance`, without asking the value for its `__class__`."""
    return issubclass(type(value), kind)


def array_address(value: Any) -> int:
    """Where a NumPy array, a CuPy array or a Buffer begins. For anything else, 0."""
    if is_a(value, np.ndarray):
        return int(np.asarray(value).ctypes.data)
    if is_a(value, Buffer):
        return 0 if value.freed else int(value.ptr)
    cupy_array: Any = getattr(sys.modules.get("cupy"), "ndarray", ())
    return int(cupy_array.data.__get__(value).ptr) if is_a(value, cupy_array) else 0


def hides_an_array(value: object) -> bool:
    """Whether an object that is no container has an array as an attribute."""
    parts = gc.get_referents(value)[:_MOST_ATTRIBUTES]
    dicts = (each for each in parts if type(each) is dict)
    parts += [it for each in dicts for it in itertools.islice(each.values(), _MOST_ATTRIBUTES)]
    return not array_address(value) and any(map(array_address, parts))


def values_in(message: Any, most_per_container: int) -> Iterator[Any]:
    """The values that are neither containers nor plain scalars, up to four containers deep."""
    level, values_left = [message], _MOST_VALUES
    for _ in range(_MOST_DEPTH + 1):
        next_level = []
        for value in level:
            if (parts := _parts_of(value)) is None:
                yield value
            else:
                some = list(itertools.islice(parts.values, min(most_per_container, values_left)))
                values_left -= len(some)
                next_level += [part for part in some if id(type(part)) not in SCALAR_TYPES]
        level = next_level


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
