"""An operator whose requests find a budget of 32 MB full. The argument says who else is there."""

import sys
import threading
import time
from contextlib import suppress

import numpy as np

from support.apps import plain, run

from holoscan.conditions import CountCondition

MB = 2**20
case, kept = sys.argv[1], []


def halve_the_batch(*_):
    """The weights leave room for the third size."""
    kept[:] = kept or [np.ones(24 * MB, "uint8")]
    for size in (28 * MB, 14 * MB, 7 * MB):
        with suppress(MemoryError):
            np.empty(size, "uint8")


def hand_to_a_writer(*_):
    threading.Timer(0.2, [np.ones(20 * MB, "uint8")].clear).start()


def compose(app):
    if case != "beside another tick":
        work = hand_to_a_writer if case == "beside a writer" else halve_the_batch
        return app.add_operator(plain(app, "worker", "", work, CountCondition(app, 3)))

    def take_turns(*_):
        """Each frame is kept for a moment by the other operator's tick."""
        made.wait()
        made.clear()
        np.empty(20 * MB, "uint8")
        done.set()

    def keep_for_a_moment(*_):
        frame = np.ones(20 * MB, "uint8")
        made.set()
        time.sleep(0.2)
        del frame
        done.wait()
        done.clear()

    made, done = threading.Event(), threading.Event()
    app.add_operator(plain(app, "worker", "", take_turns, CountCondition(app, 2)))
    app.add_operator(plain(app, "keeper", "", keep_for_a_moment, CountCondition(app, 2)))


if case == "beside an idle thread":
    threading.Thread(target=threading.Event().wait, daemon=True).start()
run(compose, "event_based" if case == "beside another tick" else "greedy")
