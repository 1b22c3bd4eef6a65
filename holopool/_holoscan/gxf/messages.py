"""Sees what Python operators receive and send.

A received tensor gets a *hold*, which counts its block under the receiver for as long as that has
the tensor or an array made from it. Under the sanitizer, each array that is received or sent is
also described to the engine. native/python/receive.cpp has the one wrapper of `receive`.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from holopool import _core
from holopool._core import array_address, values_in
from holopool._holoscan.versions import is_older_than
from holopool._libraries.streams import note_export
from holopool._libraries.torch.streams import note_current_stream
from holopool._memory.buffer import NO_SYNC
from holopool._memory.messages import hides_an_array, is_a
from holopool._memory.tensors import WithoutSync
from holopool._sanitizer.layouts import ArrayLayout, layout_of
from holopool._sanitizer.sanitizer import sanitizer
from holopool._supervisor import patches

from holoscan.core import InputContext, OutputContext, Tensor
from holoscan.gxf import Entity

AnyTensor = Tensor.__base__  # what ports deliver. `Tensor` is the subclass that Python makes
_HOLD, _INTERFACE = "_holopool_hold", "__cuda_array_interface__"
# Before 3.11 a versioned DLPack export does not keep its memory, which a pool would hand out again.
_VERSIONED_EXPORTS_DANGLE = is_older_than("3.11")
_SANITIZERS_LIMITS = {"in_a_container": 4096, "in_all": 65_536}  # on the values that are looked at
_SMALLEST_FOLLOWED = 1024  # bytes
_MADE_ELSEWHERE = (
    "they were made outside a tick, as in a constructor, or by an allocator that holopool does not "
    "serve. Make them in `start` or `compute`"
)
_IN_AN_OBJECT = "they are inside objects of the app's own class. Send a dict or a dataclass"
# An entity cannot list its tensors, so they are noted as they are added.
_added: WeakKeyDictionary[Any, list[ArrayLayout]] = WeakKeyDictionary()


def note_receipt(tensor: Any, *, from_a_share: bool = False) -> bool:
    """Count a tensor under the running operator. Returns whether its memory is a pool's."""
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


def note_copied_to_be_sent(array: Any) -> None:
    for layout in _layouts_in(array):
        sanitizer.engine.emitted(None, *layout)


@functools.cache
def watch_receipts() -> None:
    patch = patches.RECEIVED_TENSORS
    receive = _core.noting_receive(InputContext.receive, AnyTensor, _HOLD)
    patch.replace(InputContext, "receive", receive)
    patch.wrap(AnyTensor, "__dlpack__", _export)
    patch.replace(AnyTensor, _INTERFACE, _core.noting_interface(note_current_stream))


@functools.cache
def show_to_the_sanitizer() -> None:
    _core.show_messages_to(_show_received)
    patches.SENT_TENSORS.wrap(OutputContext, "emit", _emit)
    patches.SENT_TENSORS.wrap(Entity, "add", _add)


def _show_received(message: Any) -> None:
    # Holoscan makes these tensors for each receiver. Any other message is the sender's object.
    values = dict.values(message) if type(message) is dict else [message]
    has_own_tensors = _core.is_sanitizing() and all(type(value) is AnyTensor for value in values)
    for array, layout in _arrays_in(message):
        hold = getattr(array, _HOLD, None) if has_own_tensors else None
        sanitizer.engine.received(layout.address, layout.size, layout.shape, hold)


def _export(call: Callable[..., Any], tensor: Any, /, *arguments: Any, **options: Any) -> Any:
    capsule = call(tensor, *arguments, **options)
    if _VERSIONED_EXPORTS_DANGLE and options.get("max_version"):
        _core.keep_export_alive(capsule, call(tensor, stream=NO_SYNC))
    if hold := vars(tensor).get(_HOLD):
        hold.last_as_long_as(capsule)
    note_export(tensor.data, arguments[0] if arguments else options.get("stream"))
    return capsule


def _emit(
    call: Callable[..., Any], output: Any, /, data: Any, *arguments: Any, **options: Any
) -> Any:
    port = arguments[0] if arguments else options.get("name")
    added = _added.get(data, ()) if is_a(data, Entity) else ()
    layouts = [*added, *_layouts_in(data)]  # first, since an emit may take a tensor's contents
    result = call(output, data, *arguments, **options)
    for layout in layouts:
        if not sanitizer.engine.emitted(port or "", *layout) and layout.size >= _SMALLEST_FOLLOWED:
            sanitizer.note_unfollowed(_MADE_ELSEWHERE)
    if not layouts and any(map(hides_an_array, values_in(data))):
        sanitizer.note_unfollowed(_IN_AN_OBJECT)
    return result


def _add(
    call: Callable[..., Any], entity: Any, /, tensor: Any, *arguments: Any, **options: Any
) -> Any:
    _added.setdefault(entity, []).extend(_layouts_in(tensor))
    return call(entity, tensor, *arguments, **options)


def _layouts_in(message: Any) -> list[ArrayLayout]:
    return [layout for _, layout in _arrays_in(message)]


def _arrays_in(message: Any) -> Iterator[tuple[Any, ArrayLayout]]:
    for value in values_in(message, **_SANITIZERS_LIMITS) if _core.is_sanitizing() else ():
        array = value.source if is_a(value, (WithoutSync, _core.Unordered)) else value
        address = array.data if is_a(array, AnyTensor) else array_address(array)
        if address and (layout := layout_of(array, address)):
            yield array, layout
