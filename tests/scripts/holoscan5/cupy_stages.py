"""A Holoscan 5 app that knows nothing of holopool, and makes CuPy arrays on Holoscan's stream."""

from datetime import timedelta

import cupy
import numpy as np

import holoscan as hs

DEVICE, seen = hs.tensor.MemoryKind.CUDA_DEVICE, []


class Camera(hs.Operator):
    out, number = hs.Output("out", hs.Tensor), 0

    def setup(self, spec):
        spec.output(self.out).produces_tensor(hs.tensor.OutputSpec(memory_kind=DEVICE))

    def contract(self):
        return hs.Contract().trigger(hs.OnClock(period=timedelta(milliseconds=1))).complete_after(9)

    def compute(self, ctx):
        with ctx.stream():
            frame = cupy.full(8192, self.number, "uint8")
            self.out.emit(frame)
        self.number += 1


class Viewer(hs.Operator):
    inp = hs.Input("in", hs.Tensor)

    def setup(self, spec):
        spec.input(self.inp).expects_tensor(hs.tensor.InputSpec(memory_kind=DEVICE))

    def contract(self):
        return hs.Contract().trigger(hs.OnEach(self.inp))

    def compute(self, ctx):
        with ctx.stream():
            copy = cupy.from_dlpack(self.inp.receive_data())[:4096] * 1
            seen.append(int(np.unique(copy.get()).item()))


def main():
    graph = hs.Graph("app", default_clock="RealtimeClock")
    graph.add_flow(graph.op(Camera, "camera").out, graph.op(Viewer, "viewer")["in"], queue_depth=9)
    deployment = hs.execution.DeploymentBinding().bind_tensor_output_device(
        operator_path="camera", output_port="out", device=hs.execution.DeviceId(0)
    )
    plan = hs.compile(graph, hs.CompileOptions(deployment=deployment))
    for _ in range(2):
        print(hs.run(plan).summary(), seen)


main()
