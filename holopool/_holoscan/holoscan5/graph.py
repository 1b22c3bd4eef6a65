"""Reads a graph from the JSON of a compiled plan. A missing key raises KeyError."""

from typing import Any

from holopool._holders import holder_number
from holopool._supervisor.graph import Graph, OperatorNode, OperatorTraits

_PYTHON_HOST = 1  # the kind of an operator that is written in Python


def graph_of(plan: dict[str, Any]) -> Graph:
    paths = {each["owner"]["id"]: each["operator_path"] for each in plan["operator_parameters"]}
    indexes = {owner: index for index, owner in enumerate(sorted(paths))}
    owners = {port["id"]: port["owner"] for port in plan["ports"]}
    in_python = {it["owner"]["id"] for it in plan["operator_hosts"] if it["kind"] == _PYTHON_HOST}
    periods = {each["owner"]["id"]: each["period_ns"] for each in plan["clock_triggers"]}
    following: dict[int, set[int]] = {owner: set() for owner in paths}
    rooms = dict.fromkeys(paths, 0)
    for edge in plan["payload_edges"]:
        source, target = owners.get(edge["source"], 0), owners.get(edge["target"], 0)
        if source in paths and target in paths:
            following[source].add(indexes[target])
            rooms[source] = max(rooms[source], edge["queue_depth"])
    receivers = set().union(*following.values())

    def node(owner: int) -> OperatorNode:
        # A message leaves as soon as it is emitted, before the tick has ended.
        traits = OperatorTraits(watched=owner in in_python, in_python=True, sends_early=True)
        return OperatorNode(
            paths[owner],
            holder_number(paths[owner]),
            sorted(following[owner]),
            traits,
            is_source=bool(following[owner]) and indexes[owner] not in receivers,
            period=periods.get(owner, 0),
            queue_room=rooms[owner],
        )

    is_threaded = len(plan["execution_lanes"]) > 1
    nodes = [node(owner) for owner in indexes]
    # A source on the only thread cannot be paused, since that would stop its receivers too.
    return Graph("", nodes, is_threaded=is_threaded, sources_run_ahead=not is_threaded)
