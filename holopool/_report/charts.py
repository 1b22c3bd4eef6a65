"""A timeline's charts, as SVG. Users' names never enter them: the page has the legend."""

import io
from collections.abc import Callable, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from holopool._config.sizes import GB, KB, MB, format_size
from holopool._report.timeline import Array, Timeline

# Okabe and Ito's palette, which people with colour blindness can tell apart, and then a grey.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#332288")
OTHERS, RESERVED, CAP, WAIT = "#b0b0b0", "#333333", "#c00000", "#7a5c00"
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def charts(timeline: Timeline, cap: int | None) -> str:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(11, 5.4), layout="constrained")
        grid = figure.add_gridspec(2, 2, height_ratios=(2, 1))
        _memory(figure.add_subplot(grid[0, :]), timeline, cap)
        _histogram(figure.add_subplot(grid[1, 0]), timeline.sizes, format_size, "Request size")
        _histogram(figure.add_subplot(grid[1, 1]), timeline.lifetimes, format_micros, "Lifetime")
        output = io.StringIO()
        figure.savefig(
            output, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    svg = output.getvalue()
    return svg[svg.index("<svg") :]


def legend(timeline: Timeline, names: Sequence[str]) -> list[tuple[str, str, str]]:
    """The mark, colour and name of each thing in the first chart."""
    rows = [
        ("■", colour, names[each]) for colour, each in zip(COLOURS, timeline.holders, strict=False)
    ]
    if timeline.levels()[0][-1].any():
        rows.append(("■", OTHERS, "others"))
    lines = [("━", RESERVED, "reserved"), ("╍", CAP, "cap")]
    return [*rows, *lines, ("▼", WAIT, "wait"), ("✕", CAP, "failure")]


def format_micros(micros: int) -> str:
    if micros < 1000:
        return f"{micros} µs"
    return f"{micros / 1e3:.3g} ms" if micros < 999_500 else f"{micros / 1e6:.3g} s"


def _memory(axes: Axes, timeline: Timeline, cap: int | None) -> None:
    in_use, reserved = timeline.levels()
    top = max(1, int(reserved.max()), int(in_use.sum(axis=0).max()))
    shows_cap = cap is not None and cap <= 8 * top  # a far cap would flatten the rest
    top = max(top, cap or 0) if shows_cap else top
    unit, scale = next(
        each for each in (("GB", GB), ("MB", MB), ("KB", KB), ("B", 1)) if top >= each[1]
    )

    def held_to_the_end(values: Array) -> Array:
        return np.concatenate([values / scale, values[..., -1:] / scale], axis=-1)

    colours = [*COLOURS[: len(timeline.holders)], OTHERS]
    axes.stackplot(timeline.seconds, held_to_the_end(in_use), colors=colours, step="post", lw=0)
    axes.step(timeline.seconds, held_to_the_end(reserved), where="post", color=RESERVED, lw=1.5)
    if cap is not None and shows_cap:
        axes.axhline(cap / scale, color=CAP, ls="--", lw=1.5)
    for counts, marker, colour, height in (
        (timeline.waits, "v", WAIT, 1.05),
        (timeline.failures, "x", CAP, 1.11),
    ):
        times = timeline.seconds[:-1][counts > 0]
        axes.plot(times, np.full(len(times), height * top / scale), marker, color=colour, ms=5)
    axes.set(xlabel="Seconds", ylabel=unit, ylim=(0, 1.16 * top / scale))
    axes.set_xlim(timeline.seconds[0], timeline.seconds[-1])


def _histogram(axes: Axes, counts: Array, describe: Callable[[int], str], title: str) -> None:
    axes.set(xlabel=title, ylabel="Buffers")
    used = np.flatnonzero(counts)
    if not len(used):
        return
    powers = np.arange(used[0], used[-1] + 1)
    axes.bar(powers, counts[powers], width=0.92, align="edge", color=COLOURS[0])
    ticks = range(used[0], used[-1] + 2, len(powers) // 6 + 1)
    axes.set_xticks(list(ticks), [describe(2 ** int(power)) for power in ticks])
