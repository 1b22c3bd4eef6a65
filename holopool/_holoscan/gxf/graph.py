"""Reads a fragment's graph as plain data, once its operators have been initialised."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from holopool import _core
from holopool._backpressure.gate import Gate
from holopool._holders import holder_number
from holopool._holoscan.gxf.components import Context
from holopool._holoscan.gxf.identities import name_of, pools_of
from holopool._holoscan.gxf.links import links_of
from holopool._holoscan.gxf.queues import (
    QUEUE_CONNECTORS,
    periods_of,
    read_queues,
    waits_for_messages,
)
from holopool._holoscan.gxf.traits import traits_of
from holopool._memory.messages import is_a
from holopool._supervisor.graph import Graph, OperatorNode
from holopool._supervisor.supervisor import supervisor

from holoscan.core import Fragment, IOSpec, Operator

_LOCAL_CONNECTORS = (*QUEUE_CONNECTORS, IOSpec.ConnectorType.ASYNC_BUFFER)


def read_outline(fragment: Any) -> Graph:
    """The operators, edges and conditions, which is all that an unwatched run needs."""
    graph = fragment.graph
    operators = graph.get_nodes()
    indexes = {operator.name: index for index, operator in enumerate(operators)}
    nodes = []
    for operator in operators:
        following = [indexes[each.name] for each in graph.get_next_nodes(operator)]
        gates = (vars(each).get("_gate") for each in _python_conditions(operator))
        node = OperatorNode(
            operator.name,
            holder_number(operator.name),
            following,
            python_object=operator if isinstance(operator, Operator) else None,
            pools=[pool._info for pool in pools_of(operator)],
            conditions=[gate for gate in gates if is_a(gate, Gate)],
        )
        nodes.append(node)
    return Graph(name_of(fragment), nodes, is_watched=False, framework_types=(Fragment, Operator))


def with_tick_details(outline: Graph, fragment: Any, context: Context) -> Graph:
    operators = fragment.graph.get_nodes()
    receivers = _receivers_by_output(fragment) if _core.is_sanitizing() else {}
    nodes = []
    periods = periods_of(operators, outline.nodes, context)
    for node, operator, period in zip(outline.nodes, operators, periods, strict=True):
        wrapper = _wrapper_of(operator, context)
        connectors = [port.connector_type for port in operator.spec.outputs.values()]
        usual = traits_of(operator)
        traits = replace(
            usual,
            watched=bool(wrapper) and all(each in _LOCAL_CONNECTORS for each in connectors),
            known=usual.known and not fragment.data_loggers,  # a logger reads what is sent
            sends_early=any(each not in QUEUE_CONNECTORS for each in connectors),
        )
        own_receivers = receivers.get(node.name, {})
        is_source = bool(node.next) and _is_native(operator) and not waits_for_messages(operator)
        nodes.append(
            replace(
                node,
                is_source=is_source,
                period=period,
                traits=traits,
                wrapper=wrapper,
                receivers=own_receivers,
            )
        )
    may_be_paced = supervisor.options.budget or any(node.conditions for node in nodes)
    queues = read_queues(fragment, nodes, context) if may_be_paced else None
    return replace(outline, nodes=nodes, is_watched=True, queues=queues)


def _python_conditions(operator: Any) -> list[Any]:
    return [each for each in operator.conditions.values() if hasattr(each, "__dict__")]


def _is_native(operator: Any) -> bool:
    """As opposed to one of GXF's own codelets, or a virtual end of a link between fragments."""
    return bool(operator.operator_type == Operator.OperatorType.NATIVE)


def _wrapper_of(operator: Any, context: Context) -> int:
    if not _is_native(operator) or operator.id < 0:
        return 0
    codelet = context.address_of(operator.id)
    return codelet if _core.can_watch(codelet) else 0


def _receivers_by_output(fragment: Any) -> dict[str, dict[str, set[str]]]:
    receivers: dict[str, dict[str, set[str]]] = defaultdict(dict)
    for link in links_of(fragment):
        receivers[link.sender].setdefault(link.output, set()).add(link.receiver)
    return receivers
