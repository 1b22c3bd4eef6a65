"""Operators pass a Pool's buffers on their stream, and the last frames outlive the run.

Arguments: the kind of port ("Tensor" or "pyobject"), the kind of memory, and a dtype.
"""

import sys
from datetime import timedelta

import numpy as np

import holopool
from support.allocators import eventually

import holoscan as hs

port, memory, dtype = getattr(hs, sys.argv[1]), *sys.argv[2:]
pool, sent, kept, streams = holopool.Pool(max_memory="64MB"), [], [], set()
ON_DEVICE, DEVICE = memory == "device" and port is hs.Tensor, hs.tensor.MemoryKind.CUDA_DEVICE


class Source(hs.Operator):
    out = hs.Output("out", port)

    def setup(self, spec):
        output = spec.output(self.out)
        if ON_DEVICE:
            output.produces_tensor(hs.tensor.OutputSpec(memory_kind=DEVICE))

    def contract(self):
        return (
            hs.Contract().trigger(hs.OnClock(period=timedelta(milliseconds=1))).complete_after(20)
        )

    def compute(self, ctx):
        if len(sent) == 10:  # so that the later frames have blocks to reuse
            assert eventually(lambda: pool.stats().frees >= len(kept) - 1)
        frame = pool.empty((8, 16), dtype, memory=memory, stream=ctx.stream())
        pool.fill(frame, len(sent), stream=ctx.stream())
        sent.append(frame.ptr), streams.add(ctx.stream().__cuda_stream__()[1])
        self.out.emit(frame)


class Sink(hs.Operator):
    inp = hs.Input("in", port)

    def setup(self, spec):
        port = spec.input(self.inp)
        if ON_DEVICE:
            port.expects_tensor(hs.tensor.InputSpec(memory_kind=DEVICE))

    def contract(self):
        return hs.Contract().trigger(hs.OnEach(self.inp))

    def compute(self, ctx):
        frame = self.inp.receive_data()
        assert (frame.data if port is hs.Tensor else frame.ptr) == sent[len(kept)]
        kept.append(pool.from_array(frame, memory=memory, stream=ctx.stream()))


def main():
    graph = hs.Graph("app", default_clock="RealtimeClock")
    graph.add_flow(graph.op(Source, "source").out, graph.op(Sink, "sink")["in"], queue_depth=20)
    deployment = hs.execution.DeploymentBinding()
    if ON_DEVICE:
        deployment.bind_tensor_output_device(
            operator_path="source", output_port="out", device=hs.execution.DeviceId(0)
        )
    session = hs.run(hs.compile(graph, hs.CompileOptions(deployment=deployment)))
    assert len(kept) == 20, session.summary()


main()
for number, buffer in enumerate(kept):
    pool.copy(copy := np.empty((8, 16), buffer.dtype), buffer)
    assert set(copy.view("uint8").flat) == {number}
# Holoscan lets go of a device tensor late, even after the run.
assert eventually(lambda: pool.stats().holders["sink"].buffers == 20)
kept.clear()
del buffer
assert eventually(lambda: pool.stats().in_use == 0)
print(len(set(sent)) < 20, min(streams) > 2)
