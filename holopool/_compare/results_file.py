"""Reads a file that `run --output` wrote, and refuses runs that a comparison could not trust.

Only the fields that a comparison needs are read. docs/run.md describes them all.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from holopool._config.sizes import MB, format_size
from holopool._errors import ConfigError
from holopool._report.summary import FORMAT_VERSION

_LARGEST_FILE = 64 * MB
_HOW_TO_WRITE_ONE = "write one with `holopool run --output FILE app.py`"
Memory = Literal["device", "pinned", "system", "managed"]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


@dataclass(frozen=True)
class Setup:
    device: str | None
    budget: bool
    sanitize: bool
    libraries: bool
    watch: bool


@dataclass(frozen=True)
class Row:
    operator: str
    source: str
    memory: Memory
    peak_in_use: Count
    working_set: Count
    made_in_a_frame: Count
    received_in_a_frame: Count
    later_allocations: Count
    estimated: bool


@dataclass(frozen=True)
class Node:
    class_name: str
    receivers: list[str]
    queue_room: Count
    timing_varies: bool
    frames: Count
    kept_by: str | None


@dataclass(frozen=True)
class Place:
    total: Count
    rest: Count


@dataclass(frozen=True)
class PoolEntry:
    name: str
    backend: str
    library: str | None


@dataclass(frozen=True)
class Fault:
    operator: str
    count: Count


@dataclass(frozen=True)
class StoredRun:
    complete: bool
    has_a_failed_run: bool
    setup: Setup
    totals: dict[Annotated[str, msgspec.Meta(pattern=r"^(host|device \d+)\Z")], Place]
    operators: list[Row]
    peak_by_memory: dict[Memory, Count]
    graph: dict[str, Node]
    pools: list[PoolEntry]
    checks: dict[str, list[Fault]]
    app_exit_code: int = 0  # `holopool.results()` has none
    messages: list[str] = field(default_factory=list)

    def downstream_of(self, operator: str) -> set[str]:
        reached, level = set[str](), {operator}
        while level:
            receivers = {it for sender in level for it in self.graph[sender].receivers}
            level = (receivers & self.graph.keys()) - reached
            reached |= level
        return reached


def read_results(path: Path) -> StoredRun:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}; {_HOW_TO_WRITE_ONE}") from None
    if len(content) > _LARGEST_FILE:
        raise ConfigError(f"{path} is over {format_size(_LARGEST_FILE)}; {_HOW_TO_WRITE_ONE}")
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not JSON ({error}); {_HOW_TO_WRITE_ONE}") from None
    _check_the_version(path, data)
    try:
        run = msgspec.convert(data, StoredRun)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ConfigError(f"{path} is damaged ({error}); {_HOW_TO_WRITE_ONE}") from None
    if reason := next(_why_it_is_incomplete(run), None):
        raise ConfigError(f"{path} cannot be compared: {reason}")
    return run


def _check_the_version(path: Path, data: object) -> None:
    fields = data if isinstance(data, dict) else {}
    version = fields.get("format_version")
    if version is None and fields.get("pools") == [] and "totals" not in fields:
        raise ConfigError(f"{path} has no figures: no Holoscan run and no pool was seen in its app")
    if type(version) is not int or version < 1:
        raise ConfigError(
            f"{path} is not a results file: it has no format_version; {_HOW_TO_WRITE_ONE}"
        )
    if version > FORMAT_VERSION:
        raise ConfigError(
            f"{path} has format version {version}, and this holopool reads up to {FORMAT_VERSION}; "
            "upgrade holopool"
        )


def _why_it_is_incomplete(run: StoredRun) -> Iterator[str]:
    if not run.complete:
        said = f" ({run.messages[0]})" if run.messages else ""
        yield f"its results are incomplete{said}. Mend that, and run the app again"
    if run.app_exit_code:
        yield f"its app failed, with exit code {run.app_exit_code}. Mend that, and run it again"
    if run.has_a_failed_run:
        yield "a run of its app ended in an error. Mend that, and run it again"
    if not run.setup.watch:
        yield "HOLOPOOL_WATCH was off, so its operators were not counted. Run it again without that"
    if run.graph and not any(node.frames for node in run.graph.values()):
        yield "no operator had a frame. Run the app for longer"
    if not run.graph and not run.pools:
        yield "no Holoscan run and no pool was seen in its app"


def check_comparable(baseline: StoredRun, current: StoredRun) -> None:
    if differences := list(_differences_in_setup(baseline, current)):
        raise ConfigError(
            f"the runs are not comparable: {'; '.join(differences)}. Run both in the same way, or "
            "record a new baseline"
        )


def _differences_in_setup(baseline: StoredRun, current: StoredRun) -> Iterator[str]:
    places = [_where_it_ran(each.setup) for each in (baseline, current)]
    if places[0] != places[1]:
        yield f"the baseline ran on {places[0]}, and the current run on {places[1]}"
        return
    backends = {(pool.name, pool.library): pool.backend for pool in baseline.pools}
    for pool in current.pools:
        if (earlier := backends.get((pool.name, pool.library), pool.backend)) != pool.backend:
            yield f"the back end of pool {pool.name!r} was {earlier}, and is now {pool.backend}"
    for option, before, after in (
        ("--budget", baseline.setup.budget, current.setup.budget),
        ("--sanitize", baseline.setup.sanitize, current.setup.sanitize),
        ("--no-libraries", not baseline.setup.libraries, not current.setup.libraries),
    ):
        if before != after:
            yield f"only the {'baseline' if before else 'current run'} had {option}"


def _where_it_ran(setup: Setup) -> str:
    if setup.device is None:
        return "the host back end"
    return "the simulator" if setup.device.startswith("Simulated GPU") else "a GPU"
