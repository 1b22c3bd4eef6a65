"""Thirty operators: four cameras with chains of five, joined in pairs. A recorder leaks."""

import numpy as np

from support.stock import run, stage

from holoscan.conditions import CountCondition
from holoscan.resources import BlockMemoryPool

STEPS = {"debayer": 6, "undistort": 6, "resize_for_inference": 1, "segment": 2, "overlay": 6}
kept = []


def compose(app):
    def pooled(name, size, *conditions, inputs=("in",)):
        pool = BlockMemoryPool(app, 2, 8 * 2**20, 4)
        return stage(
            app, name, lambda *_: pool.empty(size).array(), pool, *conditions, inputs=inputs
        )

    def plain(name, size, inputs=("in",)):
        return stage(app, name, lambda *_: np.empty(size, "uint8"), inputs=inputs)

    joins = [plain(f"stereo_{side}", 3 * 2**20, ("0", "1")) for side in ("front", "rear")]
    for number in range(4):
        last = pooled(f"camera_{number}", 2 * 2**20, CountCondition(app, 30), inputs=())
        if number == 0:
            app.add_flow(
                last, stage(app, "recorder", lambda it: kept.append(np.array(it)), sends=False)
            )
        for name, size in STEPS.items():
            make = pooled if name == "debayer" else plain
            app.add_flow(last, last := make(f"{name}_{number}", size * 2**19))
        app.add_flow(last, joins[number // 2], {("out", str(number % 2))})
    fusion = plain("fusion", 2**20, ("0", "1"))
    for number, join in enumerate(joins):
        app.add_flow(join, fusion, {("out", str(number))})
    for name in ("<b>display", "logger"):
        app.add_flow(fusion, stage(app, name, lambda frame: None, sends=False))


run(compose)
