"""The modelled pipelines. As a script under `holopool run`, it runs one on Holoscan.

Arguments: its name, and optionally a scheduler. As in the apps that it models, each stage has an
unnamed BlockMemoryPool that is sized in code. It prints how many frames arrived.
"""

import sys
from datetime import timedelta
from functools import partial
from pathlib import Path

import yaml

WORKLOADS = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())
FRAMES, FRAME_INTERVAL = 100, timedelta(seconds=1 / 240)


def run_on_holoscan(stages, scheduler="greedy"):
    from support import apps
    from support.children import as_tensor, cuda_runtime

    from holoscan.conditions import CountCondition, PeriodicCondition
    from holoscan.resources import BlockMemoryPool

    cuda, arrived = cuda_runtime(), []
    scratch = cuda.device_memory(256 * (len(stages) + 1))

    def compute(place, pool, sizes, op_input, op_output, context):
        """Its work is queued and never waited for, so the streams lag behind the host."""
        inputs = op_input.receive("in") if place else {}
        stream = (
            op_input.receive_cuda_stream("in") if place else context.allocate_cuda_stream("own")
        )
        for tensor in inputs.values():
            cuda.copy(scratch + 256 * place, tensor.data, 1, stream)
        buffers = [pool.empty(size, stream=stream) for size in sizes]
        for buffer in buffers:
            cuda.fill(buffer.ptr, 1, 1, stream)
        if not sizes:
            return arrived.append(True)
        op_output.set_cuda_stream(stream, "out")
        op_output.emit({str(at): as_tensor(buffer) for at, buffer in enumerate(buffers)}, "out")

    def compose(app):
        sensor = CountCondition(app, FRAMES), PeriodicCondition(app, FRAME_INTERVAL)
        operators = []
        for place, (name, stage) in enumerate(stages.items()):
            pool = BlockMemoryPool(app, 1, *stage["stock"])
            work = partial(compute, place, pool, stage["tensors"])
            ports, conditions = ("in out", ()) if place else ("out", sensor)
            operators.append(apps.plain(app, name, ports, work, pool, *conditions))
        sink = apps.plain(app, "sink", "in", partial(compute, len(stages), None, ()))
        apps.chain(app, *operators, sink)

    apps.run(compose, scheduler)
    print(len(arrived), "frames")


if __name__ == "__main__":
    run_on_holoscan(WORKLOADS[sys.argv[1]], *sys.argv[2:])
