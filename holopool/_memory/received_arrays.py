"""Counts an array that operators receive as a Python object under each of those operators.

A Holoscan tensor carries its own hold as an attribute, but an array has no room for one. So its
holds are kept here for as long as the array lives. Every receiver gets the same object, so they all
count for as long as any of them has it.
"""

import weakref
from typing import Any

from holopool import _core
from holopool._memory.messages import array_address

# By the array's id: the weak reference that removes the entry, and a hold for each operator's
# label.
_holds: dict[int, tuple[weakref.ref[Any], dict[int, _core.Hold]]] = {}


def note_received_array(value: object) -> None:
    """Does nothing unless it is an array in a pool's memory."""
    if (address := array_address(value)) and (hold := _core.add_hold(address, False)):
        key, forget = id(value), _holds.pop
        reference = weakref.ref(value, lambda _: forget(key, None))
        _holds.setdefault(key, (reference, {}))[1][hold.label] = hold


def arrays_counted_under(label: int) -> set[int]:
    """The ids of the live arrays that this operator received."""
    return {key for key, (_, holds) in list(_holds.items()) if label in holds}
