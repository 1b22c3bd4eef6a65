"""Radar in NumPy, with pulses of varying length, on a threaded scheduler."""

import numpy as np

from support.stock import printer, run, stage

from holoscan.conditions import CountCondition, PeriodicCondition

dice = np.random.default_rng(4)


def compose(app):
    def pulses():
        return dice.standard_normal((64, 512 * int(dice.integers(2, 8))))

    def compress(signal):
        return np.abs(np.fft.rfft(np.asarray(signal)))

    paced = CountCondition(app, 20), PeriodicCondition(app, 30_000_000)
    source = stage(app, "antenna", pulses, *paced, inputs=())
    app.add_flow(source, middle := stage(app, "compress", compress))
    app.add_flow(middle, printer(app, np.asarray))


run(compose, threaded=True)
