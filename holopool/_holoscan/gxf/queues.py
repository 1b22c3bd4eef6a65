"""Reads a fragment's queues and scheduling conditions, from which back-pressure forecasts ticks."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from holopool import _core
from holopool._errors import ConfigError
from holopool._holoscan.gxf.components import Context
from holopool._holoscan.gxf.links import links_of
from holopool._supervisor.graph import InputQueue, OperatorNode, Queues

from holoscan import conditions as stock
from holoscan.core import IOSpec

QUEUE_CONNECTORS = (IOSpec.ConnectorType.DEFAULT, IOSpec.ConnectorType.DOUBLE_BUFFER)
_MESSAGE_CONDITIONS = (
    stock.MessageAvailableCondition,
    stock.ExpiringMessageAvailableCondition,
    stock.MultiMessageAvailableCondition,
    stock.MultiMessageAvailableTimeoutCondition,
)


def read_queues(fragment: Any, nodes: Sequence[OperatorNode], context: Context) -> Queues:
    operators = fragment.graph.get_nodes()
    inputs = [_queues_among(operator.spec.inputs) for operator in operators]
    outputs = [_queues_among(operator.spec.outputs) for operator in operators]
    # An output whose sender we cannot see, or that does not wait for room, may drop messages.
    senders = {
        (node.name, port.name): ((index, number), node.wrapper and _waits_for_room(port))
        for index, node in enumerate(nodes)
        for number, port in enumerate(outputs[index])
    }
    outputs_feeding = defaultdict(list)
    for link in links_of(fragment):
        outputs_feeding[link.receiver, link.input].append((link.sender, link.output))

    def describe(operator: Any, number: int, port: Any) -> InputQueue:
        names = outputs_feeding[operator.name, port.name]
        found = [senders[name] for name in names if name in senders]
        lossy = not all(is_reliable for _, is_reliable in found)
        return InputQueue(number, [it for it, _ in found], _messages_needed(operator, port), lossy)

    def addresses(side: list[list[Any]]) -> list[list[int]]:
        return [[context.address_of(port.connector().gxf_cid) for port in ports] for ports in side]

    return Queues(
        inputs=[
            [describe(operator, number, port) for number, port in enumerate(ports)]
            for operator, ports in zip(operators, inputs, strict=True)
        ],
        needs_in_all=[_messages_needed_in_all(operator) for operator in operators],
        most_ticks=[_most_ticks(operator) for operator in operators],
        longest_period=max((node.period for node in nodes), default=0),
        traffic=_core.Traffic(addresses(inputs), addresses(outputs)),
    )


def waits_for_messages(operator: Any) -> bool:
    """If not, it ticks though nothing has arrived, as a camera with a settings port does."""
    on_ports = (each for port in operator.spec.inputs.values() for _, each in port.conditions)
    conditions = (*on_ports, *operator.conditions.values())
    return any(isinstance(each, _MESSAGE_CONDITIONS) for each in conditions)


def periods_of(
    operators: Sequence[Any], nodes: Sequence[OperatorNode], context: Context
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


def _own_period(operator: Any, context: Context) -> int:
    """`recess_period_ns()` is not valid until the graph is active, so read GXF's parameter."""
    periods = [0.0]
    for condition in _conditions(operator, stock.PeriodicCondition):
        with suppress(ConfigError, ValueError, ZeroDivisionError):  # GXF itself reports bad text
            text = context.text_parameter(condition.gxf_cid, "recess_period").strip().lower()
            number = float(text.rstrip("hzms"))
            if text.endswith("hz"):
                periods.append(1e9 / number)
            else:
                periods.append(number * (1e6 if "ms" in text else 1e9 if "s" in text else 1))
    return int(min(max(periods), 1e18))


def _queues_among(ports: Mapping[str, Any]) -> list[Any]:
    return [
        port
        for port in ports.values()
        if port.connector_type in QUEUE_CONNECTORS and port.connector() is not None
    ]


def _waits_for_room(output: Any) -> bool:
    return any(
        isinstance(each, stock.DownstreamMessageAffordableCondition)
        for _, each in output.conditions
    )


def _conditions(operator: Any, kind: type) -> list[Any]:
    return [each for each in operator.conditions.values() if isinstance(each, kind)]


def _most_ticks(operator: Any) -> float:
    counts = [each.count for each in _conditions(operator, stock.CountCondition)]
    return min((count for count in counts if count >= 0), default=math.inf)


def _multi_port_conditions(operator: Any, mode: str) -> list[Any]:
    found = _conditions(operator, stock.MultiMessageAvailableCondition)
    return [each for each in found if each.sampling_mode.name == mode]


def _messages_needed_in_all(operator: Any) -> int:
    return max((each.min_sum for each in _multi_port_conditions(operator, "SUM_OF_ALL")), default=1)


def _messages_needed(operator: Any, port: IOSpec) -> int:
    if any(type(each).__name__ == "OrConditionCombiner" for each in operator.resources.values()):
        return 0
    needs = [
        (each.receiver, each.min_size)
        for each in (*(each for _, each in port.conditions), *operator.conditions.values())
        if isinstance(each, stock.MessageAvailableCondition)
    ]
    for each in _multi_port_conditions(operator, "PER_RECEIVER"):
        needs += zip(each.receivers, each.min_sizes, strict=False)
    return max((n for queue, n in needs if queue.gxf_cid == port.connector().gxf_cid), default=0)
