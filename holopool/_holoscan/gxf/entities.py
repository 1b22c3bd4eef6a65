"""Sorts a context's components into operators, and follows the connections between their ports.

Holoscan puts each operator on an entity of its own, with its ports, its conditions, and the
resources that no earlier operator was given. An output with several receivers leads to an entity
that broadcasts it, which is no operator.
"""

import ctypes
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from holopool._cudart import loaded_path
from holopool._holoscan.gxf.components import Component, Context

_SLOTS = 4  # of an asynchronous buffer. We assume as many for a port to another process


@dataclass
class OperatorEntity:
    codelet: Component  # which has the operator's name
    inputs: list[Component] = field(default_factory=list)
    outputs: list[Component] = field(default_factory=list)
    others: list[Component] = field(default_factory=list)  # conditions and resources

    @property
    def name(self) -> str:
        return self.codelet.name

    @property
    def is_native(self) -> bool:
        """As opposed to one of GXF's own codelets."""
        return self.codelet.class_name == "GXFWrapper"

    def having(self, *class_names: str) -> list[Component]:
        return [each for each in self.others if each.class_name in class_names]


def is_a_queue(port: Component) -> bool:
    return "DoubleBuffer" in port.class_name


def is_local(port: Component) -> bool:
    """Whether its messages stay in this graph."""
    return is_a_queue(port) or "AsyncBuffer" in port.class_name


class Entities:
    def __init__(self, context: Context) -> None:
        self.context, self.components = context, context.components()
        self._is_a = functools.cache(context.derives_from)
        everything = {
            each.entity: OperatorEntity(each)
            for each in self.components
            if self._is_a(each.type_name, "nvidia::gxf::Codelet")
        }
        for each in self.components:
            if (entity := everything.get(each.entity)) and each is not entity.codelet:
                self._list_for(each, entity).append(each)
        self._broadcasts = {
            key: each for key, each in everything.items() if each.codelet.class_name == "Broadcast"
        }
        self.operators = [it for key, it in everything.items() if key not in self._broadcasts]

        by_id = {each.id: each for each in self.components}
        self._connected: dict[int | None, list[Component]] = defaultdict(list)
        for each in self.having("Connection"):
            if target := by_id.get(context.handle(each.id, "target") or 0):
                self._connected[context.handle(each.id, "source")].append(target)

    def _list_for(self, component: Component, entity: OperatorEntity) -> list[Component]:
        if self._is_a(component.type_name, "nvidia::gxf::Receiver"):
            return entity.inputs
        is_an_output = self._is_a(component.type_name, "nvidia::gxf::Transmitter")
        return entity.outputs if is_an_output else entity.others

    def having(self, *class_names: str) -> list[Component]:
        return [each for each in self.components if each.class_name in class_names]

    @functools.cached_property
    def threaded_schedulers(self) -> list[Component]:
        return self.having("EventBasedScheduler", "MultiThreadScheduler")

    @functools.cached_property
    def has_several_workers(self) -> bool:
        workers = (
            self.context.integer(it.id, "worker_thread_number") for it in self.threaded_schedulers
        )
        return sum(workers) > 1 or bool(self.threaded_schedulers and self.having("ThreadPool"))

    def room_after(self, port: Component) -> int:
        """The most messages that can be queued from this port on, on the way to one operator."""
        own = (
            self.context.integer(port.id, "capacity", ctypes.c_uint64)
            if is_a_queue(port)
            else _SLOTS
        )
        onward = self._connected[port.id]
        if (broadcast := self._broadcasts.get(port.entity)) and port in broadcast.inputs:
            onward = broadcast.outputs
        return own + max(map(self.room_after, onward), default=0)

    def ends_of(self, output: Component) -> Iterator[Component]:
        """The inputs that an output feeds, and the ports by which its messages leave the graph."""
        if not is_local(output):
            yield output
        for target in self._connected[output.id]:
            if broadcast := self._broadcasts.get(target.entity):
                for each in broadcast.outputs:
                    yield from self.ends_of(each)
            else:
                yield target

    @property
    def fragment_name(self) -> str:
        """Holoscan puts it before the name of each operator's entity. An application has none."""
        for each in self.operators[:1]:
            prefix = self.context.entity_name(each.codelet.entity).removesuffix(each.name)
            return prefix.removesuffix("__")
        return ""

    def cpp_object_of(self, operator: OperatorEntity) -> int:
        """The address of its holoscan::Operator, or 0 for one of GXF's own codelets."""
        if not operator.is_native:
            return 0
        return int(_operator_behind()(self.context.address_of(operator.codelet.id)))


@functools.cache
def _operator_behind() -> "ctypes._CFunctionType":
    library = ctypes.CDLL(loaded_path("libholoscan_core.so"))
    signature = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)
    return signature(("_ZNK8holoscan3gxf10GXFWrapper2opEv", library))
