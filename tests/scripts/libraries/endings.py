"""Makes 1 MB arrays in five ticks, and then ends in the way that the argument names."""

import atexit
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
        "closed files": closed_files,
    }[sys.argv[1]]()
