"""Write one self-contained HTML page about a traced run."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from holopool._cli.output import print_json
from holopool._config.schemas import spelled
from holopool._outputs import check_output
from holopool._report.timeline import Timeline, timelines
from holopool._trace.reader import Trace, TracedHeap
from holopool._trace.sizing import (
    DEFAULT_HEADROOM,
    Sizing,
    as_yaml,
    size,
    without_caps,
)

_MOST_POOLS = 16  # keeps the page under 5 MB


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", type=Path, metavar="FILE", help="from `holopool run --trace`")
    parser.add_argument("--output", type=Path, metavar="PAGE", help="where to (default: FILE.html)")


def main(options: argparse.Namespace) -> int:
    from holopool._report.page import BEGINNING, render  # matplotlib is slow to import

    trace = Trace(options.trace)
    output: Path = options.output or Path(f"{options.trace}.html")
    check_output(output, BEGINNING)

    shown, left_out = timelines(trace, _MOST_POOLS)
    pools = [(timeline, _figures(trace, timeline)) for timeline in shown]
    heaps = {timeline.heap.number: timeline.heap for timeline in shown}
    sizings = [_size(trace, heap) for heap in heaps.values()]
    page = render(trace, pools, left_out, sizings)
    output.write_text(page, encoding="utf-8", errors="backslashreplace")

    if options.json:
        figures = {"events": trace.events, "seconds": trace.duration / 1e9, "caveat": trace.caveat}
        results = {"pools": [pool[1] for pool in pools], "yaml": as_yaml(sizings)}
        print_json({"page": str(output)} | figures | results)
    else:
        print(f"Wrote {output}. {trace.caveat or ''}".strip())
    return 0


def _figures(trace: Trace, timeline: Timeline) -> dict[str, Any]:
    heap = timeline.heap
    pool = trace.info(heap, heap.schema, heap.given).heap_config.pool(timeline.kind)
    in_use, reserved = timeline.levels()
    return {
        "pool": heap.name,
        "class": heap.schema.name,
        "memory": timeline.kind.name,
        "limit": pool.limit if pool else None,
        "peak_in_use": int(in_use.sum(axis=0).max()),
        "peak_reserved": int(reserved.max()),
        "allocations": int(timeline.sizes.sum()),
        "waits": int(timeline.waits.sum()),
        "seconds_waited": timeline.waited_micros / 1e6,
        "failures": int(timeline.failures.sum()),
    }


def _size(trace: Trace, heap: TracedHeap) -> Sizing:
    """What `tune` would say, from a replay with the caps lifted."""
    info = trace.info(heap, heap.schema, heap.given)
    _, engine = trace.replay(heap, replace(info, heap_config=without_caps(info.heap_config)))
    sizing = size(info, info.heap_config, engine.snapshot(), DEFAULT_HEADROOM, heap.section)
    in_file = {key: value for key, value in heap.given.items() if key not in heap.from_code}
    return replace(sizing, unchanged=spelled(in_file))
