"""A 12-lead ECG in windows of varying length, batched until memory pressure says to flush."""

import random
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from importlib.resources import files
from pathlib import Path
from typing import Any

from holopool.apps.heartbeat import heart_rate, slope_energy
from holopool.apps.recordings import load_ecg
from holopool.apps.timing import make_scheduler, seconds
from holopool.operators import PooledOperator, Tick
from holopool.resources import MemoryManager

from holoscan.conditions import CountCondition, PeriodicCondition
from holoscan.core import Application

DEFAULTS = {
    "passes": 10,
    "window_interval": "5ms",
    "shortest_window": "100ms",
    "longest_window": "500ms",
    "scheduler": "greedy",
}


class WindowSource(PooledOperator):
    def __init__(self, *args: Any, windows: list[Any], **kwargs: Any) -> None:
        self.windows = iter(windows)
        super().__init__(*args, **kwargs)

    def setup(self, spec: Any) -> None:
        spec.output("out")

    def process(self, tick: Tick) -> None:
        self.metadata["started"] = time.perf_counter()
        window = next(self.windows)
        leads, length = window.shape
        memory = "pinned" if self.allocator.backend == "cuda" else "system"
        staging = tick.empty(window.shape, "float32", memory=memory, label="input")
        for lead in range(leads):
            self.allocator.copy(staging.slice(lead * length, length), window[lead])
        tick.emit({"window": staging})


class Batcher(PooledOperator):
    """Keeps its inputs, and so their memory, until `flush`."""

    def __init__(
        self, *args: Any, manager: MemoryManager, on_frame: Callable[[float], None], **kwargs: Any
    ) -> None:
        self.manager, self.on_frame, self.lock = manager, on_frame, threading.RLock()
        self.batch: list[list[Any]] = []
        self.energy: list[float] = []
        self.flushes = 0
        super().__init__(*args, allocator=manager, **kwargs)
        manager.add_pressure_callback(self.flush)

    def setup(self, spec: Any) -> None:
        spec.input("in")

    def process(self, tick: Tick) -> None:
        leads = list(tick.receive()["window"])
        with self.lock:
            self.batch.append(leads)
        # The callback comes once per crossing, and frames in flight can keep the pressure high.
        if self.manager.memory_pressure >= self.manager.memory_pressure_threshold:
            self.flush()
        self.on_frame(self.metadata["started"])

    def flush(self, pressure: float = 0) -> None:
        """The manager calls this on whichever thread made the allocation."""
        with self.lock:
            batch, self.batch = self.batch, []
            self.flushes += bool(batch)
            for leads in batch:
                self.energy += slope_energy(leads).tolist()

    def stop(self) -> None:
        self.flush()


class EcgApp(Application):
    def __init__(self, config: Path | None = None, input: Path | None = None) -> None:
        super().__init__([sys.executable, "ecg"])  # or Holoscan would parse sys.argv
        self.config(str(config or files("holopool.configs") / "ecg.yaml"))
        self.settings = DEFAULTS | self.kwargs("app")
        self.on_frame: Callable[[float], None] = lambda started: None
        self.samples, self.rate = load_ecg(input)

    def compose(self) -> None:
        self.scheduler(make_scheduler(self, self.settings["scheduler"]))
        self.pool = manager = MemoryManager.from_yaml(self, "memory")
        windows = self._windows()
        self.frames = len(windows)
        interval = timedelta(seconds=seconds(self.settings["window_interval"]))
        conditions = [CountCondition(self, len(windows))]
        if interval:
            conditions.append(PeriodicCondition(self, interval))
        source = WindowSource(
            self, *conditions, allocator=manager, windows=windows, name="recording"
        )
        self.batcher = Batcher(self, manager=manager, on_frame=self.on_frame, name="batcher")
        self.add_flow(source, self.batcher)

    def _windows(self) -> list[Any]:
        lengths, windows = random.Random(0), []
        bounds = [seconds(self.settings[key]) for key in ("shortest_window", "longest_window")]
        for _ in range(self.settings["passes"]):
            rest = self.samples
            while rest.size:
                length = max(1, int(min(lengths.uniform(*bounds) * self.rate, rest.shape[1])))
                windows.append(rest[:, :length])
                rest = rest[:, length:]
        return windows

    def results(self) -> dict[str, Any]:
        rate = heart_rate(self.batcher.energy, self.rate)
        return {"batches": self.batcher.flushes, "heart_rate_bpm": rate}


if __name__ == "__main__":
    app = EcgApp(*map(Path, sys.argv[1:]))
    app.run()
    print(app.results())
