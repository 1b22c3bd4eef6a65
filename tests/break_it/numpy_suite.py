"""Runs NumPy's own tests of numpy._core: alone, and on each of our routes.

Those are a tick under `run`, one under a budget, and `use_for_numpy()`. This is also the pytest
plugin that turns each route on.
"""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

ROUTES = ("none", "run", "budget", "block")


@pytest.fixture(autouse=True)
def _route():
    route = os.environ["NUMPY_ROUTE"]
    if route == "block":
        with _POOLS[0].use_for_numpy():
            yield
    elif route != "none":
        _POOLS[0].begin_tick(0)
        yield
        _POOLS[0].end_tick(0, True)
    else:
        yield


_POOLS = []


def pytest_configure():
    from holopool import _core
    from holopool._memory.failures import FailureExplainer
    from holopool._memory.library_pools import LARGE_ARRAY, describe
    from holopool._supervisor.graph import OperatorNode
    from support.allocators import engine

    if os.environ["NUMPY_ROUTE"] in ("run", "budget"):
        info = describe("NumPy")
        heap = _core.Heap(info.heap_config, FailureExplainer(info))
        _core.serve_numpy_in_ticks(heap, LARGE_ARRAY if os.environ["NUMPY_ROUTE"] == "run" else 0)
        _POOLS.extend([_core.Pipeline([OperatorNode("test", 0, [])]), heap])
    else:
        allocator = engine("UnboundedAllocator", backend="host")
        _POOLS.extend([allocator, allocator._heap])


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"SERVED {_POOLS[1].snapshot()['subheaps'][0]['allocations']}")


def outcomes(route):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pytest", "-q", "-rA", "--tb=no", "--no-header"]
        command += ["-p", "break_it.numpy_suite", "-m", "not slow", "--pyargs", "numpy._core"]
        variables = os.environ | {"NUMPY_ROUTE": route}
        text = subprocess.run(
            command, cwd=folder, env=variables, capture_output=True, text=True
        ).stdout
    served = re.search(r"^SERVED (\d+)", text, re.M)
    if not served or (route != "none") != (int(served[1]) > 0):
        sys.exit(f"The run with route {route!r} broke down:\n{text[-2000:]}")
    print(
        f"{route}: {text.splitlines()[-1]}; {int(served[1]):,} arrays came from the pool",
        flush=True,
    )
    found = re.findall(r"^(PASSED|FAILED|ERROR|XFAIL|XPASS) (\S+)", text, re.M)
    return {(re.sub(r"^.*/", "", test), outcome) for outcome, test in found}


def main():
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        alone, *routed = threads.map(outcomes, ROUTES)
    failed = False
    for route, results in zip(ROUTES[1:], routed, strict=True):
        for test, outcome in sorted(results - alone):
            print(f"{route}: {test} {outcome}")
            failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
