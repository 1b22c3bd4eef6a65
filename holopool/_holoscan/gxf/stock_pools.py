"""Takes over the stock allocators in a graph, just before GXF initialises them.

These are all of a C++ app's pools, and those of a Python app that did not come from our classes.
GXF has each one's parameters. It knows no source line, and only the first operator that was given
the pool, so a pool's identity is its class, its name and that operator.
"""

import ctypes
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from holopool import _core
from holopool._config.identity import Identity
from holopool._config.schemas import BLOCK, RMM, SCHEMAS, STREAM_ORDERED, UNBOUNDED, AllocatorSchema
from holopool._errors import ConfigError
from holopool._holoscan.gxf.components import Component
from holopool._holoscan.gxf.entities import Entities
from holopool._holoscan.gxf.fragment_pools import FragmentPools
from holopool._holoscan.gxf.fragment_view import FragmentView
from holopool._memory.allocator import Allocator
from holopool._supervisor.supervisor import supervisor

_POOLING_CLASSES = (BLOCK.name, RMM.name, STREAM_ORDERED.name)
# Holoscan makes an UnboundedAllocator for each serializer that is given none, and names it so.
_OF_SERIALIZERS = ("ucx_", "std_component_serializer_allocator", "serialization_buffer_allocator")


class StockPool(Allocator):
    _replaces_a_stock_class = True

    def __init__(self, identity: Identity, parameters: Mapping[str, object]) -> None:
        self._identity = identity
        super().__init__(SCHEMAS[identity.class_name], identity.name, parameters)

    def _identify(self, schema: AllocatorSchema, name: str) -> Identity:
        return self._identity


# By the address of their component. Nothing else keeps them alive, and a graph may run again.
_taken_over: dict[int, tuple[StockPool, _core.Bridge]] = {}


def take_over_stock_pools(fragment: FragmentView) -> FragmentPools:
    pools, entities = FragmentPools(), fragment.entities
    conditions = entities.having("MemoryAvailableSchedulingTerm")
    awaited = {entities.context.handle(each.id, "allocator") for each in conditions}
    for component, identity in _identified(fragment):
        address = entities.context.address_of(component.id)
        if not _core.is_our_component(address):
            try:
                _taken_over[address] = _take_over(
                    address, identity, _parameters(component, entities)
                )
            except ConfigError as error:
                supervisor.note_coverage_gap(f"{identity} was left alone, since {error}")
                continue
            pools.new.append(pool := _taken_over[address][0])
            if component.id in awaited:
                pool._note_awaited([None])
        if address in _taken_over and _taken_over[address][1].serves(address):
            pools.add(component.name, *_taken_over[address])
    return pools


def _take_over(
    address: int, identity: Identity, parameters: Mapping[str, object]
) -> tuple[StockPool, _core.Bridge]:
    pool, schema = StockPool(identity, parameters), SCHEMAS[identity.class_name]
    has_async, always_has_room = schema in (RMM, STREAM_ORDERED), schema is RMM
    # Only this class works before it is initialised, as in an operator's `initialize`.
    may_be_in_use = schema is UNBOUNDED
    return pool, _core.take_over_component(
        address, pool._heap, has_async, always_has_room, may_be_in_use
    )


def _identified(fragment: FragmentView) -> Iterator[tuple[Component, Identity]]:
    entities, program = fragment.entities, os.path.basename(os.readlink("/proc/self/exe"))
    first_users = {each.codelet.entity: (each.name,) for each in entities.operators}
    numbers: Counter[Identity] = Counter()
    for each in entities.having(*_POOLING_CLASSES, *[UNBOUNDED.name] * fragment.is_built_in_cpp):
        if each.class_name != UNBOUNDED.name or not each.name.startswith(_OF_SERIALIZERS):
            users = first_users.get(each.entity, ())
            identity = Identity(each.class_name, each.name, program, "", users, fragment.name)
            numbers[identity] += 1
            yield each, replace(identity, number=numbers[identity])


def _parameters(component: Component, entities: Entities) -> dict[str, object]:
    context, schema = entities.context, SCHEMAS[component.class_name]
    if schema is UNBOUNDED:
        return {}
    sizes = [f"{prefix}_{end}_size" for prefix in schema.sized for end in ("initial", "max")]
    sizes += ["release_threshold"] * (schema is STREAM_ORDERED)
    parameters: dict[str, object] = {key: context.text(component.id, key) for key in sizes}
    if schema is BLOCK:
        parameters["storage_type"] = context.integer(component.id, "storage_type", ctypes.c_int32)
        for key in ("block_size", "num_blocks"):
            parameters[key] = context.integer(component.id, key, ctypes.c_uint64)
    # A stock pool uses the first GPU of its entity's group.
    group = context.group_of(component.entity)
    for device in entities.having("GPUDevice"):
        if context.group_of(device.entity) == group:
            parameters.setdefault("dev_id", context.integer(device.id, "dev_id", ctypes.c_int32))
    return parameters
