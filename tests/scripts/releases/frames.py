"""Prints the most frames that were alive as a new one was made, and the threads that freed them.

Arguments: what the source sends, and what becomes of it.
"""

import sys
import threading
import weakref

import numpy as np

from support.apps import chain, plain, run

from holoscan.conditions import CountCondition
from holoscan.core import Tensor
from holoscan.operators import PingTensorRxOp

FORMS = {"array": lambda frame: frame, "tensor": Tensor.from_dlpack}
READS = {"dropped": lambda tensor: None, "asarray": np.asarray, "dlpack": np.from_dlpack}
form, fate = sys.argv[1:]
alive, most, threads = set(), [0], {"ticks": set(), "frees": set()}


def note_free(number):
    alive.remove(number)
    threads["frees"].add(threading.get_ident())


def make(_, op_output, __):
    threads["ticks"].add(threading.get_ident())
    most[0] = max(most[0], len(alive))
    frame = np.ones(4096, "uint8")
    alive.add(id(frame))
    weakref.finalize(frame, note_free, id(frame))
    op_output.emit({"frame": FORMS[form](frame)}, "out")


def send_a_view(op_input, op_output, _):
    op_output.emit({"frame": np.asarray(op_input.receive("in")["frame"])[1:]}, "out")


def read(op_input, *_):
    READS.get(fate, np.asarray)(op_input.receive("in").pop("frame"))


def compose(app):
    between = [plain(app, f"view{n}", "in out", send_a_view) for n in range(3 * (fate == "views"))]
    last = PingTensorRxOp(app) if fate == "C++" else plain(app, "sink", "in", read)
    chain(app, plain(app, "source", "out", make, CountCondition(app, 300)), *between, last)


run(compose)
print(most[0], "in ticks" if threads["frees"] == threads["ticks"] else "elsewhere too")
