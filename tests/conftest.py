"""Loads the simulated CUDA runtime, or with --gpu checks for a real one, before any test."""

import gc
import importlib.util
import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

import simulator
from gpu_kit.outcomes import Outcomes
from gpu_kit.results import NEEDS_A_GPU
from simulator import real_cupy
from support.slow_tests import is_slow

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's children ignore it
os.environ.setdefault("HOLOSCAN_LOG_LEVEL", "ERROR")
_SEEDED = {"derandomize": True, "deadline": None, "database": None}
settings.register_profile(
    "quick", max_examples=100, suppress_health_check=list(HealthCheck), **_SEEDED
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=20_000)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use a real GPU, not the simulator")
    parser.addoption("--rehearse", action="store_true", help="simulate the tests that --gpu runs")
    parser.addoption("--outcomes", help="a folder in which to keep each test's outcome")
    parser.addoption("--test-seconds", type=float, help="with --outcomes, when a test has hung")
    parser.addoption("--no-managed", action="store_true", help="never ask for managed memory")
    parser.addoption("--with-torch", action="store_true", help="fail, not skip, with no PyTorch")
    parser.addoption("--with-cpp-apps", action="store_true", help="run the built C++ apps")
    parser.addoption("--core", help="a build of holopool._core to test in place of the installed")


def pytest_configure(config):
    if folder := config.getoption("--outcomes"):
        seconds, is_a_worker = config.getoption("--test-seconds"), hasattr(config, "workerinput")
        config.pluginmanager.register(Outcomes(folder, seconds, is_a_worker))
    if config.getoption("--gpu"):
        # Streams that share a hardware queue wait for one another, which spoils a stall.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    else:
        real_cupy.install()
    if path := config.getoption("--core"):
        spec = importlib.util.spec_from_file_location("holopool._core", path)
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])

    from holopool._cudart import count_devices

    count, reason = count_devices()
    if not count:
        pytest.exit(f"The GPU tests did not run: {reason}", returncode=1)


def _reason_to_skip(item, config):
    if item.get_closest_marker("gpu") and not config.getoption("--gpu"):
        return NEEDS_A_GPU
    if (config.getoption("--gpu") or config.getoption("--rehearse")) and (
        "sim" in item.fixturenames or item.get_closest_marker("simulated")
    ):
        return "needs the simulator"
    if item.path.parent.name == "executables" and not config.getoption("--with-cpp-apps"):
        return "needs `make cpp-apps`"
    if config.getoption("--no-managed") and (
        item.get_closest_marker("managed") or "managed" in item.name
    ):
        return "managed memory is left out"
    return None


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config, items):
    for item in items:
        if is_slow(item.name):
            item.add_marker(pytest.mark.slow)
        if "cuda_runtime" in item.fixturenames:
            item.add_marker(pytest.mark.on_cuda)
        if reason := _reason_to_skip(item, config):
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture
def cuda_runtime(request):
    """The runtime for a child process."""
    return "gpu" if request.config.getoption("--gpu") else "simulated"


@pytest.fixture
def cuda(request):
    """The CUDA runtime. On the simulator, the test fails if any rule of CUDA was broken."""
    if request.config.getoption("--gpu"):
        from support.gpu import Gpu

        gpu = Gpu()
        yield gpu
        gpu.finish()
        return
    sim = simulator.load()
    sim.configure()
    sim.take_violations()
    yield sim
    sim.library.simRelease(0)
    sim.configure()
    gc.collect(1)
    assert sim.take_violations() == []


@pytest.fixture
def cupy(cuda):
    """Its cache is emptied afterwards, since other tests count on the device's whole capacity."""
    import cupy

    cuda.synchronize()  # an earlier test may have left work on arrays that are now in the cache
    yield cupy
    gc.collect(1)
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.fixture
def cuda_torch(cuda, monkeypatch):
    """Real PyTorch on a GPU. On the simulator, a stand-in for its streams and graphs."""
    from holopool._libraries.streams import watch_what_is_loaded
    from support.side_streams import load_torch

    if cuda.name == "gpu":
        pytest.importorskip("torch")
    else:
        monkeypatch.setitem(sys.modules, "torch", None)
    torch = load_torch(cuda)
    watch_what_is_loaded()
    yield torch
    torch.cuda.set_stream(torch.cuda.default_stream())


@pytest.fixture
def sim(cuda):
    return cuda
