"""Prints the most frames that were alive as a new one was made, and just after one was dropped.

Arguments: what the source sends, and what becomes of it.
"""

import importlib
import sys
import weakref

import numpy as np

from support.apps import chain, plain, run

from holoscan.conditions import CountCondition
from holoscan.core import Tensor
from holoscan.operators import PingTensorRxOp

FORMS = {"array": lambda frame: frame, "tensor": Tensor.from_dlpack}
FORMS["CuPy"] = lambda frame: frame[1:]
READS = {"dropped": lambda tensor: None, "asarray": np.asarray, "dlpack": np.from_dlpack}
form, fate = sys.argv[1:]
xp = importlib.import_module("cupy" if form == "CuPy" else "numpy")
frames, most = [], {"made": 0, "dropped": 0}


def count(moment):
    most[moment] = max(most[moment], sum(each() is not None for each in frames))


def make(_, op_output, __):
    count("made")
    frame = xp.ones(4096, "uint8")
    frames[:] = [*(each for each in frames if each() is not None), weakref.ref(frame)]
    op_output.emit({"frame": FORMS[form](frame)}, "out")


def send_a_view(op_input, op_output, _):
    op_output.emit({"frame": np.asarray(op_input.receive("in")["frame"])[1:]}, "out")


def read(op_input, *_):
    READS.get(fate, np.asarray)(op_input.receive("in").pop("frame"))
    count("dropped")


def compose(app):
    between = [plain(app, f"view{n}", "in out", send_a_view) for n in range(3 * (fate == "views"))]
    last = PingTensorRxOp(app) if fate == "C++" else plain(app, "sink", "in", read)
    chain(app, plain(app, "source", "out", make, CountCondition(app, 300)), *between, last)


run(compose)
print(*most.values())
