"""An ultrasound cine → resize and normalise → despeckle → segment → report."""

import itertools
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from holopool.apps import imaging
from holopool.apps.recordings import load_cine
from holopool.apps.timing import make_scheduler
from holopool.operators import PooledOperator, Tick
from holopool.resources import StreamOrderedAllocator

from holoscan.conditions import CountCondition
from holoscan.core import Application

DEFAULTS = {"frames": 300, "width": 256, "height": 256, "threshold": 0.2, "scheduler": "greedy"}


class CineSource(PooledOperator):
    def __init__(self, *args: Any, cine: Any, **kwargs: Any) -> None:
        self.cine, self.played = cine, 0
        super().__init__(*args, **kwargs)

    def setup(self, spec: Any) -> None:
        spec.output("out")

    def process(self, tick: Tick) -> None:
        self.metadata["started"] = time.perf_counter()
        frame = self.cine[self.played % len(self.cine)]
        tick.emit({"image": self.allocator.from_array(frame, stream=tick.stream)})
        self.played += 1


class ImageStep(PooledOperator):
    def __init__(
        self, *args: Any, step: Callable[[Any, Any], None], shape: Any, dtype: str, **kwargs: Any
    ) -> None:
        self.step, self.shape, self.dtype = step, shape, dtype
        super().__init__(*args, **kwargs)

    def setup(self, spec: Any) -> None:
        spec.input("in")
        spec.output("out")

    def process(self, tick: Tick) -> None:
        image = tick.receive()["image"]
        result = tick.empty(self.shape, self.dtype)
        self.step(image, result.array())
        tick.emit({"image": result})


class Report(PooledOperator):
    def __init__(
        self, *args: Any, on_frame: Callable[[float], None], last_mask: Any, **kwargs: Any
    ) -> None:
        self.on_frame, self.last_mask = on_frame, last_mask
        self.areas: list[int] = []
        super().__init__(*args, **kwargs)

    def setup(self, spec: Any) -> None:
        spec.input("in")

    def process(self, tick: Tick) -> None:
        self.allocator.copy(self.last_mask, tick.receive()["image"])
        self.areas.append(int(self.last_mask.sum()))
        self.on_frame(self.metadata["started"])


class UltrasoundApp(Application):
    def __init__(self, config: Path | None = None, input: Path | None = None) -> None:
        super().__init__([sys.executable, "ultrasound"])  # or Holoscan would parse sys.argv
        self.config(str(config or files("holopool.configs") / "ultrasound.yaml"))
        self.settings = DEFAULTS | self.kwargs("app")
        self.on_frame: Callable[[float], None] = lambda started: None
        self.cine, self.frames = load_cine(input), self.settings["frames"]

    def compose(self) -> None:
        self.scheduler(make_scheduler(self, self.settings["scheduler"]))
        shape = self.settings["height"], self.settings["width"]
        self.pool = pool = StreamOrderedAllocator.from_yaml(self, "pool")

        stage = partial(ImageStep, self, allocator=pool, shape=shape)
        segment = partial(imaging.segment, threshold=self.settings["threshold"])
        last_mask = np.zeros(shape, np.uint8)
        self.report = Report(
            self, allocator=pool, on_frame=self.on_frame, last_mask=last_mask, name="report"
        )
        chain = [
            CineSource(
                self, CountCondition(self, self.frames), allocator=pool, cine=self.cine, name="cine"
            ),
            stage(step=imaging.resize_and_normalise, dtype="float32", name="resize"),
            stage(step=imaging.despeckle, dtype="float32", name="despeckle"),
            stage(step=segment, dtype="uint8", name="segment"),
            self.report,
        ]
        for upstream, downstream in itertools.pairwise(chain):
            self.add_flow(upstream, downstream)

    def results(self) -> dict[str, Any]:
        areas, pixels = self.report.areas, self.report.last_mask.size
        share = sum(areas) / len(areas) / pixels if areas else None
        return {"mean_segmented_share": share}


if __name__ == "__main__":
    app = UltrasoundApp(*map(Path, sys.argv[1:]))
    app.run()
    print(app.results())
