"""Say whether a traced run would have fitted another config. It needs no GPU."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from holopool import _core
from holopool._cli.output import print_json
from holopool._config.allocator_info import AllocatorInfo
from holopool._config.file import ConfigFile
from holopool._config.matching import Candidate, SizeEntry, match, sizes_of, unmatched_error
from holopool._config.schemas import APPLIES_TO
from holopool._config.sections import Section, mappings
from holopool._config.sizes import format_size
from holopool._errors import ConfigError
from holopool._memory.failures import FailureExplainer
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
    heaps = trace.servable_heaps
    infos = {n: _info(trace, heap, sections.get(n)) for n, heap in heaps.items()}
    if trace.budget and not options.config:
        infos = under_a_budget(trace, infos, _core.SharedCap(*trace.budget), keeps_limits=True)
    replay, display_names = Replay(trace, infos), trace.display_names()
    pools: list[dict[str, Any]] = [
        {"name": heap.name}
        | trace.identity_of(heap).as_json(display_names[number])
        | _outcome(replay, number, infos[number], trace.app)
        for number, heap in heaps.items()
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
    entries = [SizeEntry(it, it.applies_to()) for it in mappings(file) if it.path]
    # A top-level key that is no mapping may be an empty section, or a mistyped one.
    present = {entry.section.path for entry in entries}
    entries += [
        SizeEntry(Section(file, (key,), value), None)
        for key, value in (file.root.entries or {}).items()
        if (key,) not in present
    ]
    tuned = [entry for entry in entries if APPLIES_TO in entry.section.entries]
    for entry in tuned:
        for fault in entry.section.read_as(entry.section.likely_schema())[1]:
            raise fault

    # An app that ran twice has each of its pools twice, and both take the same entry.
    candidates = {
        heap.number: Candidate(replace(heap.identity, made_later=False), heap.section)
        for heap in heaps
    }
    distinct = list(dict.fromkeys(candidates.values()))
    matches = dict(zip(distinct, match(entries, distinct, may_change_class=True), strict=True))
    used = {entry.section.path for each in matches.values() for entry in each}
    if unmatched := [entry for entry in tuned if entry.section.path not in used]:
        raise unmatched_error(unmatched, [trace.identity_of(heap) for heap in heaps])
    found = {
        number: best.section if best.identity else Section.named(file, best.section.name)
        for number, candidate in candidates.items()
        for best in matches[candidate][:1]
    }
    if file.root.entries and not found:
        wanted = dict.fromkeys(repr(".".join(heap.section or (heap.name,))) for heap in heaps)
        raise ConfigError(
            f"{file.path} has no section for any pool of the trace; add one of {', '.join(wanted)}"
        )
    return found


def _info(trace: Trace, heap: TracedHeap, section: Section | None) -> AllocatorInfo:
    if section is None:
        return trace.info(heap)
    same_class = set(section.entries) <= {"name", APPLIES_TO, *heap.schema.readers()}
    schema = heap.schema if same_class else section.likely_schema()
    for fault in section.read_as(schema)[1]:
        raise fault
    given = sizes_of(section, schema, heap.cuda)
    # A new version of the pool's own section replaces the old one. Any other entry lies over it.
    is_its_own = not section.applies_to() and heap.section in (None, section.path)
    kept = heap.from_code if is_its_own else heap.given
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
