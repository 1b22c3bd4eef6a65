"""Lays a graph out in ranks, so that its edges run one way and pass between the nodes."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

_SWEEPS = 4
_BEND_WIDTH = 0.15  # of a node's


@dataclass(frozen=True)
class GraphLayout:
    """A place is a rank, and a position across it in units of a node's width."""

    places: dict[str, tuple[int, float]]
    edges: list[tuple[list[tuple[int, float]], bool]]  # its places, and whether it runs backwards
    ranks: int
    width: float


def lay_out(graph: Mapping[str, Sequence[str]]) -> GraphLayout:
    edges = _forward_edges(graph)
    before: dict[str, list[str]] = {name: [] for name in graph}
    for source, target, _ in edges:
        before[target].append(source)
    rank: dict[Hashable, int] = {}
    for name in TopologicalSorter(before).static_order():
        rank[name] = max((rank[each] + 1 for each in before[name]), default=0)

    chains: list[list[Hashable]] = []
    for number, (source, target, _) in enumerate(edges):
        bends = {(number, at): at for at in range(rank[source] + 1, rank[target])}
        rank.update(bends.items())
        chains.append([source, *bends, target])
    across = _positions(rank, chains)
    left = min(across.values(), default=0) - 0.5
    place = {node: (rank[node], across[node] - left) for node in rank}
    return GraphLayout(
        {name: place[name] for name in graph},
        [
            ([place[each] for each in chain], edge[2])
            for chain, edge in zip(chains, edges, strict=True)
        ],
        max(rank.values(), default=0) + 1,
        max(across.values(), default=0) - left + 0.5,
    )


def _forward_edges(graph: Mapping[str, Sequence[str]]) -> list[tuple[str, str, bool]]:
    """Those that close a cycle are turned round."""
    targets = {each for following in graph.values() for each in following}
    edges, seen = [], set()
    for root in sorted(graph, key=lambda name: name in targets):
        path = {} if root in seen else {root: iter(graph[root])}
        seen.add(root)
        while path:
            name = next(reversed(path))
            if (following := next(path[name], None)) is None:
                del path[name]
            elif following in path:
                edges += [(following, name, True)] if following != name else []
            elif following in graph:
                edges.append((name, following, False))
                if following not in seen:
                    seen.add(following)
                    path[following] = iter(graph[following])
    return edges


def _positions(rank: Mapping[Hashable, int], chains: list[list[Hashable]]) -> dict[Hashable, float]:
    """Each node moves to the middle of its neighbours, down the ranks and up again."""
    rows: dict[int, list[Hashable]] = defaultdict(list)
    for node, at in rank.items():
        rows[at].append(node)
    above, below = defaultdict(list), defaultdict(list)
    for chain in chains:
        for source, target in pairwise(chain):
            below[source].append(target)
            above[target].append(source)
    across = {node: float(at) for row in rows.values() for at, node in enumerate(row)}
    for sweep in range(2 * _SWEEPS + 1):
        neighbours = below if sweep % 2 else above
        for at in sorted(rows, reverse=bool(sweep % 2)):
            wanted = {it: fmean(map(across.__getitem__, neighbours[it] or [it])) for it in rows[at]}
            across |= _spread(wanted)
    return across


def _spread(wanted: Mapping[Hashable, float]) -> dict[Hashable, float]:
    """As near to where they want to be as they can, without overlapping."""
    placed, edge = {}, -1e9
    for node in sorted(wanted, key=wanted.__getitem__):
        width = 1 if isinstance(node, str) else _BEND_WIDTH
        placed[node] = max(wanted[node], edge + width / 2)
        edge = placed[node] + width / 2
    drift = fmean(placed[node] - wanted[node] for node in wanted)
    return {node: position - drift for node, position in placed.items()}
