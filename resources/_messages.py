"""Tells the sanitizer who each output reaches, and what Python operators send and receive."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from holopool import Buffer, _core
from holopool._holders import holder_number
from holopool._memory.messages import items_in
from holopool._memory.sanitizing import sanitizer
from holopool._memory.tensors import WithoutSync
from holopool.resources._receipts import AnyTensor, address_of_array

from holoscan.core import InputContext, OutputContext
from holoscan.gxf import Entity

_LARGEST_PIXEL = 64  # bytes
_added: "WeakKeyDictionary[Any, list[_Layout]]" = WeakKeyDictionary()  # an entity lists nothing


class _Layout(NamedTuple):
    """`Layout`, in native/engine/sanitizer/unwritten.h, and the shape."""

    address: int
    size: int
    row: int
    has_gaps: bool
    shape: str


def show_to_the_sanitizer(fragment: Any) -> None:
    _watch_messages()
    operators = fragment.graph.get_nodes()
    inputs = {f"{it.name}.{port}": it.name for it in operators for port in it.spec.inputs}
    receivers_of = fragment.graph.get_port_connectivity_maps()[1]
    for operator in operators:
        outputs: dict[str, set[int]] = defaultdict(set)
        for port in operator.spec.outputs:
            for receiver in receivers_of.get(f"{operator.name}.{port}", ()):
                outputs[port].add(holder_number(inputs.get(receiver, receiver)))
        if len(outputs) == 1:  # it need not be named
            outputs[""] = next(iter(outputs.values()))
        sanitizer().set_outputs(holder_number(operator.name), outputs)


def note_copied_to_be_sent(array: Any) -> None:
    for layout in _layouts_in(array):
        sanitizer().emitted(None, *layout)


@functools.cache
def _watch_messages() -> None:
    receive, emit, add = InputContext.receive, OutputContext.emit, Entity.add

    @functools.wraps(receive)
    def showing_receive(*arguments: Any, **options: Any) -> Any:
        message = receive(*arguments, **options)
        for layout in _layouts_in(message):
            sanitizer().received(layout.address, layout.size, layout.shape)
        return message

    @functools.wraps(emit)
    def showing_emit(context: Any, data: Any, *arguments: Any, **options: Any) -> Any:
        port = arguments[0] if arguments else options.get("name")
        result = emit(context, data, *arguments, **options)
        added = _added.get(data, ()) if isinstance(data, Entity) else ()
        for layout in (*added, *_layouts_in(data)):
            sanitizer().emitted(port or "", *layout)
        return result

    @functools.wraps(add)
    def showing_add(entity: Any, tensor: Any, *arguments: Any, **options: Any) -> Any:
        _added.setdefault(entity, []).extend(_layouts_in(tensor))
        return add(entity, tensor, *arguments, **options)

    InputContext.receive, OutputContext.emit = showing_receive, showing_emit
    Entity.add = showing_add


def _layouts_in(message: Any) -> Iterator[_Layout]:
    for item in items_in(message) if _core.is_sanitizing() else ():
        item = item.source if isinstance(item, WithoutSync | _core.Unordered) else item
        address = item.data if isinstance(item, AnyTensor) else address_of_array(item)
        # NumPy writes to an array of objects as it frees it.
        if address and item.nbytes and not getattr(item.dtype, "hasobject", False):
            yield _layout_of(item, address)


def _layout_of(array: Any, address: int) -> _Layout:
    shape = tuple(array.shape)
    if isinstance(array, Buffer):
        steps = [math.prod(shape[axis + 1 :]) * array.itemsize for axis in range(len(shape))]
    else:
        steps = array.strides
    reaches = [(length - 1) * stride for length, stride in zip(shape, steps, strict=True)]
    size = sum(map(abs, reaches)) + array.itemsize
    strides = [abs(stride) for length, stride in zip(shape, steps, strict=True) if length > 1]
    has_gaps = size > array.size * array.itemsize
    rows = [stride for stride in sorted(strides)[1:] if stride > _LARGEST_PIXEL]
    row = max(strides) if has_gaps else min(rows, default=max(strides) if len(strides) > 1 else 0)
    return _Layout(address + sum(min(0, each) for each in reaches), size, row, has_gaps, str(shape))
