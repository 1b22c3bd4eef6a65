"""Reads a trace in chunks, so that its length does not matter. docs/traces.md has the format."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np

from holopool import _core
from holopool._config.allocator_info import AllocatorInfo
from holopool._config.identity import Identity, display_names_of
from holopool._config.schemas import SCHEMAS, AllocatorSchema, Settings
from holopool._config.sizes import read_size
from holopool._core import Kind
from holopool._core import TraceEvent as Event
from holopool._memory.library_pools import LIBRARY_SETTINGS, with_library_caching
from holopool._supervisor.results import OperatorUse, PoolPeaks, Total
from holopool._trace.writer import HEADER, MAGIC, RECORD_BYTES, VERSION

Records: TypeAlias = np.ndarray[Any, np.dtype[np.void]]

RECORD = np.dtype(
    [
        *(("time", "<u8"), ("size", "<u8"), ("serial", "<u4"), ("detail", "<u4")),
        *(("holder", "<u4"), ("heap", "<u2"), ("kind", "u1"), ("event", "u1")),
    ]
)
_CHUNK = 50_000  # records, which fit in a CPU's cache
_MOST_NOTE_BYTES = 64 << 20
_LARGEST_BLOCK = 2**48  # all of an address space
_LONGEST_TIME = 2**60
_FAULTS_OF_A_NOTE = (
    ValueError,
    KeyError,
    TypeError,
    AttributeError,
    OverflowError,
    RecursionError,
    msgspec.ValidationError,
)


def selected(records: Records, wanted: Any) -> Records:
    """As `records[wanted]`, which copies field by field and takes ten times as long."""
    return records if wanted.all() else records.take(np.flatnonzero(wanted))


def pool_numbers(records: Records) -> Any:
    """One for each kind of memory of each heap."""
    return records["heap"].astype(np.int64) * len(Kind) + records["kind"]


def distinct(numbers: Any) -> list[int]:
    """Counting takes a tenth of the time of sorting, where the numbers are small."""
    are_small = numbers.max(initial=0) < 20 * _CHUNK
    found = np.flatnonzero(np.bincount(numbers)) if are_small else np.unique(numbers)
    return list(found.tolist())


def _events_in(records: Records) -> Records:
    event = records["event"].copy()
    return selected(records, (event != Event.note) & (event != Event.end))


class TraceError(ValueError):
    """The file is not a trace, or is damaged."""


@dataclass(frozen=True)
class TracedHeap:
    number: int
    identity: Identity
    section: tuple[str, ...] | None
    cuda: bool
    memory_pools: bool
    given: Settings
    from_code: tuple[str, ...]
    library: str | None
    condition_sizes: tuple[int | None, ...]
    is_counted: bool
    is_outside_budget: bool

    @classmethod
    def from_note(cls, note: Mapping[str, Any]) -> "TracedHeap":
        schema = SCHEMAS[note["class"]]
        names = {"class": schema.name, "name": str(note["name"])}
        return cls(
            int(note["heap"]),
            Identity.from_data(note.get("identity", {}) | names),
            tuple(map(str, note["section"])) if note["section"] else None,
            bool(note["cuda"]),
            bool(note["memory_pools"]),
            schema.read(note["parameters"]),
            tuple(note["from_code"]),
            str(note["library"]) if note.get("library") else None,
            tuple(size and read_size(size) for size in note.get("awaited", ())),
            bool(note.get("counted")),
            bool(note.get("outside_budget")),
        )

    @property
    def name(self) -> str:
        return self.identity.name

    @property
    def schema(self) -> AllocatorSchema:
        return SCHEMAS[self.identity.class_name]

    @property
    def block_size(self) -> int:
        """The larger of its block size and what its conditions wait for. 0 if it has no blocks."""
        size: int = self.given.get("block_size", 0)
        return size and max([size, *filter(None, self.condition_sizes)])


def _peaks_from(note: Mapping[str, Any]) -> PoolPeaks:
    def count(value: int) -> int:
        if not 0 <= value < 2**56:
            raise ValueError(value)
        return int(value)

    return PoolPeaks(
        count(note["peak_reserved"]),
        count(note["waits"]),
        count(note["lifts"]),
        tuple(map(str, note["leaks"])),
        {name: count(peak) for name, peak in note["holders"].items()},
        {kind: (count(a), count(b), count(c)) for kind, (a, b, c) in note["kinds"].items()},
    )


class Trace:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.heaps: dict[int, TracedHeap] = {}
        self.holders: list[str] = []
        self.kinds_used: dict[int, set[Kind]] = {}
        self.peaks: dict[int, PoolPeaks] = {}
        self.graphs: dict[str, dict[str, list[str]]] = {}  # by fragment
        self.senders_that_run_ahead: set[str] = set()  # see `Graph.sources_run_ahead`
        self.totals: list[Total] = []  # these two are empty in a trace from an earlier release
        self.uses: list[OperatorUse] = []
        self.budget: tuple[int, bool] | None = None  # and whether it counts host memory
        self.events = self.duration = self.dropped = 0
        self.start = self.earlier = self.blocks_left_out = 0  # if it keeps only the latest events
        self.app, self.config = "app.py", ""
        self.complete = False
        self._askers: dict[int, set[str]] = defaultdict(set)
        # What needs.py, least.py and abridged.py have worked out.
        self.calls_with_room: dict[frozenset[int], int] = {}
        self.needs: dict[object, Any] = {}
        self.abridgement: Trace | None = None
        self.abridged_from: Trace | None = None
        self.only_chunks: list[Records] | None = None
        self._count = self._read_header()
        self._scan()

    @property
    def is_whole(self) -> bool:
        return self.complete and not (self.dropped or self.earlier)

    @property
    def caveat(self) -> str | None:
        caveats = []
        if self.earlier:
            caveats.append(
                f"The trace keeps the latest events: it begins {self.start / 1e9:,.1f} s into the "
                "run, with the buffers that were live then."
            )
        if self.blocks_left_out:
            caveats.append(f"It had no room for the smallest {self.blocks_left_out:,} of those.")
        if self.dropped:
            caveats.append(
                f"The trace reached its size limit; the last {self.dropped:,} events are missing."
            )
        elif not self.complete:
            caveats.append("The trace was cut off, so the end of the run is missing.")
        return " ".join(caveats) or None

    def identity_of(self, heap: TracedHeap) -> Identity:
        """If the pool was given to no operator, with the operators that drew on it."""
        askers = tuple(sorted(self._askers[heap.number]))
        return replace(heap.identity, operators=heap.identity.operators or askers)

    def display_names(self) -> dict[int, str]:
        own = {number: heap for number, heap in self.heaps.items() if not heap.library}
        names = display_names_of([self.identity_of(heap) for heap in own.values()])
        libraries = {number: heap.name for number, heap in self.heaps.items() if heap.library}
        return dict(zip(own, names, strict=True)) | libraries

    @property
    def servable_heaps(self) -> dict[int, TracedHeap]:
        """Those that sizes or a budget can apply to."""
        return {number: heap for number, heap in self.heaps.items() if not heap.is_outside_budget}

    def chunks(self) -> Iterator[Records]:
        """The events, in order, without the notes."""
        if self.only_chunks is not None:
            return iter(self.only_chunks)
        return (_events_in(records) for _, records in self._raw_chunks())

    def info(
        self, heap: TracedHeap, given: Settings | None = None, schema: AllocatorSchema | None = None
    ) -> AllocatorInfo:
        """As it was configured, or as it would be with those settings and that class."""
        schema, given = schema or heap.schema, heap.given if given is None else given
        settings = schema.complete(LIBRARY_SETTINGS.get(heap.library or "", {}) | given)
        config = schema.heap_config(settings, cuda=heap.cuda, memory_pools=heap.memory_pools)
        return AllocatorInfo(
            replace(heap.identity, class_name=schema.name),
            given,
            settings,
            with_library_caching(heap.library, config),
            name_of=self.holders.__getitem__,
            library=heap.library,
        )

    def _read_header(self) -> int:
        if self.path.exists() and not (self.path.is_file() or self.path.is_dir()):
            raise TraceError(
                f"{self.path} is a pipe or a device, and a trace is read several times; save it "
                "to a file first"
            )
        try:
            with self.path.open("rb") as file:
                header = file.read(HEADER.size)
        except OSError as error:
            raise TraceError(f"cannot read {self.path}: {error.strerror}") from None
        if len(header) < HEADER.size or not header.startswith(MAGIC):
            raise TraceError(
                f"{self.path} is not a holopool trace; record one with `holopool run --trace FILE`"
            )
        _, version, record_bytes = HEADER.unpack(header)
        if version > VERSION:
            raise TraceError(
                f"{self.path} has format version {version}, and this holopool reads up to "
                f"{VERSION}; upgrade holopool"
            )
        if version < 1 or record_bytes != RECORD_BYTES:
            raise self._damaged("its header is wrong")
        return (self.path.stat().st_size - HEADER.size) // RECORD_BYTES

    def _raw_chunks(self) -> Iterator[tuple[int, Records]]:
        with self.path.open("rb") as file:
            file.seek(HEADER.size)
            for start in range(0, self._count, _CHUNK):
                yield start, np.fromfile(file, RECORD, min(_CHUNK, self._count - start))

    def _scan(self) -> None:
        self._leave_out_unwritten_end()
        text = b""
        for start, records in self._raw_chunks():
            is_note = records["event"] == Event.note
            pieces = selected(records, is_note).view(np.uint8).reshape(-1, RECORD_BYTES)[:, :-1]
            *lines, text = (text + pieces.tobytes().replace(b"\0", b"")).split(b"\n")
            if len(text) > _MOST_NOTE_BYTES:
                raise self._damaged("a note does not end")
            for line in lines:
                self._read_note(line)
            self._check(records, start, is_note)

            ends = selected(records, records["event"] == Event.end)
            if len(ends):
                self.complete, self.dropped = True, int(ends["size"][-1])
            events = _events_in(records)
            self.events += len(events)
            self.duration = max(self.duration, int(events["time"].max(initial=0)))
            for pool in distinct(pool_numbers(events)):
                number, kind = divmod(pool, len(Kind))
                self.kinds_used.setdefault(number, set()).add(Kind(kind))
            askers = events["holder"] * (events["event"] == Event.allocate)
            for pair in distinct(events["heap"].astype(np.int64) * len(self.holders) + askers):
                if asker := pair % max(1, len(self.holders)):
                    self._askers[pair // len(self.holders)].add(self.holders[asker])

        self.start = min(self.start, self.duration)
        for number, kinds in self.kinds_used.items():
            heap = self.heaps[number]
            served = {pool.kind for pool in self.info(heap).heap_config.subheaps}
            if kinds - served:
                raise self._damaged(f"{heap.name!r} has memory of a kind that it does not serve")

    def _leave_out_unwritten_end(self) -> None:
        """After a power cut, a file can end in zeros."""
        while self._count:
            start = max(0, self._count - _CHUNK)
            offset = HEADER.size + start * RECORD_BYTES
            records = np.fromfile(self.path, RECORD, self._count - start, offset=offset)
            used = np.flatnonzero(records["event"])
            self._count = start + (int(used[-1]) + 1 if len(used) else 0)
            if len(used):
                return

    def _check(self, records: Records, start: int, is_note: Any) -> None:
        event = records["event"].copy()
        holds_memory = (event != Event.failure) & (event != Event.wait)
        sound = (
            (event > Event.note)
            & (event < Event.end)
            & (records["kind"] < len(Kind))
            & (records["holder"] < len(self.holders))
            & (records["time"] < _LONGEST_TIME)
            & (records["size"] <= np.where(holds_memory, _LARGEST_BLOCK, _core.UNLIMITED))
            & np.isin(records["heap"], list(self.heaps))
        )
        faults = np.flatnonzero(~(sound | is_note | (event == Event.end)))
        if len(faults):
            offset = HEADER.size + (start + int(faults[0])) * RECORD_BYTES
            raise self._damaged(f"the record at byte {offset} makes no sense")

    def _read_note(self, line: bytes) -> None:
        try:
            note = json.loads(line)
            if "holder" in note:
                if note["holder"] > len(self.holders):
                    raise ValueError("a holder is missing")
                if note["holder"] == len(self.holders):
                    self.holders.append(str(note["name"]))
            elif "heap" in note:
                heap = TracedHeap.from_note(note)
                self.info(heap)
                self.heaps[heap.number] = heap
            elif "figures" in note:
                self.peaks[int(note["figures"])] = _peaks_from(note)
            elif "totals" in note:
                self.totals = msgspec.convert(note["totals"], list[Total])
                self.uses = msgspec.convert(note["operators"], list[OperatorUse])
                sizes = [size for total in self.totals for size in total.parts.values()]
                for use in self.uses:
                    sizes += use.peak_in_use, use.made_in_a_frame, use.received_in_a_frame
                for size in sizes:
                    read_size(size)
            elif "graph" in note:
                graph = {name: list(map(str, to)) for name, to in note["graph"].items()}
                self.graphs[str(note["fragment"])] = graph
                if note.get("runs_ahead"):
                    self.senders_that_run_ahead |= {name for name, to in graph.items() if to}
            elif "budget" in note:
                self.budget = read_size(note["budget"]), bool(note["counts_host_memory"])
            elif "app" in note:
                self.app, self.config = str(note["app"]), str(note["config"] or "")
            elif "window" in note:
                keys = ("window", "earlier", "blocks_left_out")
                self.start, self.earlier, self.blocks_left_out = (read_size(note[k]) for k in keys)
        except _FAULTS_OF_A_NOTE:
            raise self._damaged("a note cannot be read") from None

    def _damaged(self, how: str) -> TraceError:
        return TraceError(f"{self.path} is damaged: {how}. Record the trace again")
