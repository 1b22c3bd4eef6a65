"""Write one self-contained HTML page about a traced run."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from holopool import _core
from holopool._cli.output import print_json
from holopool._outputs import check_output, replacing
from holopool._report.timeline import Timeline, timelines
from holopool._report.usage import print_usage, usage_as_json
from holopool._trace.reader import Trace
from holopool._trace.sizing import DEFAULT_HEADROOM, size_budget, size_pool, with_display_names
from holopool._trace.tuned_file import as_yaml

_MOST_POOLS = 16  # keeps the page under 5 MB


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", type=Path, metavar="FILE", help="from `holopool run --trace`")
    parser.add_argument(
        "--output", type=Path, metavar="PAGE", help="the file to write (default: FILE.html)"
    )


def main(options: argparse.Namespace) -> int:
    from holopool._report.page import BEGINNING, render  # matplotlib is slow to import

    trace = Trace(options.trace)
    output: Path = options.output or Path(f"{options.trace}.html")
    check_output(output, BEGINNING)

    with ThreadPoolExecutor(1) as worker:  # replays do not hold the GIL
        charted = worker.submit(timelines, trace, _MOST_POOLS)
        budget = size_budget([trace], DEFAULT_HEADROOM)
        shown, left_out = charted.result()
    display_names = trace.display_names()
    pools = [(each, _figures(trace, each, display_names[each.heap.number])) for each in shown]
    busiest = {timeline.heap.number for timeline in shown}
    heaps = [heap for n, heap in trace.servable_heaps.items() if n in busiest or not left_out]
    sizings = with_display_names(
        [size_pool(trace, heap, DEFAULT_HEADROOM, budget) for heap in heaps]
    )
    page = render(trace, pools, left_out, sizings, budget)
    with replacing(output) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")

    if options.json:
        figures = {"events": trace.events, "seconds": trace.duration / 1e9, "caveat": trace.caveat}
        results: dict[str, Any] = {
            "pools": [pool[1] for pool in pools],
            "yaml": as_yaml(sizings, budget),
        }
        results |= {
            "sizes": [each.as_json() for each in sizings],
            "budget": budget and vars(budget),
        }
        print_json(
            {"page": str(output)} | figures | usage_as_json(trace.totals, trace.uses) | results
        )
    else:
        print_usage(trace.totals, trace.uses, stderr=False)
        print(f"Wrote {output}. {trace.caveat or ''}".strip())
    return 0


def _figures(trace: Trace, timeline: Timeline, display_name: str) -> dict[str, Any]:
    heap, kind = timeline.heap, timeline.kind
    pool, limit = trace.info(heap).heap_config.subheap(kind), None
    is_under_the_budget = not heap.condition_sizes and not heap.is_outside_budget
    if trace.budget and is_under_the_budget and _core.SharedCap(*trace.budget).counts(kind):
        limit = trace.budget[0]
    in_use, reserved = timeline.levels()
    # A block can be larger than its request, which only the engine's own figure allows for.
    peaks = trace.peaks.get(heap.number) if trace.is_whole else None
    exact = peaks.kinds.get(kind.name) if peaks else None
    return {
        "pool": heap.name,
        "class": heap.schema.name,
        **trace.identity_of(heap).as_json(display_name),
        "memory": kind.name,
        "limit": limit or (pool.limit if pool else None),
        "peak_in_use": exact[0] if exact else int(in_use.sum(axis=0).max()),
        "peak_reserved": int(reserved.max()),
        "allocations": int(timeline.sizes.sum()),
        "waits": int(timeline.waits.sum()),
        "seconds_waited": timeline.waited_micros / 1e6,
        "failures": int(timeline.failures.sum()),
    }
