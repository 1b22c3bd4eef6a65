"""Makes 1 MB arrays in five ticks, and then ends in the way that the argument names."""

import atexit
import gc
import io
import multiprocessing
import os
import signal
import sys
import time

import numpy as np

from support.stock import run, stage

from holoscan.conditions import CountCondition


def pipeline(name="work"):
    def work():
        np.empty(2**20, "uint8")

    ticks = {"inputs": (), "sends": False}
    run(lambda app: app.add_operator(stage(app, name, work, CountCondition(app, 5), **ticks)))


def child(method):
    process = multiprocessing.get_context(method).Process(target=pipeline, args=["child"])
    process.start(), process.join()


def forked_printer():
    if not os.fork():
        print("from a child")
        sys.exit()
    os.wait()


def second_run():
    def compose(app):
        count, ticks = CountCondition(app, 5), {"inputs": (), "sends": False}
        app.add_operator(stage(app, "again", lambda: np.empty(2**20), count, **ticks))

    run(compose).run()


def dropped_pools():
    from holopool.resources import MemoryManager

    pool = MemoryManager()
    observer = pool._heap.observer()
    pool.empty("8MB")
    del pool
    gc.collect()
    assert observer.snapshot()["subheaps"][0]["reserved"] == 0


def closed_files():
    os.closerange(3, 65536)
    with open(sys.argv[2], "w") as own:
        pipeline("later")
        time.sleep(0.3)
        own.write("mine")


if __name__ == "__main__":
    pipeline()
    {
        "return": lambda: None,
        "exit": lambda: sys.exit(3),
        "raise": lambda: 1 / 0,
        "_exit": lambda: os._exit(4),
        "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "replaced stdout": lambda: setattr(sys, "stdout", io.StringIO()),
        "closed stdout": lambda: (sys.stdout.close(), os.close(1)),
        "atexit": lambda: atexit.register(print, "goodbye"),
        "fork": forked_printer,
        "spawned child": lambda: child("spawn"),
        "forked child": lambda: child("fork"),
        "second run": second_run,
        "dropped pools": dropped_pools,
        "closed files": closed_files,
    }[sys.argv[1]]()
