"""The picture that opens the report: each operator with its memory, as shapes for the template."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from unicodedata import east_asian_width

from holopool._report.layout import lay_out
from holopool._report.timeline import Timeline
from holopool._trace.reader import Trace

MOST_OPERATORS = 200
WIDTH = 164  # of a box
LINE_HEIGHT, _HEIGHT_WITHOUT_THE_NAME = 16, 50
# A name takes as many lines as it needs, up to this many. Widths are in those of an average letter.
_MOST_LINES, _LINE_WIDTH = 4, 17
_BETWEEN_WORDS = r"(?<=[\W_])|(?<=[a-z])(?=[A-Z])"
_MOST_RANKS_ACROSS = 5


@dataclass(frozen=True)
class Box:
    name: str
    lines: list[str]  # of its name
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
    box_height: float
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


def _lines_of(name: str) -> list[str]:
    """Breaks a name between its words. Of a very long one, both ends are kept."""
    longest = _MOST_LINES * _LINE_WIDTH
    lines = [""]
    for word in re.split(_BETWEEN_WORDS, name[:longest] + name[longest:][-longest:]):
        if lines[-1] and _width_of(lines[-1] + word) > _LINE_WIDTH:
            lines.append("")
        for letter in word:
            if _width_of(lines[-1] + letter) > _LINE_WIDTH:
                lines.append("")
            lines[-1] += letter
    if len(lines) <= _MOST_LINES:
        return lines
    return [lines[0], lines[1][:-1] + "…", *lines[2 - _MOST_LINES :]]


def _width_of(text: str) -> float:
    """A generous guess, since the browser chooses the font."""
    return sum(
        1.6 if letter in "MWmw@%" or east_asian_width(letter) in "WF" else 1 + letter.isupper() / 4
        for letter in text
    )


def _draw(
    title: str,
    graph: Mapping[str, list[str]],
    memory: Mapping[str, Counter[str]],
    leaks: set[str],
) -> Drawing:
    pools = {name: memory.get(name, Counter()) for name in graph}
    kept = set(sorted(graph, key=lambda name: -pools[name].total())[:MOST_OPERATORS])
    layout = lay_out({name: graph[name] for name in graph if name in kept})
    lines = {name: _lines_of(name) for name in layout.places}
    height = _HEIGHT_WITHOUT_THE_NAME + LINE_HEIGHT * max(map(len, lines.values()), default=1)
    runs_across = 1 < layout.ranks <= _MOST_RANKS_ACROSS
    along, length = (WIDTH + 44, WIDTH) if runs_across else (height + 30, height)
    across = height + 14 if runs_across else WIDTH + 12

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
        corner = x - WIDTH / 2, y - height / 2
        boxes.append(
            Box(
                name,
                lines[name],
                *corner,
                peak,
                peak / largest,
                pools[name].most_common(),
                name in leaks,
            )
        )
    size = point(layout.ranks - 1, layout.width, length / 2 + 2)
    paths = [(path(places), backwards) for places, backwards in layout.edges]
    return Drawing(title, *size, height, boxes, paths, len(graph) - len(kept))
