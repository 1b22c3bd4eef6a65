"""Reads a fragment's graph from GXF as plain data, once its operators have been initialised."""

from dataclasses import replace

from holopool import _core
from holopool._holders import holder_number
from holopool._holoscan.gxf.entities import is_a_queue, is_local
from holopool._holoscan.gxf.fragment_view import FragmentView
from holopool._holoscan.gxf.outputs import read_outputs
from holopool._holoscan.gxf.queues import periods_of, read_queues, waits_for_messages
from holopool._supervisor.graph import Graph, OperatorNode
from holopool._supervisor.supervisor import supervisor


def read_outline(fragment: FragmentView) -> Graph:
    """The operators, edges and conditions, which is all that an unwatched run needs."""
    operators = fragment.operators()
    indexes = {port.id: index for index, each in enumerate(operators) for port in each.inputs}
    nodes = []
    for operator in operators:
        ends = (end for port in operator.outputs for end in fragment.entities.ends_of(port))
        following = sorted({indexes[end.id] for end in ends if end.id in indexes})
        node = OperatorNode(operator.name, holder_number(operator.name), following)
        nodes.append(fragment.describe(node))
    return Graph(
        fragment.name,
        nodes,
        is_watched=False,
        is_threaded=bool(fragment.entities.threaded_schedulers),
        framework_types=fragment.framework_types,
        tensor_types=fragment.tensor_types,
    )


def with_tick_details(outline: Graph, fragment: FragmentView) -> Graph:
    operators, entities = fragment.operators(), fragment.entities
    names = {port.id: each.name for each in operators for port in each.inputs}
    periods = periods_of(operators, outline.nodes, entities.context)
    is_logged = fragment.may_have_data_loggers()  # a logger reads what is sent
    nodes = []
    for node, operator, period in zip(outline.nodes, operators, periods, strict=True):
        codelet = entities.context.address_of(operator.codelet.id)
        wrapper = codelet if _core.can_watch(codelet) else 0
        ends = {port.name: list(entities.ends_of(port)) for port in operator.outputs}
        usual = fragment.traits_of(operator)
        traits = replace(
            usual,
            watched=bool(wrapper) and all(is_local(it) for each in ends.values() for it in each),
            known=usual.known and not is_logged,
            sends_early=not all(map(is_a_queue, operator.outputs)),
        )
        is_source = any(ends.values()) and operator.is_native and not waits_for_messages(operator)
        nodes.append(
            replace(
                node,
                is_source=is_source,
                period=period,
                traits=traits,
                wrapper=wrapper,
                outputs=read_outputs(operator, entities, names) if _core.is_sanitizing() else (),
                queue_room=max(map(entities.room_after, operator.outputs), default=0),
                class_name=fragment.class_name_of(operator),
            )
        )
    may_be_paced = supervisor.options.budget or any(node.conditions for node in nodes)
    queues = read_queues(entities, operators, nodes) if may_be_paced else None
    return replace(outline, nodes=nodes, is_watched=True, has_data_loggers=is_logged, queues=queues)
