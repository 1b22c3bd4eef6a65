"""Takes the feedback out of a graph, so that a budget can pace an app that has a cycle.

A forecast follows frames downstream, which needs a graph with no cycle. Messages that come back
round to an optional port, such as a camera's settings, cause no tick that would not have happened.
So the forecast can leave those edges out.
"""

from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from holopool._supervisor.graph import Graph, InputQueue


def without_feedback(graph: Graph) -> Graph:
    """A cycle stays if none of its edges leads only to optional ports."""
    if graph.queues is None:
        return graph
    following = {index: list(node.next) for index, node in enumerate(graph.nodes)}
    inputs = [list(ports) for ports in graph.queues.inputs]

    def ports_between(sender: int, receiver: int) -> list[InputQueue]:
        return [port for port in inputs[receiver] if sender in dict(port.senders)]

    while cycle := _a_cycle_in(following):
        optional = [
            (sender, receiver)
            for receiver, sender in pairwise(cycle)
            if not any(port.needs for port in ports_between(sender, receiver))
        ]
        if not optional:
            return graph
        # The edge into a source is the one that runs against the flow of frames.
        sender, receiver = max(optional, key=lambda edge: (graph.nodes[edge[1]].is_source, edge))
        following[sender].remove(receiver)
        # A port goes with all its senders, since the queue does not say whose a message is.
        for port in ports_between(sender, receiver):
            inputs[receiver].remove(port)
    nodes = [replace(node, next=following[index]) for index, node in enumerate(graph.nodes)]
    return replace(graph, nodes=nodes, queues=replace(graph.queues, inputs=inputs))


def _a_cycle_in(following: dict[int, list[int]]) -> list[int]:
    """Its operators, each before the one that sends to it, and then the first again."""
    try:
        TopologicalSorter(following).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []
