"""Calls GXF's C API, for what Holoscan's Python classes do not show.

In GXF a *context* holds one fragment's graph. Each operator, allocator, queue and condition is a
*component*, with a numeric id, on an *entity*.
"""

import ctypes
from dataclasses import dataclass
from functools import cache
from typing import Any

from holopool._cudart import loaded_path
from holopool._errors import ConfigError

_PROGRAM_ENTITY = 1  # GXF initialises such an entity with each run


class _TypeId(ctypes.Structure):
    _fields_ = (("high", ctypes.c_uint64), ("low", ctypes.c_uint64))


class _EntityInfo(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("flags", ctypes.c_uint32))


@dataclass(frozen=True)
class Context:
    """A call that is missing or fails raises ConfigError."""

    address: int

    @classmethod
    def of(cls, fragment: Any) -> "Context":
        """It may be another for each run. This makes the fragment's executor, if it has none."""
        return cls(fragment.executor.context_uint64)

    def make_component(self, resource: Any) -> int:
        """Initialise a stock resource on an entity of its own. Returns its component's address."""
        entity, info = ctypes.c_int64(), _EntityInfo(None, _PROGRAM_ENTITY)
        self._call("GxfCreateEntity", ctypes.byref(info), ctypes.byref(entity))
        resource.gxf_eid = entity.value
        resource.initialize()
        return self.address_of(resource.gxf_cid)

    def add_beside(self, component: int, type_name: str, name: str) -> int:
        """Add a component to the entity of another. Returns the new one's address."""
        entity, added = ctypes.c_int64(), ctypes.c_int64()
        self._call("GxfComponentEntity", component, ctypes.byref(entity))
        kind = self._type_named(type_name)
        self._call("GxfComponentAdd", entity, kind, name.encode(), ctypes.byref(added))
        return self.address_of(added.value)

    def address_of(self, component: int) -> int:
        kind, address = _TypeId(), ctypes.c_void_p()
        self._call("GxfComponentType", component, ctypes.byref(kind))
        self._call("GxfComponentPointer", component, kind, ctypes.byref(address))
        return address.value or 0

    def components_of_type(self, type_name: str) -> dict[int, str]:
        """The names of all that the graph has, by id. Empty if this Holoscan lacks the type."""
        try:
            kind = self._type_named(type_name)
        except ConfigError:
            return {}
        found, component, name = {}, ctypes.c_int64(), ctypes.c_char_p()
        for entity in self._entities():
            offset = ctypes.c_int32(0)
            place = entity, kind, None, ctypes.byref(offset), ctypes.byref(component)
            while self._succeeds("GxfComponentFind", *place):
                self._call("GxfComponentName", component, ctypes.byref(name))
                found[component.value] = (name.value or b"").decode(errors="replace")
                offset.value += 1
        return found

    def integer_parameter(self, component: int, name: str) -> int:
        value = ctypes.c_int64()
        self._call("GxfParameterGetInt64", component, name.encode(), ctypes.byref(value))
        return value.value

    def text_parameter(self, component: int, name: str) -> str:
        value = ctypes.c_char_p()
        self._call("GxfParameterGetStr", component, name.encode(), ctypes.byref(value))
        return (value.value or b"").decode(errors="replace")

    def set_integer_parameter(self, component: int, name: str, value: int) -> None:
        self._call("GxfParameterSetInt64", component, name.encode(), value)

    def _entities(self) -> list[int]:
        count, entities = ctypes.c_uint64(65_536), (ctypes.c_int64 * 65_536)()
        self._call("GxfEntityFindAll", ctypes.byref(count), entities)
        return list(entities[: count.value])

    def _type_named(self, name: str) -> _TypeId:
        kind = _TypeId()
        self._call("GxfComponentTypeId", name.encode(), ctypes.byref(kind))
        return kind

    def _call(self, name: str, *arguments: object) -> None:
        if not self._succeeds(name, *arguments):
            raise ConfigError(f"{name} is missing or failed")

    def _succeeds(self, name: str, *arguments: object) -> bool:
        function = getattr(_library(), name, None)
        wide = (ctypes.c_int64(each) if isinstance(each, int) else each for each in arguments)
        return function is not None and function(ctypes.c_void_p(self.address), *wide) == 0


@cache
def _library() -> ctypes.CDLL:
    # By the file that is loaded, since NVIDIA's container keeps it outside the Python package.
    path = loaded_path("libgxf_core.so")
    if path is None:
        raise ConfigError("libgxf_core.so is not loaded")
    return ctypes.CDLL(path)
