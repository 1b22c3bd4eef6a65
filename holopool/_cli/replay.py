"""Say whether a traced run would have fitted another config. It needs no GPU."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from holopool import _core
from holopool._cli.output import print_json
from holopool._config.entries import Candidate, Entry, match, unmatched_error
from holopool._config.file import ConfigFile
from holopool._config.schemas import APPLIES_TO
from holopool._config.sections import Section, mappings
from holopool._config.sizes import format_size
from holopool._errors import ConfigError
from holopool._memory.failures import FailureExplainer
from holopool._memory.info import AllocatorInfo
from holopool._report.tables import plain, print_table
from holopool._stats import stats_of
from holopool._trace.reader import Trace, TracedHeap
from holopool._trace.replay import Replay, under_a_budget


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", type=Path, metavar="FILE", help="from `holopool run --trace`")
    parser.add_argument("--config", type=Path, help="the config to try (default: the run's own)")


def main(options: argparse.Namespace) -> int:
    trace = Trace(options.trace)
    if not trace.heaps:
        raise ConfigError(f"{options.trace} holds no allocator, so there is nothing to replay")
    sections = _sections(trace, options.config) if options.config else {}
    infos = {n: _info(trace, heap, sections.get(n)) for n, heap in trace.heaps.items()}
    if trace.budget and not options.config:
        infos = under_a_budget(trace, infos, _core.SharedCap(*trace.budget), keeps_limits=True)
    replay, labels = Replay(trace, infos), trace.labels()
    pools: list[dict[str, Any]] = [
        {"name": heap.name}
        | trace.identity_of(heap).as_json(labels[number])
        | _outcome(replay, number, infos[number], trace.app)
        for number, heap in trace.heaps.items()
        if not heap.library or number in trace.kinds_used
    ]
    fits = not any(pool["failures"] for pool in pools)

    if options.json:
        print_json({"fits": fits, "pools": pools, "caveat": trace.caveat})
    else:
        _print(pools)
        print(
            "The run would have fitted."
            if fits
            else "The run would not have fitted without waiting, if at all."
        )
        if trace.config and not (fits or options.config):
            print(plain(f"It had `--config {trace.config}`, so make the change there."))
        if trace.caveat:
            print(trace.caveat)
    return 0 if fits else 1


def _sections(trace: Trace, path: Path) -> dict[int, Section]:
    """The file may be the app's own config, whose other sections are none of our business."""
    file, heaps = ConfigFile(path), [heap for heap in trace.heaps.values() if not heap.library]
    present = {section.path: section for section in mappings(file)}
    names = present.keys() | {(key,) for key in file.root.entries or {}}
    tuned = [Entry(it, it.applies_to()) for it in present.values() if APPLIES_TO in it.entries]
    for entry in tuned:
        for fault in entry.section.read_as(entry.section.likely_schema())[1]:
            raise fault
    found = {}
    for heap, entries in _matches(tuned, heaps):
        section = heap.section or (heap.name,)
        with_class = (*section[:-1], f"{section[-1]} ({heap.schema.name})")
        untagged = {with_class, section} & names - {entry.section.path for entry in tuned}
        if entries:
            found[heap.number] = entries[0].section
        elif untagged:
            found[heap.number] = Section.named(file, ".".join(max(untagged)))
    used = {entry.section.path for _, entries in _matches(tuned, heaps) for entry in entries}
    if unmatched := [entry for entry in tuned if entry.section.path not in used]:
        raise unmatched_error(unmatched, [trace.identity_of(heap) for heap in heaps])
    if file.root.entries and not found:
        wanted = dict.fromkeys(repr(".".join(heap.section or (heap.name,))) for heap in heaps)
        raise ConfigError(
            f"{file.path} has no section for any pool of the trace; add one of {', '.join(wanted)}"
        )
    return found


def _matches(
    entries: Sequence[Entry], heaps: Sequence[TracedHeap]
) -> Iterator[tuple[TracedHeap, list[Entry]]]:
    """An app that ran twice has each of its pools twice."""
    identities = {heap.number: replace(heap.identity, made_later=False) for heap in heaps}
    pools = [Candidate(identity, None) for identity in dict.fromkeys(identities.values())]
    found = dict(zip((pool.identity for pool in pools), match(entries, pools), strict=True))
    return ((heap, found[identities[heap.number]]) for heap in heaps)


def _info(trace: Trace, heap: TracedHeap, section: Section | None) -> AllocatorInfo:
    if section is None:
        return trace.info(heap)
    same_class = set(section.entries) <= {"name", APPLIES_TO, *heap.schema.readers()}
    schema = heap.schema if same_class else section.likely_schema()
    given, faults = section.read_as(schema)
    for fault in faults:
        raise fault
    kept = heap.given if section.applies_to() else heap.from_code
    underneath = {
        key: heap.given[key] for key in kept if key in schema.readers() and key in heap.given
    }
    try:
        info = trace.info(heap, schema.overlay(underneath, given), schema)
    except ConfigError as error:
        raise section.fault(error) from None
    info.entries = (section,)
    return info


def _outcome(replay: Replay, number: int, info: AllocatorInfo, app: str) -> dict[str, Any]:
    stats = stats_of(replay.snapshot(number), None, info.name_of)
    failures, time, first = replay.failures(number)
    return {
        "section": info.entries[0].name if info.entries else None,
        "limit": min(stats.limit or 0, shared.limit)
        if (shared := info.heap_config.shared)
        else stats.limit,
        "peak_in_use": stats.peak_in_use,
        "failures": failures,
        "first_failure": str(FailureExplainer(info, app).exhausted(first)) if first else None,
        "first_failure_seconds": time / 1e9 if first else None,
    }


def _print(pools: list[dict[str, Any]]) -> None:
    rows = [
        (
            pool["id"],
            pool["made_at"] or "",
            f"section {pool['section']}" if pool["section"] else "as in the run",
            format_size(pool["limit"]),
            format_size(pool["peak_in_use"]),
            f"{pool['failures']:,}",
        )
        for pool in pools
    ]
    print_table("Replay", ("pool", "made at", "settings", "cap", "peak in use", "failures"), rows)
    for pool in pools:
        if pool["first_failure"]:
            lines = [str(plain(line)) for line in pool["first_failure"].splitlines()]
            print(f"At {pool['first_failure_seconds']:.3f} s,", "\n".join(lines))
