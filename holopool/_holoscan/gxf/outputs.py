"""Describes where each output of an operator leads, for the sanitizer to follow its frames."""

import ctypes
from collections.abc import Mapping

from holopool._holders import holder_number
from holopool._holoscan.gxf.components import Component
from holopool._holoscan.gxf.entities import Entities, OperatorEntity, is_a_queue
from holopool._holoscan.gxf.queues import outputs_that_wait_for_room
from holopool._supervisor.graph import Link, Output

_ELSEWHERE = "another fragment"  # as the name of a receiver


def read_outputs(
    operator: OperatorEntity, entities: Entities, names: Mapping[int, str]
) -> list[Output]:
    """`names` gives the operator of each input, by its id."""
    context = entities.context
    waiting = outputs_that_wait_for_room(operator, context)

    def link(port: Component, end: Component) -> Link:
        may_overlap = entities.has_several_workers and is_a_queue(end)
        overlap = context.integer(end.id, "capacity", ctypes.c_uint64) if may_overlap else 0
        return Link(holder_number(names.get(end.id, _ELSEWHERE)), overlap, port.id not in waiting)

    return [
        Output(port.name, context.address_of(port.id), links)
        for port in operator.outputs
        if (links := [link(port, end) for end in entities.ends_of(port)])
    ]
