"""Fast cameras, deep queues and a slow sink, each operator on a thread of its own.

Arguments: "two" for two such chains, "one_thread", "samples" or "tensors" for what the sink takes,
"history" for it to keep its last four frames, and "slow" for cameras that it can keep up with.
"""

import sys
import time
from collections import deque
from datetime import timedelta

import numpy as np

import holoscan as hs

FRAMES, MB = 40, 2**20
seen = []


class Camera(hs.Operator):
    out = hs.Output("out", hs.Tensor)

    def setup(self, spec):
        spec.output(self.out)

    def contract(self):
        clock = hs.OnClock(period=timedelta(microseconds=60_000 if "slow" in sys.argv else 200))
        return hs.Contract().trigger(clock).complete_after(FRAMES)

    def start(self):
        self.number = 0

    def compute(self, ctx):
        self.number += 1
        self.out.emit(np.full(MB, self.number, "uint8"))


class Enlarge(hs.Operator):
    inp, out = hs.Input("in", hs.Tensor, as_=np), hs.Output("out", hs.Tensor)

    def setup(self, spec):
        spec.input(self.inp)
        spec.output(self.out)

    def contract(self):
        return hs.Contract().trigger(hs.OnEach(self.inp))

    def compute(self, ctx):
        self.out.emit(self.inp.receive_data().astype("uint16"))


class Sink(hs.Operator):
    inp = hs.Input("in", hs.Tensor, as_=None if "tensors" in sys.argv else np)

    def setup(self, spec):
        spec.input(self.inp)

    def contract(self):
        return hs.Contract().trigger(hs.OnEach(self.inp))

    def start(self):
        self.history = deque(maxlen=4 * ("history" in sys.argv))

    def compute(self, ctx):
        message = self.inp.receive() if "samples" in sys.argv else self.inp.receive_data()
        self.history.append(message)
        scratch = np.from_dlpack(message.data if "samples" in sys.argv else message) + 1
        seen.append(int(scratch[-1]) - 1)
        time.sleep(0.01)

    def stop(self):
        self.history.clear()


def main():
    graph = hs.Graph("app", default_clock="RealtimeClock")
    for side in ("", "_2")[: 1 + ("two" in sys.argv)]:
        last = None
        for kind in (Camera, Enlarge, Sink):
            operator = graph.op(kind, name := kind.__name__.lower() + side)
            if last:
                graph.add_flow(last["out"], operator["in"], queue_depth=FRAMES)
            if "one_thread" not in sys.argv:
                graph.partition(name).add(operator)
            last = operator
    print(hs.run(hs.compile(graph)).termination, sorted(seen))


main()
