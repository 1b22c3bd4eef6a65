"""Run an unmodified app on holopool's allocators, and pass on its exit code."""

import argparse
import sys
from dataclasses import asdict
from pathlib import Path

from holopool._cli.launcher import Watcher, add_script_arguments, read_script, run_script
from holopool._cli.output import check_output, print_json
from holopool._config.schemas import READER_POLICIES
from holopool._config.sizes import format_size, parse_size
from holopool._memory.info import AllocatorInfo
from holopool._report.barriers import Barriers, barriers_of
from holopool._report.tables import plain, print_table
from holopool._stats import Stats, stats_of
from holopool._trace.writer import MAGIC, TraceWriter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trace", type=Path, metavar="FILE", help="record allocations in FILE")
    parser.add_argument(
        "--trace-limit", default="512MB", metavar="SIZE", help="where the trace stops (%(default)s)"
    )
    parser.add_argument(
        "--unknown-readers",
        choices=READER_POLICIES,
        metavar="POLICY",
        help="for every pool, in place of its own: one of %(choices)s",
    )
    add_script_arguments(parser)


def main(options: argparse.Namespace) -> int:
    source, trace = read_script(options.script), None
    if options.trace:
        check_output(options.trace, MAGIC)
        trace = TraceWriter(options.trace, parse_size(options.trace_limit))
    policy = options.unknown_readers
    watcher = Watcher(trace=trace, overrides={"unknown_readers": policy} if policy else {})
    code = run_script(source, options, watcher)
    if trace and (problem := trace.close()):
        print(f"holopool: {problem}", file=sys.stderr)

    snapshots = [(each.info, each.heap.snapshot()) for each in watcher.watched.values()]
    pools = [(info, stats_of(each), barriers_of(info, each)) for info, each in snapshots]
    if options.json:
        print_json({"exit_code": code, "pools": [_as_json(*pool) for pool in pools]})
    elif not pools:
        print("holopool: the app made no allocator in Python", file=sys.stderr)
    else:
        for pool in pools:
            _print_pool(*pool)
    return code


def _as_json(info: AllocatorInfo, stats: Stats, barriers: Barriers) -> dict[str, object]:
    holders = {name: asdict(held) for name, held in stats.holders.items()}
    identity = {
        "name": info.name,
        "class": info.schema.name,
        "backend": info.heap_config.backend,
    }
    return identity | vars(stats) | {"holders": holders} | vars(barriers)


def _print_pool(info: AllocatorInfo, stats: Stats, barriers: Barriers) -> None:
    rows = [
        ("peak in use", format_size(stats.peak_in_use)),
        ("peak reserved", format_size(stats.peak_reserved)),
        ("cap", format_size(stats.limit)),
        ("allocations", f"{stats.allocations:,}"),
        ("system calls", f"{stats.system_calls:,}"),
        ("waits", f"{stats.waits:,}"),
        ("failures", f"{stats.failures:,}"),
    ]
    if info.heap_config.cuda:
        rows += [
            ("fences", _with_causes(barriers.fences, barriers.fenced_for)),
            ("device waits", _with_causes(barriers.device_waits, barriers.device_waits_for)),
        ]
    if len(stats.holders) > 1:
        rows += [
            (f"peak of {name}", format_size(held.peak_in_use))
            for name, held in stats.holders.items()
        ]
    print_table(f"{info.title} ({info.heap_config.backend} back end)", None, rows, stderr=True)
    for advice in barriers.advice:
        print(plain(f"{info.title}: {advice}"), end="\n\n", file=sys.stderr)


def _with_causes(count: int, causes: dict[str, int]) -> str:
    return f"{count:,}" + (f", for {', '.join(causes)}" if count and causes else "")
