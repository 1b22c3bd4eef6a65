"""Reads a graph's queues and scheduling conditions, from which back-pressure forecasts ticks."""

import ctypes
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from holopool import _core
from holopool._errors import ConfigError
from holopool._holoscan.gxf.components import Component, Context
from holopool._holoscan.gxf.entities import Entities, OperatorEntity, is_a_queue
from holopool._supervisor.graph import InputQueue, OperatorNode, Queues

# GXF's classes behind Holoscan's conditions.
_ON_ONE_PORT, _ON_SEVERAL_PORTS = "MessageAvailable", "MultiMessageAvailable"
_MESSAGE_CONDITIONS = (
    *(f"{kind}SchedulingTerm" for kind in (_ON_ONE_PORT, _ON_SEVERAL_PORTS)),
    "ExpiringMessageAvailableSchedulingTerm",
    "MessageAvailableFrequencyThrottler",
)


def read_queues(
    entities: Entities, operators: Sequence[OperatorEntity], nodes: Sequence[OperatorNode]
) -> Queues:
    context = entities.context
    inputs = [list(filter(is_a_queue, operator.inputs)) for operator in operators]
    outputs = [list(filter(is_a_queue, operator.outputs)) for operator in operators]
    senders, lossy = defaultdict(list), set()  # by the id of an input
    for index, (operator, node) in enumerate(zip(operators, nodes, strict=True)):
        waiting_for_room = outputs_that_wait_for_room(operator, context)
        for number, output in enumerate(outputs[index]):
            for end in entities.ends_of(output):
                senders[end.id].append((index, number))
                # A sender that we cannot see, or that does not wait for room, may drop messages.
                if not node.wrapper or output.id not in waiting_for_room:
                    lossy.add(end.id)

    def describe(operator: OperatorEntity, ports: list[Component]) -> list[InputQueue]:
        needs = dict(sorted(_messages_needed(operator, context)))  # each port's largest
        return [
            InputQueue(number, senders[port.id], needs.get(port.id, 0), port.id in lossy)
            for number, port in enumerate(ports)
        ]

    def addresses(side: list[list[Component]]) -> list[list[int]]:
        return [[context.address_of(port.id) for port in ports] for ports in side]

    traffic = _core.Traffic(addresses(inputs), addresses(outputs))
    return Queues(
        inputs=list(map(describe, operators, inputs)),
        needs_in_all=[_messages_needed_in_all(operator, context) for operator in operators],
        most_ticks=[_most_ticks(operator, context) for operator in operators],
        longest_period=max((node.period for node in nodes), default=0),
        traffic=traffic,
        turnstiles=_core.Turnstiles(traffic),
    )


def outputs_that_wait_for_room(operator: OperatorEntity, context: Context) -> set[int | None]:
    """By id. Any other output may lose messages to a full queue."""
    terms = _conditions(operator, "DownstreamReceptive")
    return {context.handle(term, "transmitter") for term in terms}


def waits_for_messages(operator: OperatorEntity) -> bool:
    """If not, it ticks though nothing has arrived, as a camera with a settings port does."""
    return bool(operator.having(*_MESSAGE_CONDITIONS))


def periods_of(
    operators: Sequence[OperatorEntity], nodes: Sequence[OperatorNode], context: Context
) -> list[int]:
    """The least time between each one's ticks, in nanoseconds, as far as its conditions say."""
    periods, senders = [_own_period(each, context) for each in operators], defaultdict(list)
    for index, node in enumerate(nodes):
        for receiver in node.next:
            senders[receiver].append(index)
    changed = [index for index, period in enumerate(periods) if period]
    while changed:
        for receiver in nodes[changed.pop()].next:
            inherited = min(periods[sender] for sender in senders[receiver])
            if inherited > periods[receiver] and waits_for_messages(operators[receiver]):
                periods[receiver] = inherited
                changed.append(receiver)
    return periods


def _conditions(operator: OperatorEntity, kind: str) -> list[int]:
    return [each.id for each in operator.having(f"{kind}SchedulingTerm")]


def _own_period(operator: OperatorEntity, context: Context) -> int:
    """GXF parses the period's text only once the graph is active."""
    periods = [0.0]
    for condition in _conditions(operator, "Periodic"):
        with suppress(ConfigError, ValueError, ZeroDivisionError):  # GXF itself reports bad text
            text = context.text(condition, "recess_period").strip().lower()
            number = float(text.rstrip("hzms"))
            if text.endswith("hz"):
                periods.append(1e9 / number)
            else:
                periods.append(number * (1e6 if "ms" in text else 1e9 if "s" in text else 1))
    return int(min(max(periods), 1e18))


def _most_ticks(operator: OperatorEntity, context: Context) -> float:
    counts = [context.integer(each, "count") for each in _conditions(operator, "Count")]
    return min((count for count in counts if count >= 0), default=math.inf)


def _multi_port_conditions(operator: OperatorEntity, context: Context, mode: str) -> list[int]:
    found = _conditions(operator, _ON_SEVERAL_PORTS)
    return [each for each in found if context.structure(each, "sampling_mode") == mode]


def _messages_needed_in_all(operator: OperatorEntity, context: Context) -> int:
    found = _multi_port_conditions(operator, context, "SumOfAll")
    return max((context.integer(each, "min_sum", ctypes.c_uint64) for each in found), default=1)


def _messages_needed(operator: OperatorEntity, context: Context) -> Iterator[tuple[int, int]]:
    """For each condition on an input: that input's id, and the messages that must be there."""
    if operator.having("OrSchedulingTermCombiner"):
        return
    for each in _conditions(operator, _ON_ONE_PORT):
        port = context.handle(each, "receiver") or 0
        yield port, context.integer(each, "min_size", ctypes.c_uint64)
    for each in _multi_port_conditions(operator, context, "PerReceiver"):
        entity = context.entity_name(operator.codelet.entity)
        ports = {f"{entity}/{port.name}": port.id for port in operator.inputs}
        names, sizes = context.structure(each, "receivers"), context.structure(each, "min_sizes")
        yield from ((ports.get(it, 0), int(n)) for it, n in zip(names, sizes, strict=False))
