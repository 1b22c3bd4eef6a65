"""Runs Python in a child process, with no GPU, on the simulated runtime, or on a GPU."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

from simulator import build

ROOT = Path(__file__).parents[2]
TESTS = ROOT / "tests"
SCRIPTS = TESTS / "scripts"
RUNTIMES = ("host", "simulated")
SCHEDULERS = ("greedy", "multi_thread", "event_based")
# PingTensorTxOp exits when an allocation fails. That destroys Holoscan's logger under its other
# threads, which may crash, on stock pools too.
ENDED_BY_PING = (1, -signal.SIGABRT, -signal.SIGSEGV)
UNDER_ADDRESS_SANITIZER = "libasan" in os.environ.get("LD_PRELOAD", "")


def environment(runtime="host", seed=0):
    variables = os.environ | {"PYTHONPATH": _before(ROOT / "devtools", "PYTHONPATH")}
    variables |= {"HOLOSCAN_LOG_LEVEL": "ERROR", "PYTHONWARNINGS": "ignore:Current stack size"}
    if runtime != "gpu":
        variables["CUDA_VISIBLE_DEVICES"] = ""
    if runtime == "simulated":
        if build.version_of("holoscan-core-cu13"):
            driver = build.driver_for_holoscan_5(simulated=True)
            variables["LD_LIBRARY_PATH"] = _before(driver.parent, "LD_LIBRARY_PATH")
        return variables | {"LD_PRELOAD": str(build.runtime()), "SIMULATOR_SEED": str(seed)}
    # Scripts that do not import holopool have to find the real libcudart themselves.
    wheels = Path(sysconfig.get_path("purelib"), "nvidia")
    for real in wheels.glob(f"*/lib/libcudart.so.{build.cuda_major()}"):
        variables["LD_LIBRARY_PATH"] = _before(real.parent, "LD_LIBRARY_PATH")
    return variables


def _before(folder, variable):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def private_network():
    """A command prefix that leaves only loopback, or None. Distributed apps listen everywhere."""
    unshare = ["unshare", "--map-root-user", "--net"]
    has_tools = shutil.which("unshare") and shutil.which("ip")
    if not has_tools or subprocess.run([*unshare, "true"]).returncode:
        return None
    return [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def python(*arguments, runtime="host", seed=0, code=0, cwd=TESTS, prefix=(), **variables):
    result = subprocess.run(
        [*prefix, sys.executable, *map(str, arguments)],
        env=environment(runtime, seed) | variables,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=100,
    )
    if code is not None:
        assert result.returncode == code, result.stdout + result.stderr[-5000:]
        assert "[simulator]" not in result.stderr, result.stderr[-5000:]
    return result


def holopool(*arguments, **options):
    return python("-m", "holopool", *arguments, **options)


def script(source, *arguments, **options):
    return python("-c", textwrap.dedent(source), *arguments, **options)
