"""The names that memory is counted under. The engine and traces know them by number."""

import json
import os
import threading

from holopool import _core

_names = ["(unnamed)"]
_numbers: dict[str, int] = {}
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def holder_number(name: str) -> int:
    with _lock:
        if name not in _numbers:
            _numbers[name] = len(_names)
            _names.append(name)
            _trace(_numbers[name])
        return _numbers[name]


def holder_name(number: int) -> str:
    return _names[number]


def trace_all_holders() -> None:
    with _lock:
        for number in range(len(_names)):
            _trace(number)


def _trace(number: int) -> None:
    note = {"holder": number, "name": _names[number]}
    _core.trace_note(f"holder {number}", json.dumps(note) + "\n")
