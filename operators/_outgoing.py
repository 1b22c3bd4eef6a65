"""Puts a message in the form that its receivers can read."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from holopool import Buffer
from holopool._memory.buffer import NO_SYNC
from holopool._memory.dtypes import narrow_dtype_of
from holopool._memory.tensors import is_on_device
from holopool.resources._messages import note_copied_to_be_sent
from holopool.resources._receipts import AnyTensor, note_passed_on

from holoscan.core import IOSpec, Operator, Tensor


class Receivers(NamedTuple):
    """Of one output, by name."""

    in_python: list[str]
    in_cpp: list[str]
    are_remote: bool

    @classmethod
    def of(cls, operator: Any, port: str) -> "Receivers":
        graph, outputs = operator.fragment.graph, operator.spec.outputs
        port = port or next(iter(outputs), "")
        links = graph.get_port_connectivity_maps()[1].get(f"{operator.name}.{port}", ())
        names = {link.rpartition(".")[0] for link in links}
        nodes = [node for node in graph.get_next_nodes(operator) if node.name in names]
        local = [node for node in nodes if node.operator_type != Operator.OperatorType.VIRTUAL]
        return cls(
            [node.name for node in local if isinstance(node, Operator)],
            [node.name for node in local if not isinstance(node, Operator)],
            len(local) < len(nodes)
            or (port in outputs and outputs[port].connector_type == IOSpec.ConnectorType.UCX),
        )


def is_all_tensors(message: Any) -> bool:
    return isinstance(message, Mapping) and all(
        isinstance(name, str) and _fits_a_tensor(value) for name, value in message.items()
    )


def as_tensors(message: Mapping[str, Any]) -> dict[str, Any]:
    return {name: as_tensor(value) for name, value in message.items()}


def in_another_form(message: Any, receivers: Receivers, metadata: Any) -> Any:
    """For a message that is not a dict of tensors. C++ cannot read one that is a Python object."""
    if isinstance(message, AnyTensor):
        return as_tensor(message)
    values = message.values() if isinstance(message, Mapping) else [message]
    arrays = [value for value in values if hasattr(value, "__dlpack__")]
    if not (receivers.in_cpp and arrays):
        return _for_python(message, receivers.are_remote)
    for array in (each for each in arrays if not _fits_a_tensor(each)):
        raise TypeError(
            f"{receivers.in_cpp[0]!r} is a C++ operator, and Holoscan's tensors cannot have the "
            f"dtype {array.dtype}; convert it, or view it as unsigned integers"
        )
    if not isinstance(message, Mapping):
        # Python's receivers know this name, and get a bare array again.
        return {"#cupy: tensor" if is_on_device(message) else "#numpy: tensor": as_tensor(message)}
    others = {key: value for key, value in message.items() if not hasattr(value, "__dlpack__")}
    if others and receivers.in_python:
        key, value = next(iter(others.items()))
        raise TypeError(
            f"{key!r} is a {type(value).__name__}, and this port goes both to the C++ operator "
            f"{receivers.in_cpp[0]!r}, which reads only tensors, and to "
            f"{receivers.in_python[0]!r}; put it in self.metadata, or give each a port of its own"
        )
    for key, value in others.items():
        metadata[str(key)] = value
    return {str(key): as_tensor(value) for key, value in message.items() if key not in others}


def _for_python(message: Any, is_remote: bool) -> Any:
    """A view of a buffer outlasts its sender's `free()`. Only an array can be pickled."""
    if isinstance(message, Buffer):
        return message.array() if is_remote else message._view(0, message.shape, message.dtype)
    if isinstance(message, AnyTensor):
        note_passed_on(message)
    elif type(message) is dict:
        return {key: _for_python(value, is_remote) for key, value in message.items()}
    elif type(message) in (list, tuple) and any(isinstance(it, Buffer | dict) for it in message):
        return type(message)(_for_python(value, is_remote) for value in message)
    return message


def _fits_a_tensor(value: Any) -> bool:
    if isinstance(value, AnyTensor):
        return True
    if not hasattr(value, "__dlpack__"):
        return False
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iufc" and dtype.isbuiltin != 2 and dtype.isnative
    return str(dtype) != "torch.bool" and narrow_dtype_of(value) is None


class _WithoutSync:
    """Holoscan asks DLPack to order the legacy stream, a barrier. The message has the stream."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.__dlpack_device__ = source.__dlpack_device__

    def __dlpack__(self, **_: object) -> Any:
        takes_a_stream = isinstance(self._source, Buffer) or is_on_device(self._source)
        return self._source.__dlpack__(stream=NO_SYNC if takes_a_stream else None)


def as_tensor(value: Any) -> Any:
    if isinstance(value, AnyTensor):
        note_passed_on(value)
        return value
    # Some C++ operators ignore strides, and any receiver may write to a tensor.
    flags = getattr(value, "flags", None)
    if flags is not None and not (flags.c_contiguous and getattr(flags, "writeable", True)):
        note_copied_to_be_sent(value)
        value = value.copy(order="C")
    elif hasattr(value, "contiguous"):
        value = value.contiguous()
    return Tensor.from_dlpack(_WithoutSync(value))
