"""The ultrasound pipeline on Holoscan 5, with its buffers from a `holopool.Pool`."""

from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np

import holopool
from holopool.apps import imaging
from holopool.apps.recordings import load_cine

import holoscan as hs

FRAMES, SHAPE = 60, (256, 256)
STEPS: dict[str, tuple[Any, str]] = {
    "resize": (imaging.resize_and_normalise, "float32"),
    "despeckle": (imaging.despeckle, "float32"),
    "segment": (partial(imaging.segment, threshold=0.35), "uint8"),
}

# Holoscan makes its operators anew for each run, so what they share lives here.
pool = holopool.Pool(max_memory="64MB", unknown_readers="pipeline")
areas: list[float] = []
# Holoscan must be told where a port's tensors are.
MEMORY = hs.tensor.MemoryKind.CUDA_DEVICE if pool.backend == "cuda" else hs.tensor.MemoryKind.HOST
SENDS, TAKES = hs.tensor.OutputSpec(memory_kind=MEMORY), hs.tensor.InputSpec(memory_kind=MEMORY)


# `with ctx.stream()` makes the stream CuPy's current one only if CuPy has been imported by then.
if pool.backend == "cuda":
    import cupy
as_array = cupy.from_dlpack if pool.backend == "cuda" else np.from_dlpack


class Cine(hs.Operator):
    out = hs.Output("out", hs.Tensor)

    def setup(self, spec: Any) -> None:
        spec.output(self.out).produces_tensor(SENDS)

    def contract(self) -> Any:
        clock = hs.OnClock(period=timedelta(seconds=1 / 60))
        return hs.Contract().trigger(clock).complete_after(FRAMES)

    def start(self) -> None:
        self.cine, self.played = load_cine(None), 0

    def compute(self, ctx: Any) -> None:
        frame = self.cine[self.played % len(self.cine)]
        self.out.emit(pool.from_array(frame, stream=ctx.stream()))
        self.played += 1


class Stage(hs.Operator):
    inp = hs.Input("in", hs.Tensor)

    def setup(self, spec: Any) -> None:
        spec.input(self.inp).expects_tensor(TAKES)

    def contract(self) -> Any:
        return hs.Contract().trigger(hs.OnEach(self.inp))


class ImageStep(Stage):
    out = hs.Output("out", hs.Tensor)

    def setup(self, spec: Any) -> None:
        spec.input(self.inp).expects_tensor(TAKES)
        spec.output(self.out).produces_tensor(SENDS)

    def compute(self, ctx: Any) -> None:
        step, dtype = STEPS[ctx.operator_path]
        result = pool.empty(SHAPE, dtype, stream=ctx.stream())
        with ctx.stream() if pool.backend == "cuda" else nullcontext():  # as CuPy's current one
            step(as_array(self.inp.receive_data()), result.array())
        self.out.emit(result)


class Report(Stage):
    def compute(self, ctx: Any) -> None:
        mask = np.empty(SHAPE, "uint8")
        pool.copy(mask, self.inp.receive_data())
        areas.append(float(mask.mean()))


def main() -> dict[str, Any]:
    graph = hs.Graph("ultrasound", default_clock="RealtimeClock")
    last = graph.op(Cine, "cine")
    for name, kind in (dict.fromkeys(STEPS, ImageStep) | {"report": Report}).items():
        # On a full queue an emit fails, and a first frame can be slow.
        graph.add_flow(last["out"], (last := graph.op(kind, name))["in"], queue_depth=FRAMES)
    deployment, device = hs.execution.DeploymentBinding(), hs.execution.DeviceId(pool.dev_id)
    for name in ("cine", *STEPS) if pool.backend == "cuda" else ():
        deployment.bind_tensor_output_device(operator_path=name, output_port="out", device=device)
    session = hs.run(hs.compile(graph, hs.CompileOptions(deployment=deployment)))
    if session.termination == hs.RunTermination.FAILED:
        raise RuntimeError(session.summary())
    stats = pool.stats()
    return {
        "backend": pool.backend,
        "frames": len(areas),
        "peak_in_use_bytes": stats.peak_in_use,
        "reserved_bytes": stats.peak_reserved,
        "mean_segmented_share": float(np.mean(areas)),
    }


if __name__ == "__main__":
    print(main())
