"""Makes a resource's GXF component, and hands it to the bridge (native/holoscan/bridge.cpp)."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from holopool import ConfigError, _core
from holopool._cudart import loaded_path

import holoscan
from holoscan.resources import CudaAllocator, RMMAllocator

TESTED_VERSIONS = ("3.11", "4.6")
_PROGRAM_ENTITY = 1  # so that it is initialised and deinitialised with each run


class _TypeId(ctypes.Structure):
    _fields_ = (("high", ctypes.c_uint64), ("low", ctypes.c_uint64))


class _EntityInfo(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("flags", ctypes.c_uint32))


def is_a_tested_version() -> bool:
    return ".".join(holoscan.__version__.split(".")[:2]) in TESTED_VERSIONS


def make_component(resource: Any, fragment: Any) -> int:
    """Initialise a stock resource on an entity of its own. Returns its component's address."""
    context, entity = ctypes.c_void_p(fragment.executor.context_uint64), ctypes.c_int64()
    info = _EntityInfo(None, _PROGRAM_ENTITY)
    _call("GxfCreateEntity", context, ctypes.byref(info), ctypes.byref(entity))
    resource.gxf_eid = entity.value
    resource.initialize()
    return component_address(resource.gxf_cid, fragment)


def component_address(component_id: int, fragment: Any) -> int:
    context = ctypes.c_void_p(fragment.executor.context_uint64)
    number, type_id, address = ctypes.c_int64(component_id), _TypeId(), ctypes.c_void_p()
    _call("GxfComponentType", context, number, ctypes.byref(type_id))
    _call("GxfComponentPointer", context, number, type_id, ctypes.byref(address))
    return address.value or 0


def integer_parameter(component_id: int, fragment: Any, name: str) -> int:
    context, value = ctypes.c_void_p(fragment.executor.context_uint64), ctypes.c_int64()
    number = ctypes.c_int64(component_id)
    _call("GxfParameterGetInt64", context, number, name.encode(), ctypes.byref(value))
    return value.value


def set_integer_parameter(component_id: int, fragment: Any, name: str, value: int) -> None:
    context, number = (
        ctypes.c_void_p(fragment.executor.context_uint64),
        ctypes.c_int64(component_id),
    )
    _call("GxfParameterSetInt64", context, number, name.encode(), ctypes.c_int64(value))


def serve_cpp_operators(
    resource: Any,
    fragment: Any,
    heap: _core.Heap,
    on_start: Callable[[], bool],
    on_stop: Callable[[], bool],
) -> None:
    try:
        component = make_component(resource, fragment)
        has_async = isinstance(resource, CudaAllocator)
        always_has_room = isinstance(resource, RMMAllocator)
        _core.take_over_component(component, heap, has_async, on_start, on_stop, always_has_room)
    except ConfigError as error:
        raise ConfigError(
            f"holopool cannot serve the operators of Holoscan {holoscan.__version__}: {error}. It "
            f"is tested with Holoscan {' and '.join(TESTED_VERSIONS)}; install one of those, or a "
            "newer holopool"
        ) from None


def _call(name: str, *arguments: object) -> None:
    function = getattr(_library(), name, None)
    if function is None or function(*arguments) != 0:
        raise ConfigError(f"{name} is missing or failed")


@cache
def _library() -> ctypes.CDLL:
    # By the file that is loaded, since NVIDIA's container keeps it outside the Python package.
    path = loaded_path("libgxf_core.so")
    if path is None:
        raise ConfigError("libgxf_core.so is not loaded")
    return ctypes.CDLL(path)
