"""Starts and ends a trace, and writes its notes. The engine writes the events."""

import json
import os
import shlex
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from holopool import _core
from holopool._config.allocator_info import AllocatorInfo
from holopool._config.schemas import spelled
from holopool._holders import trace_all_holders
from holopool._outputs import replacing
from holopool._supervisor.graph import Graph
from holopool._supervisor.results import OperatorUse, PoolPeaks, Total

MAGIC, VERSION, RECORD_BYTES = b"holopool trace\r\n", 1, 32
HEADER = struct.Struct("<16sII8x")
_MOST_HEAPS = 2**16 - 1


def spare_file_of(path: Path) -> Path:
    """Where a trace that keeps its latest events builds the file that will take its place."""
    return path.with_name(f"{path.name}.next")


class TraceWriter:
    def __init__(self, path: Path, most_bytes: int, keeps_latest: bool = False) -> None:
        self._path = path
        with replacing(path) as draft:
            draft.write_bytes(HEADER.pack(MAGIC, VERSION, RECORD_BYTES))
        # The header and the end record take the room of two.
        records = max(0, most_bytes // RECORD_BYTES - 2)
        _core.start_trace(str(path.resolve() if keeps_latest else path), records, keeps_latest)
        trace_all_holders()

    def add_pool(
        self, number: int, info: AllocatorInfo, heap: _core.Heap | _core.CountedMemory
    ) -> None:
        if number > _MOST_HEAPS:
            return
        section, device = info.section(), heap.device if isinstance(heap, _core.Heap) else None
        note = {
            "heap": number,
            "name": info.name,
            "class": info.schema.name,
            "section": section.path if section else None,
            "cuda": info.heap_config.cuda,
            "memory_pools": device is not None and _core.has_memory_pools(device),
            "parameters": spelled(info.schema.overlay(info.given, info.config_overrides)),
            "from_code": info.keys_set_in_code(),
            "identity": info.identity.as_data(),
            "library": info.library,
            "counted": info.is_counted,
            "outside_budget": info.is_outside_budget,
            "awaited": info.condition_sizes,
        }
        _note(f"heap {number}", note)
        heap.trace_as(number)

    def add_command(self, arguments: str, config: str | None) -> None:
        """Only the app's name: its own arguments may be secret, and traces are passed round."""
        words = shlex.split(arguments) or ["app.py"]
        app = words[:2] if words[0] == "-m" else ["app.py"] if words[0][:1] == "-" else words[:1]
        _note("app", {"app": shlex.join(app), "config": config and os.path.basename(config)})

    def add_budget(self, cap: _core.SharedCap) -> None:
        _note("budget", {"budget": cap.limit, "counts_host_memory": cap.counts(_core.Kind.system)})

    def add_graph(self, graph: Graph) -> None:
        note = {"graph": graph.edges(), "fragment": graph.fragment}
        _note(f"graph {json.dumps(graph.fragment)}", note | {"runs_ahead": graph.sources_run_ahead})

    def add_peaks(self, number: int, peaks: PoolPeaks) -> None:
        if number <= _MOST_HEAPS:
            fields = dict(vars(peaks))
            fields["lifts"] = fields.pop("cap_raises")  # its name in the format
            _note(f"figures {number}", {"figures": number} | fields)

    def add_usage(self, totals: Sequence[Total], uses: Sequence[OperatorUse]) -> None:
        _note("usage", {"totals": list(map(vars, totals)), "operators": list(map(vars, uses))})

    def close(self) -> str | None:
        """Returns what went wrong, if the trace ended early."""
        error = _core.finish_trace()
        return f"{self._path} is cut short: {os.strerror(error)}" if error else None


def _note(subject: str, note: Mapping[str, object]) -> None:
    _core.trace_note(subject, json.dumps(note) + "\n")
