"""A fragment's graph as plain data, read once its operators have been initialised."""

from dataclasses import replace
from typing import Any

from holopool import _core
from holopool._holders import holder_number
from holopool._memory.nodes import Node
from holopool.resources._component import component_address
from holopool.resources._habits import habits_of

from holoscan.core import IOSpec, Operator

_QUEUES = (IOSpec.ConnectorType.DEFAULT, IOSpec.ConnectorType.DOUBLE_BUFFER)
_LOCAL = (*_QUEUES, IOSpec.ConnectorType.ASYNC_BUFFER)


def read_nodes(fragment: Any) -> list[Node]:
    graph = fragment.graph
    operators = graph.get_nodes()
    places = {operator.name: place for place, operator in enumerate(operators)}
    nodes = []
    for operator in operators:
        wrapper = _wrapper_of(operator, fragment)
        connectors = [port.connector_type for port in operator.spec.outputs.values()]
        habits = habits_of(operator)
        habits = replace(
            habits,
            watched=bool(wrapper) and all(each in _LOCAL for each in connectors),
            known=habits.known and not fragment.data_loggers,  # which read what is sent
            sends_early=any(each not in _QUEUES for each in connectors),
        )
        following = [places[each.name] for each in graph.get_next_nodes(operator)]
        nodes.append(Node(operator.name, holder_number(operator.name), following, wrapper, habits))
    return nodes


def is_queue(port: Any) -> bool:
    return port.connector_type in _QUEUES and port.connector() is not None


def _wrapper_of(operator: Any, fragment: Any) -> int:
    if operator.operator_type != Operator.OperatorType.NATIVE or operator.id < 0:
        return 0
    codelet = component_address(operator.id, fragment)
    return codelet if _core.can_watch(codelet) else 0
