"""What `demo` adds to a sample: a config that is read strictly, and the figures of its frames."""

import importlib
import threading
import time
from collections.abc import Callable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from holopool._config import parameters as read
from holopool._config.file import ConfigFile
from holopool._config.sections import Section

_WARM_UP_FRAMES = 10
_SIDE, _COUNT = read.integer(1, 8192), read.integer(1)
_ANY_APP = {"scheduler": read.choice("greedy", "multi_thread", "event_based")}
APP_KEYS: dict[str, dict[str, read.Reader]] = {
    "ultrasound": {"frames": _COUNT, "width": _SIDE, "height": _SIDE, "threshold": read.fraction},
    "ecg": {"passes": read.integer(1, 1000)}
    | dict.fromkeys(("window_interval", "shortest_window", "longest_window"), read.seconds),
    "cameras": {"when_full": read.choice("pause", "drop")},
}
_CAMERA_KEYS = dict.fromkeys(("width", "height", "frames"), _COUNT) | {
    "fps": read.integer(1, 100_000),
    "stall_at_frame": read.integer(0),
    "stall_for": read.seconds,
}


def load(name: str, config: Path | None, **options: Any) -> Any:
    config = config or Path(str(files("holopool.configs") / f"{name}.yaml"))
    file = ConfigFile(config)
    sections: dict[str, Any] = {"app": {}}
    if read.nearest("app", map(str.lower, file.root.entries or {}), cutoff=0.75):
        sections["app"] = _read(Section.named(file, "app"), APP_KEYS[name] | _ANY_APP)
    if name == "cameras":
        sections[name] = dict(map(_read_camera, Section.named(file, name).subsections()))

    sample = getattr(importlib.import_module(f"holopool.apps.{name}"), f"{name.title()}App")
    strict = type(sample.__name__, (sample,), {"kwargs": lambda _, section: sections[section]})
    return strict(config, **options)


def _read(section: Section, readers: Mapping[str, read.Reader]) -> dict[str, Any]:
    settings, faults = section.read(readers)
    for fault in faults:
        raise fault
    return settings


def _read_camera(section: Section) -> tuple[str, dict[str, Any]]:
    if "." in section.entry.key:
        raise section.file.fault(section.entry.line, "Holoscan allows no dot in a name")
    return section.entry.key, _read(section, _CAMERA_KEYS)


class FrameLog:
    """A frame's time runs from when its source began it to when its sink finished it."""

    def __init__(self, app: Any, on_progress: Callable[[int], None]) -> None:
        self._app, self._on_progress, self._lock = app, on_progress, threading.Lock()
        self._seconds: list[float] = []
        self._calls_when_warm = self._calls_at_end = 0
        app.on_frame = self._add

    def _add(self, started: float) -> None:
        with self._lock:
            self._seconds.append(time.perf_counter() - started)
            done = len(self._seconds)
            self._calls_at_end = self._app.pool.stats().system_calls
            if done <= _WARM_UP_FRAMES:
                self._calls_when_warm = self._calls_at_end
        self._on_progress(done)

    def summary(self) -> dict[str, Any]:
        stats, warm = self._app.pool.stats(), self._seconds[_WARM_UP_FRAMES:] or self._seconds
        times = {
            f"frame_time_p{rank}_ms": 1000 * float(np.percentile(warm, rank)) if warm else None
            for rank in (50, 95, 99)
        }
        return {
            "backend": self._app.pool.backend,
            "frames": len(self._seconds),
            **times,
            "peak_in_use_bytes": stats.peak_in_use,
            "reserved_bytes": stats.peak_reserved,
            "system_calls_after_warm_up": self._calls_at_end - self._calls_when_warm,
            **self._app.results(),
        }
