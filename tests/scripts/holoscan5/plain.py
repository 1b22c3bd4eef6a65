"""A Holoscan 5 app that knows nothing of holopool. Arguments: "async", "overrun" and "fails"."""

import ctypes
import sys
from datetime import timedelta

import numpy as np

import holoscan as hs

sums = []


class Camera(hs.Operator):
    out = hs.Output("out", hs.Tensor)

    def setup(self, spec):
        spec.output(self.out)

    def contract(self):
        return hs.Contract().trigger(hs.OnClock(period=timedelta(milliseconds=1))).complete_after(9)

    def compute(self, ctx):
        self.out.emit(np.ones(8192, "uint8"))


class Sink(hs.Operator):
    inp = hs.Input("in", hs.Tensor, as_=np)

    def setup(self, spec):
        spec.input(self.inp)

    def contract(self):
        return hs.Contract().trigger(hs.OnEach(self.inp))

    def start(self):
        self.table = np.ones(4096, "uint8")

    def compute(self, ctx):
        sums.append(int(self.inp.receive_data().sum(dtype="uint8")) + len(self.table))


class Louder(Sink):
    def compute(self, ctx):
        super().compute(ctx=ctx)
        scratch = np.ones(16384, "uint8")
        if "overrun" in sys.argv:
            ctypes.memset(scratch.ctypes.data + 16384, 1, 1)
        if "fails" in sys.argv:
            raise ValueError("as it was told to")


class Probe(hs.Graph):
    out = hs.Output("out", hs.Tensor)

    def compose(self):
        self.set_default_clock(self.import_clock("clock"))
        self.export_output(self.out, self.op(Camera, "camera").out)


def main():
    graph = hs.Graph("app", default_clock="RealtimeClock")
    probe = graph.embed(Probe, "probe")
    graph.bind_clock(probe, probe.imported_clock("clock"), graph.default_clock())
    graph.add_flow(probe.out, graph.op(Louder, "louder")["in"], queue_depth=9)
    for name in ("viewer", "archive"):  # a fan-out of tensors would need a GPU
        graph.add_flow(
            graph.op(Camera, f"to_{name}").out, graph.op(Sink, name)["in"], queue_depth=9
        )
    plan = hs.compile(graph)
    for _ in range(2):
        if "async" in sys.argv:
            with hs.run_async(plan) as session:
                session.wait()
        else:
            session = hs.run(plan)
        print(session.termination, sum(sums))


main()
