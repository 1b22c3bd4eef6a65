"""Say whether a traced run would have fitted another config. It needs no GPU."""

import argparse
from pathlib import Path
from typing import Any

from holopool._cli.output import print_json
from holopool._config.file import ConfigFile
from holopool._config.sections import Section, mappings
from holopool._config.sizes import format_size
from holopool._errors import ConfigError
from holopool._memory.failures import FailureExplainer
from holopool._memory.info import AllocatorInfo
from holopool._report.tables import plain, print_table
from holopool._stats import stats_of
from holopool._trace.reader import Trace, TracedHeap


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", type=Path, metavar="FILE", help="from `holopool run --trace`")
    parser.add_argument("--config", type=Path, help="the config to try (default: the run's own)")


def main(options: argparse.Namespace) -> int:
    trace = Trace(options.trace)
    if not trace.heaps:
        raise ConfigError(f"{options.trace} holds no allocator, so there is nothing to replay")
    sections = _sections(trace, ConfigFile(options.config)) if options.config else {}
    pools = [_replay(trace, heap, sections.get(heap.number)) for heap in trace.heaps.values()]
    fits = not any(pool["failures"] for pool in pools)

    if options.json:
        print_json({"fits": fits, "pools": pools, "caveat": trace.caveat})
    else:
        _print(pools)
        print(
            "The run would have fitted."
            if fits
            else "The run would not have fitted without waiting."
        )
        if trace.caveat:
            print(trace.caveat)
    return 0 if fits else 1


def _sections(trace: Trace, file: ConfigFile) -> dict[int, Section]:
    present = {section.path for section in mappings(file)}
    present |= {(key,) for key in file.root.entries or {}}
    wanted = {heap.number: heap.section or (heap.name,) for heap in trace.heaps.values()}
    found = {
        n: Section.named(file, ".".join(path)) for n, path in wanted.items() if path in present
    }
    if not found:
        names = ", ".join(dict.fromkeys(repr(".".join(path)) for path in wanted.values()))
        raise ConfigError(
            f"{file.path} has no section for any pool of the trace; add one of {names}"
        )
    return found


def _info(trace: Trace, heap: TracedHeap, section: Section | None) -> AllocatorInfo:
    if section is None:
        return trace.info(heap, heap.schema, heap.given)
    same_class = set(section.entries) <= {"name", *heap.schema.readers()}
    schema = heap.schema if same_class else section.likely_schema()
    given, faults = section.read_as(schema)
    for fault in faults:
        raise fault
    from_code = {key: heap.given[key] for key in heap.from_code if key in schema.readers()}
    try:
        info = trace.info(heap, schema, from_code | given)
    except ConfigError as error:
        raise section.fault(error) from None
    info.known_section = section
    return info


def _replay(trace: Trace, heap: TracedHeap, section: Section | None) -> dict[str, Any]:
    info = _info(trace, heap, section)
    replay, engine = trace.replay(heap, info)
    stats = stats_of(engine.snapshot(), None, info.name_of)
    first = replay.first_failure
    return {
        "name": heap.name,
        "section": section.name if section else None,
        "limit": stats.limit,
        "peak_in_use": stats.peak_in_use,
        "failures": replay.failures,
        "first_failure": str(FailureExplainer(info).exhausted(first)) if first else None,
        "first_failure_seconds": replay.first_failure_time / 1e9 if first else None,
    }


def _print(pools: list[dict[str, Any]]) -> None:
    rows = [
        (
            pool["name"],
            f"section {pool['section']}" if pool["section"] else "as in the run",
            format_size(pool["limit"]),
            format_size(pool["peak_in_use"]),
            f"{pool['failures']:,}",
        )
        for pool in pools
    ]
    print_table("Replay", ("pool", "settings", "cap", "peak in use", "failures"), rows)
    for pool in pools:
        if pool["first_failure"]:
            lines = [str(plain(line)) for line in pool["first_failure"].splitlines()]
            print(f"At {pool['first_failure_seconds']:.3f} s,", "\n".join(lines))
