"""The picture that opens the report: each operator with its memory, as shapes for the template."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from holopool._report.layout import lay_out
from holopool._report.timeline import Timeline
from holopool._trace.reader import Trace

MOST_OPERATORS = 200
WIDTH, HEIGHT = 164, 66  # of a box
_MOST_RANKS_ACROSS = 5


@dataclass(frozen=True)
class Box:
    name: str
    x: float
    y: float
    peak: int
    share: float  # of the largest operator's
    sources: list[tuple[str, int]]  # each pool's display name and bytes, the largest first
    leaks: bool


@dataclass(frozen=True)
class Drawing:
    title: str
    width: float
    height: float
    boxes: list[Box]
    paths: list[tuple[str, bool]]  # and whether it runs backwards
    left_out: int


def drawings(trace: Trace, timelines: Sequence[Timeline]) -> list[Drawing]:
    """One for each fragment, and one for the holders that are in none."""
    memory = _memory_by_holder(trace, timelines)
    leaks = {name for peaks in trace.peaks.values() for name in peaks.leaks}
    graphs = dict(trace.graphs)
    if others := [name for name in memory if not any(name in each for each in graphs.values())]:
        graphs["Other holders" if graphs else ""] = {name: [] for name in others}
    return [_draw(title, graph, memory, leaks) for title, graph in graphs.items()]


def _memory_by_holder(trace: Trace, timelines: Sequence[Timeline]) -> dict[str, Counter[str]]:
    memory: dict[str, Counter[str]] = defaultdict(Counter)
    # A box has little room, so a default name gives way to what tells the pools apart.
    display_names = {
        number: display_name.replace(trace.heaps[number].schema.default_name, "pool", 1)
        for number, display_name in trace.display_names().items()
    }
    for number in trace.peaks.keys() & display_names.keys():
        for name, peak in trace.peaks[number].holders.items():
            memory[name][display_names[number]] += peak
    with_events = {heap.library for heap in trace.heaps.values()}
    for use in trace.uses:  # PyTorch has no events
        if use.source not in with_events and use.is_library:
            memory[use.operator][use.source] += use.peak_in_use
    for timeline in timelines:  # for a trace that lacks its end
        display_name = display_names[timeline.heap.number]
        for holder, levels in zip(timeline.holders, timeline.levels()[0], strict=False):
            memory[trace.holders[holder]] |= Counter({display_name: int(levels.max())})
    return {name: +pools for name, pools in memory.items() if +pools}


def _draw(
    title: str,
    graph: Mapping[str, list[str]],
    memory: Mapping[str, Counter[str]],
    leaks: set[str],
) -> Drawing:
    pools = {name: memory.get(name, Counter()) for name in graph}
    kept = set(sorted(graph, key=lambda name: -pools[name].total())[:MOST_OPERATORS])
    layout = lay_out({name: graph[name] for name in graph if name in kept})
    runs_across = 1 < layout.ranks <= _MOST_RANKS_ACROSS
    along, length = (WIDTH + 44, WIDTH) if runs_across else (HEIGHT + 30, HEIGHT)
    across = HEIGHT + 14 if runs_across else WIDTH + 12

    def point(rank: int, position: float, offset: float = 0) -> tuple[float, float]:
        both = round(rank * along + length / 2 + offset + 2, 1), round(position * across, 1)
        return both if runs_across else (both[1], both[0])

    def path(places: Sequence[tuple[int, float]]) -> str:
        steps = [("M", point(*places[0], length / 2))]
        for start, end in pairwise(places):
            handles = point(*start, along / 2), point(*end, -along / 2)
            steps += [("L", point(*start, length / 2)), ("C", handles[0]), ("", handles[1])]
            steps.append(("", point(*end, -length / 2)))
        return " ".join(f"{command}{x},{y}" for command, (x, y) in steps[:1] + steps[2:])

    largest = max((each.total() for each in memory.values()), default=1)
    boxes = []
    for name, place in layout.places.items():
        (x, y), peak = point(*place), pools[name].total()
        corner = x - WIDTH / 2, y - HEIGHT / 2
        boxes.append(
            Box(name, *corner, peak, peak / largest, pools[name].most_common(), name in leaks)
        )
    size = point(layout.ranks - 1, layout.width, length / 2 + 2)
    paths = [(path(places), backwards) for places, backwards in layout.edges]
    return Drawing(title, *size, boxes, paths, len(graph) - len(kept))
