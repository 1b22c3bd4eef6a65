"""What the kit runs, in order. A GPU is lent for minutes, so what matters most comes first."""

from typing import NamedTuple


class Step(NamedTuple):
    part: str
    kind: str  # doctor, tests or benchmark
    name: str
    arguments: str = ""  # pytest's, or those of the benchmarks

    @property
    def title(self):
        return f"{self.kind}: {self.name}" if self.name else self.kind


# These depend on timing, so each has the GPU to itself.
_TIMED = ("races", "ties", "stalls", "captures", "graph_memory", "pipeline")
_RACES, _TIES, _STALLS, _CAPTURES, _GRAPHS, _PIPELINE = (f"test_{name}.py" for name in _TIMED)
_THE_REST = " ".join(f"--ignore-glob=*/test_{name}.py" for name in _TIMED)
_UNMODIFIED = "test_drop_in.py::test_an_unmodified_script_gives_the_same_output"
_SAFETY = {
    "races": f"tests/engine/{_RACES}",
    "races on CuPy's and PyTorch's streams": f"tests/engine/{_TIES}",
    "memory of graphs": f"tests/engine/{_GRAPHS}",
    "stalls and captures": f"tests/engine/{_STALLS} tests/engine/{_CAPTURES}",
    "races in pipelines": f"tests/engine/{_PIPELINE}",
    "CuPy": "tests/gpu/test_cupy.py",
    "pipelines": f"tests/apps/{_PIPELINE} -m on_cuda",
    "safe defaults": "tests/apps/test_safe_defaults.py -m on_cuda",
    "engine": f"-n4 tests/engine {_THE_REST}",
    "PyTorch": "tests/gpu/test_torch.py",
}
_APPS = {
    "demo": "-n4 tests/gpu/test_demo.py",
    "C++ operators": "-n4 tests/apps/test_cpp_operators.py",
    "whole apps": "-n4 tests/apps/test_whole_app.py -m on_cuda",
    "counted memory": "-s tests/apps/test_counting.py -m on_cuda",  # alone, for its estimates
    "twins": "-n4 tests/test_twins.py -m on_cuda",
    "sanitizer": "-n6 tests/apps/test_sanitizer.py -m on_cuda",
    "drop-in apps": f"-n4 tests/apps/{_UNMODIFIED} -k cuda",
    "InferenceOp and HolovizOp": "-n3 tests/gpu/test_optional_operators.py",
    "what the simulator assumes": "-n4 tests/kernels",
}
_SPEED = {
    "against stock Holoscan": "gxf_pairs",
    "against CuPy, PyTorch and CUDA": "python_pairs",
    "CuPy on our routes": "libraries",
    "frame rate against stock": "frame_rate",
    "frames against python": "frames --only=host",  # as well as on the device
    "reserved against live bytes": "footprint",
}
PARTS = ("safety", "apps", "speed")
STEPS = [
    Step("safety", "doctor", ""),
    *(Step("safety", "tests", *each) for each in _SAFETY.items()),
    *(Step("apps", "tests", *each) for each in _APPS.items()),
    *(Step("speed", "benchmark", *each) for each in _SPEED.items()),
]
