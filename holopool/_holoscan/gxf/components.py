"""Calls GXF's C API, which is the same for a Python app and a C++ one.

In GXF a *context* holds one fragment's graph. Each operator, allocator, queue and condition is a
*component*, with a numeric id, on an *entity*.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import yaml

from holopool import _core
from holopool._cudart import loaded_path
from holopool._errors import ConfigError

_PROGRAM_ENTITY = 1  # GXF initialises such an entity with each run
_MOST_ENTITIES, _MOST_COMPONENTS = 65_536, 10_240
_GETTERS: dict[type, str] = {
    ctypes.c_int32: "Int32",
    ctypes.c_int64: "Int64",
    ctypes.c_uint64: "UInt64",
}


class _TypeId(ctypes.Structure):
    _fields_ = (("high", ctypes.c_uint64), ("low", ctypes.c_uint64))


class _EntityInfo(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("flags", ctypes.c_uint32))


class Component(NamedTuple):
    id: int
    entity: int
    name: str
    type_name: str  # with its namespace
    class_name: str


@dataclass(frozen=True)
class Context:
    """A call that is missing or fails raises ConfigError."""

    address: int

    @classmethod
    def of(cls, fragment: Any) -> "Context":
        """It may be another for each run. This makes the fragment's executor, if it has none."""
        return cls(fragment.executor.context_uint64)

    # Making components.

    def make_entity(self) -> int:
        entity, info = ctypes.c_int64(), _EntityInfo(None, _PROGRAM_ENTITY)
        self._call("GxfCreateEntity", ctypes.byref(info), ctypes.byref(entity))
        return entity.value

    def make_component(self, resource: Any, entity: int | None = None) -> int:
        """Initialise a stock resource, by default on an entity of its own. Returns its address."""
        resource.gxf_eid = entity or self.make_entity()
        resource.initialize()
        return self.address_of(resource.gxf_cid)

    def add_to(self, entity: int, type_name: str, name: str) -> int:
        """Returns the new component's id."""
        added = ctypes.c_int64()
        kind = self._type_named(type_name)
        self._call("GxfComponentAdd", entity, kind, name.encode(), ctypes.byref(added))
        return added.value

    @contextmanager
    def example_of(self, type_name: str) -> Iterator[int]:
        """The address of a new component, which lasts for this block.

        It goes on an entity that the graph has, since a temporary one makes GXF reserve 18 MB.
        """
        entity = min(self._list("GxfEntityFindAll", _MOST_ENTITIES))
        component = self.add_to(entity, type_name, "holopool")
        try:
            yield self.address_of(component)
        finally:
            self._call("GxfComponentRemoveWithUID", component)

    # Finding components.

    def components(self) -> list[Component]:
        """All that the context has, in the order in which they were made."""
        names: dict[bytes, tuple[str, str]] = {}  # of their types

        def type_names_of(component: int) -> tuple[str, str]:
            if (key := bytes(kind := self._type_of(component))) not in names:
                name = self._text("GxfComponentTypeName", kind)
                names[key] = name, name.rpartition("::")[2]
            return names[key]

        found = [
            Component(it, entity, self._text("GxfComponentName", it), *type_names_of(it))
            for entity in self._list("GxfEntityFindAll", _MOST_ENTITIES)
            for it in self._list("GxfComponentFindAll", _MOST_COMPONENTS, entity)
        ]
        return sorted(found)

    def derives_from(self, type_name: str, base: str) -> bool:
        answer, kinds = ctypes.c_bool(), map(self._type_named, (type_name, base))
        self._call("GxfComponentIsBase", *kinds, ctypes.byref(answer))
        return answer.value

    def address_of(self, component: int) -> int:
        address = ctypes.c_void_p()
        self._call(
            "GxfComponentPointer", component, self._type_of(component), ctypes.byref(address)
        )
        return address.value or 0

    def entity_name(self, entity: int) -> str:
        return self._text("GxfEntityGetName", entity)

    def group_of(self, entity: int) -> int:
        """The entities of a group share some components, such as a GPU."""
        group = ctypes.c_int64()
        self._call("GxfEntityGroupId", entity, ctypes.byref(group))
        return group.value

    def _type_of(self, component: int) -> _TypeId:
        kind = _TypeId()
        self._call("GxfComponentType", component, ctypes.byref(kind))
        return kind

    def _type_named(self, name: str) -> _TypeId:
        kind = _TypeId()
        self._call("GxfComponentTypeId", name.encode(), ctypes.byref(kind))
        return kind

    # Parameters.

    def integer(self, component: int, name: str, kind: Any = ctypes.c_int64) -> int:
        """`kind` must be the parameter's own type."""
        value = kind()
        self._call(
            f"GxfParameterGet{_GETTERS[kind]}", component, name.encode(), ctypes.byref(value)
        )
        return int(value.value)

    def handle(self, component: int, name: str) -> int | None:
        """The component that the parameter refers to. None if it is not set."""
        value = ctypes.c_int64()
        self._succeeds("GxfParameterGetHandle", component, name.encode(), ctypes.byref(value))
        return value.value or None

    def text(self, component: int, name: str) -> str:
        return self._text("GxfParameterGetStr", component, name.encode())

    def structure(self, component: int, name: str) -> Any:
        """A parameter of any type, with each value as text. A handle is "entity/component"."""
        text = _core.parameter_as_yaml(_path(), self.address, component, name)
        return yaml.load(text, yaml.BaseLoader)

    def set_integer(self, component: int, name: str, value: int) -> None:
        self._call("GxfParameterSetInt64", component, name.encode(), value)

    # Calls.

    def _text(self, function: str, *arguments: object) -> str:
        value = ctypes.c_char_p()
        self._call(function, *arguments, ctypes.byref(value))
        return (value.value or b"").decode(errors="replace")

    def _list(self, function: str, most: int, *arguments: object) -> list[int]:
        count, ids = ctypes.c_uint64(most), (ctypes.c_int64 * most)()
        self._call(function, *arguments, ctypes.byref(count), ids)
        return list(ids[: count.value])

    def _call(self, name: str, *arguments: object) -> None:
        if not self._succeeds(name, *arguments):
            raise ConfigError(f"{name} is missing or failed")

    def _succeeds(self, name: str, *arguments: object) -> bool:
        function = getattr(_library(), name, None)
        wide = [ctypes.c_int64(each) if isinstance(each, int) else each for each in arguments]
        return function is not None and function(ctypes.c_void_p(self.address), *wide) == 0


@cache
def _path() -> str:
    # By the file that is loaded, since NVIDIA's container keeps it outside the Python package.
    if (path := loaded_path("libgxf_core.so")) is None:
        raise ConfigError("libgxf_core.so is not loaded")
    return path


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(_path())
