"""The process's sanitizer: its heaps, and its findings, each of which is logged once."""

import atexit
import functools
import logging
import os
import threading
from collections.abc import Callable, Mapping

from holopool import _core
from holopool._holders import holder_name
from holopool._memory.findings import Finding, leak, worded
from holopool._memory.growth import leaks_in
from holopool._memory.info import AllocatorInfo, allocators

_BUFFERS_OF_A_TICK = 4
_logger = logging.getLogger("holopool")
_lock = threading.RLock()
_libraries: list[tuple[AllocatorInfo, _core.Heap]] = []
_leaks: dict[tuple[int, str | None], Finding] = {}
_logged: set[tuple[object, ...]] = set()
_silenced: set[str] = set()


@functools.cache
def sanitizer() -> _core.Sanitizer:
    atexit.register(finish)
    os.register_at_fork(after_in_child=_leaks.clear)
    return _core.Sanitizer.instance(_log_news)


def is_in_use() -> bool:
    return sanitizer.cache_info().currsize > 0


def enrol(info: AllocatorInfo, heap: _core.Heap) -> None:
    if info.heap_config.sanitize:
        sanitizer()
        if info.library:
            _libraries.append((info, heap))
        _silenced.update(info.settings.get("sanitize_silence") or ())


def look_for_leaks(
    ticks: Mapping[str, int], keepers_in_place_of: Callable[[int], list[int] | None]
) -> None:
    """At the end of a run, with the ticks of its operators."""
    for info, heap in _sanitized_heaps():
        snapshot = heap.snapshot(False)
        for label, habit in leaks_in(info, snapshot, [ticks]).items():
            most = sanitizer().most_kept_by(label)
            held, peak = (
                sum(pool["holders"].get(label, (0, 0))[place] for pool in snapshot["subheaps"])
                for place in (0, 1)
            )
            has_larger_frames = (
                2 * held < peak <= (_BUFFERS_OF_A_TICK * most.size if most else peak)
            )
            if holder_name(habit.in_ticks_of) not in ticks or has_larger_frames:
                continue
            keepers = keepers_in_place_of(label)
            for holder in keepers or [label]:
                found = leak(holder, habit.latest, habit.rises, peak, most, keepers != [])
                _leaks[holder, found.line] = found


def _sanitized_heaps() -> list[tuple[AllocatorInfo, _core.Heap]]:
    own = [(each._info, each._heap) for each in list(allocators.values())]
    return [(info, heap) for info, heap in own + _libraries if info.heap_config.sanitize]


def finish() -> None:
    if is_in_use():
        sanitizer().finish()
        _log_news()


def findings() -> list[Finding]:
    found = [*map(worded, sanitizer().findings()), *list(_leaks.values())] if is_in_use() else []
    return [each for each in found if each.severity == "error" or each.operator not in _silenced]


def _log_news() -> None:
    for found in findings():
        key = found.kind, found.severity, found.operator, found.maker, found.line
        with _lock:
            is_new = key not in _logged
            _logged.add(key)
        if is_new:
            level = logging.ERROR if found.severity == "error" else logging.WARNING
            _logger.log(level, "holopool: %s %s: %s", found.kind, found.severity, found.message)
