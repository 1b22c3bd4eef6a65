"""Puts a message in the form that its receivers can read."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from holopool import _core
from holopool._holoscan.gxf.links import links_of
from holopool._holoscan.gxf.messages import AnyTensor, note_copied_to_be_sent, note_passed_on
from holopool._memory.buffer import Buffer, address_of
from holopool._memory.dtypes import narrow_dtype_of
from holopool._memory.messages import converted
from holopool._memory.tensors import WithoutSync, is_on_device

from holoscan.core import IOSpec, Operator

_TENSOR_CODES = (0, 1, 2, 5)  # DLPack's, of the dtypes that Holoscan 4 takes


class Receivers(NamedTuple):
    """Of one output, by name."""

    in_python: list[str]
    in_cpp: list[str]
    are_remote: bool

    @classmethod
    def of(cls, operator: Any, port: str) -> "Receivers":
        graph, outputs = operator.fragment.graph, operator.spec.outputs
        port = port or next(iter(outputs), "")
        links = links_of(operator.fragment)
        names = {it.receiver for it in links if (it.sender, it.output) == (operator.name, port)}
        nodes = [node for node in graph.get_next_nodes(operator) if node.name in names]
        local = [node for node in nodes if node.operator_type != Operator.OperatorType.VIRTUAL]
        return cls(
            [node.name for node in local if isinstance(node, Operator)],
            [node.name for node in local if not isinstance(node, Operator)],
            len(local) < len(nodes)
            or (port in outputs and outputs[port].connector_type == IOSpec.ConnectorType.UCX),
        )


def as_tensors(message: Any) -> dict[str, Any] | None:
    """None unless it is a mapping of names to what Holoscan's tensors can hold."""
    if type(message) is not dict and not isinstance(message, Mapping):
        return None
    for name, value in message.items():
        if not (isinstance(name, str) and _fits_a_tensor(value)):
            return None
    return {name: _as_a_tensor(value) for name, value in message.items()}


def emit_in_another_form(
    message: Any, receivers: Receivers, emit: Callable[..., None], operator: Any
) -> None:
    """For a message that is not a dict of tensors. C++ cannot read one that is a Python object."""
    if isinstance(message, AnyTensor):
        return emit(_as_a_tensor(message))
    is_keyed = isinstance(message, Mapping)
    arrays = [
        it for it in (message.values() if is_keyed else [message]) if hasattr(it, "__dlpack__")
    ]
    if not (receivers.in_cpp and arrays):
        message = converted(message, _picklable if receivers.are_remote else _lasting)
        # Holoscan would make tensors of a dict's arrays, whatever their dtype.
        return emit(message, emitter_name="PyObject") if is_keyed and arrays else emit(message)
    for array in (each for each in arrays if not _fits_a_tensor(each)):
        raise TypeError(
            f"{receivers.in_cpp[0]!r} is a C++ operator, and Holoscan's tensors cannot hold this "
            f"{type(array).__name__} of {array.dtype}; convert it, or view it as unsigned integers"
        )
    if not is_keyed:
        # Python's receivers know this name, and get a bare array again.
        return emit(
            {f"#{'cupy' if is_on_device(message) else 'numpy'}: tensor": _as_a_tensor(message)}
        )
    others = {key: value for key, value in message.items() if not hasattr(value, "__dlpack__")}
    if others and (receivers.in_python or not operator.is_metadata_enabled):
        key, value = next(iter(others.items()))
        raise TypeError(
            f"{key!r} is a {type(value).__name__}, and the C++ operator {receivers.in_cpp[0]!r} "
            "reads only tensors. It can go as metadata, if that is on and no Python operator is on "
            "this port; put it in self.metadata yourself, or give each a port of its own"
        )
    tensors = {str(key): _as_a_tensor(value) for key, value in message.items() if key not in others}
    with _added_to(operator.metadata, {str(key): value for key, value in others.items()}):
        emit(tensors)


@contextmanager
def _added_to(metadata: Any, values: Mapping[str, Any]) -> Iterator[None]:
    """For one emit, so that other ports do not carry them."""
    earlier = {key: metadata.pop(key) for key in values if key in metadata}
    try:
        for key, value in values.items():
            metadata[key] = value
        yield
    finally:
        for key in values:
            metadata.erase(key)
        for key, value in earlier.items():
            metadata[key] = value


def _lasting(item: Any) -> Any:
    """A view of a buffer outlasts its sender's `free()`."""
    if isinstance(item, AnyTensor):
        note_passed_on(item)
    return item._view(0, item.shape, item.dtype) if isinstance(item, Buffer) else item


def _picklable(item: Any) -> Any:
    return item.array() if isinstance(item, Buffer) else item


def _fits_a_tensor(value: Any) -> bool:
    if isinstance(value, Buffer):
        return value._dtype.dlpack_code in _TENSOR_CODES
    if isinstance(value, AnyTensor):
        return True
    if not hasattr(value, "__dlpack__"):
        return False
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype.char in "bBhHiIlLqQefdFD" and dtype.isnative and not hasattr(value, "mask")
    return str(dtype) != "torch.bool" and narrow_dtype_of(value) is None


def _as_a_tensor(value: Any) -> Any:
    """The form of the value that Holoscan turns into a tensor, with no extra ordering."""
    if isinstance(value, Buffer):
        return _core.Unordered(value)
    if isinstance(value, AnyTensor):
        note_passed_on(value)
        return value
    # Some C++ operators ignore strides, and any receiver may write to a tensor.
    flags = getattr(value, "flags", None)
    if flags is not None and not (flags.c_contiguous and getattr(flags, "writeable", True)):
        value = _about_to_be_copied(value).copy(order="C")
    elif hasattr(value, "contiguous") and not value.is_contiguous():
        value = _about_to_be_copied(value).contiguous()
    return value if type(value) is np.ndarray else WithoutSync(value)


def _about_to_be_copied(array: Any) -> Any:
    note_copied_to_be_sent(array)
    if not is_on_device(array):
        _core.wait_on_host(address_of(array), _core.HostWait.all_named)
    return array
