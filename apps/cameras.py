"""Several cameras on one budget. One stage stalls, and the cameras pause or drop frames."""

import math
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from importlib.resources import files
from pathlib import Path
from typing import Any

from holopool.apps.timing import make_scheduler, seconds
from holopool.operators import PooledOperator, Tick
from holopool.resources import BufferAvailableCondition, StreamOrderedAllocator

from holoscan.conditions import CountCondition, PeriodicCondition
from holoscan.core import Application, IOSpec

DEFAULTS = {"when_full": "pause", "scheduler": "greedy"}
CAMERA: dict[str, Any] = {
    "width": 640,
    "height": 480,
    "fps": 30,
    "frames": 90,
    "stall_at_frame": None,
    "stall_for": 1,
}


class Camera(PooledOperator):
    def __init__(self, *args: Any, shape: tuple[int, ...], drops: bool, **kwargs: Any) -> None:
        self.shape, self.drops, self.taken = shape, drops, 0
        super().__init__(*args, **kwargs)

    def setup(self, spec: Any) -> None:
        spec.output("out")

    def process(self, tick: Tick) -> None:
        self.metadata["started"] = time.perf_counter()
        self.metadata["number"] = self.taken
        frame = tick.empty_or_drop(self.shape) if self.drops else tick.empty(self.shape)
        if frame is not None:
            self.allocator.fill(frame, self.taken % 256, stream=tick.stream)
            tick.emit({"frame": frame})
        self.taken += 1


class Analysis(PooledOperator):
    def __init__(
        self, *args: Any, camera: dict[str, Any], on_frame: Callable[[float], None], **kwargs: Any
    ) -> None:
        self.camera, self.on_frame = camera, on_frame
        self.numbers: list[int] = []
        super().__init__(*args, **kwargs)

    def setup(self, spec: Any) -> None:
        # So deep a queue that memory, not the queue, is what runs out.
        spec.input("in").connector(IOSpec.ConnectorType.DOUBLE_BUFFER, capacity=256)

    def process(self, tick: Tick) -> None:
        tick.receive_tensors()
        if len(self.numbers) == self.camera["stall_at_frame"]:
            time.sleep(seconds(self.camera["stall_for"]))
        self.numbers.append(self.metadata["number"])
        self.on_frame(self.metadata["started"])


class CamerasApp(Application):
    def __init__(self, config: Path | None = None) -> None:
        super().__init__([sys.executable, "cameras"])  # or Holoscan would parse sys.argv
        self.config(str(config or files("holopool.configs") / "cameras.yaml"))
        self.settings = DEFAULTS | self.kwargs("app")
        self.on_frame: Callable[[float], None] = lambda started: None

    def compose(self) -> None:
        self.scheduler(make_scheduler(self, self.settings["scheduler"]))
        self.pool = pool = StreamOrderedAllocator.from_yaml(self, "pool")
        cameras = {name: CAMERA | (given or {}) for name, given in self.kwargs("cameras").items()}
        self.frames = sum(camera["frames"] for camera in cameras.values())
        drops = self.settings["when_full"] == "drop"
        self.branches = {}

        for name, camera in cameras.items():
            shape = (camera["height"], camera["width"], 3)
            conditions = [
                CountCondition(self, camera["frames"], name="count"),
                PeriodicCondition(self, timedelta(seconds=1 / camera["fps"]), name="rate"),
            ]
            if not drops:
                conditions.append(BufferAvailableCondition(self, pool, math.prod(shape)))
            source = Camera(self, *conditions, allocator=pool, shape=shape, drops=drops, name=name)
            stage = Analysis(
                self, allocator=pool, camera=camera, on_frame=self.on_frame, name=f"{name}_analysis"
            )
            self.add_flow(source, stage)
            self.branches[name] = source, stage

    def results(self) -> dict[str, Any]:
        return {
            "delivered": {name: len(stage.numbers) for name, (_, stage) in self.branches.items()},
            "dropped": {name: source.dropped_frames for name, (source, _) in self.branches.items()},
        }


if __name__ == "__main__":
    app = CamerasApp(*map(Path, sys.argv[1:]))
    app.run()
    print(app.results())
