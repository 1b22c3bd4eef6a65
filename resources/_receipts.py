"""Counts each tensor that a Python operator receives under that operator, while it has it."""

import functools
import sys
import weakref
from typing import Any

import numpy as np

from holopool import Buffer, _core
from holopool._memory.messages import items_in
from holopool._memory.ties import note_export

from holoscan.core import InputContext, Tensor

AnyTensor = Tensor.__base__  # what ports deliver; `Tensor` is its Python-made kind
_HOLD, _INTERFACE = "_holopool_hold", "__cuda_array_interface__"
_MOST_ITEMS = 64  # of each container in a message, that are looked at

# An array has no room for its holds. By its id: what removes the entry, and a hold for each label.
_array_holds: dict[int, tuple[weakref.ref[Any], dict[int, _core.Hold]]] = {}


def note_receipt(tensor: Any, *, from_a_share: bool = False) -> bool:
    """Returns whether its memory is a pool's."""
    hold = _core.add_hold(tensor.data, from_a_share)
    if hold is not None:
        setattr(tensor, _HOLD, hold)
    return hold is not None


def is_held(tensor: Any) -> bool:
    """Whether it already counts under the operator that received it."""
    hold = getattr(tensor, _HOLD, None)
    return hold is not None and hold.counts


def note_passed_on(tensor: Any) -> None:
    vars(tensor).pop(_HOLD, None)


class _NotingInterface:
    """Holoscan sets a tensor's CUDA array interface as an attribute. This sees who reads it."""

    def __get__(self, tensor: Any, _: type | None = None) -> Any:
        if tensor is None or (interface := vars(tensor).get(_INTERFACE)) is None:
            raise AttributeError(f"this tensor has no {_INTERFACE}")
        note_export(tensor.data)
        return interface

    def __set__(self, tensor: Any, interface: Any) -> None:
        vars(tensor)[_INTERFACE] = interface

    def __delete__(self, tensor: Any) -> None:
        del vars(tensor)[_INTERFACE]


@functools.cache
def watch_receipts() -> None:
    export = AnyTensor.__dlpack__

    def note_the_rest(message: Any) -> None:
        for item in items_in(message, _MOST_ITEMS):
            _note(item)

    @functools.wraps(export)
    def noting_export(tensor: Any, *arguments: Any, **options: Any) -> Any:
        capsule = export(tensor, *arguments, **options)
        if hold := vars(tensor).get(_HOLD):
            hold.last_as_long_as(capsule)
        note_export(tensor.data, arguments[0] if arguments else options.get("stream"))
        return capsule

    InputContext.receive = _core.noting_receive(
        InputContext.receive, AnyTensor, note_the_rest, _HOLD
    )
    AnyTensor.__dlpack__ = noting_export
    AnyTensor.__cuda_array_interface__ = _NotingInterface()


def _note(message: Any) -> None:
    if isinstance(message, AnyTensor):
        note_receipt(message)
    elif (address := address_of_array(message)) and (hold := _core.add_hold(address, False)):
        # Every receiver gets this same object, so all count for as long as any has it.
        key, forget = id(message), _array_holds.pop
        reference = weakref.ref(message, lambda _: forget(key, None))
        _array_holds.setdefault(key, (reference, {}))[1][hold.label] = hold


def arrays_counted_under(label: int) -> set[int]:
    """The ids of those that it received as they were sent, and that someone still has."""
    return {key for key, (_, holds) in list(_array_holds.items()) if label in holds}


def address_of_array(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return int(value.ctypes.data)
    if isinstance(value, Buffer):
        return 0 if value.freed else value.ptr
    cupy_array = getattr(sys.modules.get("cupy"), "ndarray", ())
    return int(value.data.ptr) if isinstance(value, cupy_array) else 0
