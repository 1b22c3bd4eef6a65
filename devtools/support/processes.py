"""Runs Python in a child process, with no GPU, on the simulated runtime, or on a GPU."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import simulator
from simulator import build, search_path

ROOT = Path(__file__).parents[2]
TESTS = ROOT / "tests"
SCRIPTS = TESTS / "scripts"
RUNTIMES = ("host", "simulated")
SCHEDULERS = ("greedy", "multi_thread", "event_based")
CHILD_SECONDS = 100
UNDER_ADDRESS_SANITIZER = "libasan" in os.environ.get("LD_PRELOAD", "")


# Most of a short child's time would go on compiling our modules, and on OpenBLAS's idle threads.
_QUICK_START = {"PYTHONDONTWRITEBYTECODE": "", "OPENBLAS_NUM_THREADS": "1"}
_QUIET = {"HOLOSCAN_LOG_LEVEL": "ERROR", "PYTHONWARNINGS": "ignore:Current stack size"}


def environment(runtime="host", seed=0):
    variables = os.environ | _QUICK_START | _QUIET | {"PYTHONFAULTHANDLER": "1"}
    if runtime == "simulated":
        return variables | simulator.environment(seed)
    variables["PYTHONPATH"] = search_path("PYTHONPATH", ROOT / "devtools")
    if runtime == "host":
        variables["CUDA_VISIBLE_DEVICES"] = ""
    # Scripts that do not import holopool have to find NVIDIA's libraries themselves.
    folders = [each.parent for name in ("cudart", "nvrtc") for each in build.wheel_libraries(name)]
    return variables | {"LD_LIBRARY_PATH": search_path("LD_LIBRARY_PATH", *folders)}


def private_network():
    """A command prefix that leaves only loopback, or None. Distributed apps listen everywhere."""
    unshare = ["unshare", "--map-root-user", "--net"]
    has_tools = shutil.which("unshare") and shutil.which("ip")
    if not has_tools or subprocess.run([*unshare, "true"]).returncode:
        return None
    return [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def abort(pid):
    """Each Python prints its stacks. Children go first, since an app dies with its launcher."""
    subprocess.run(["pkill", "-ABRT", "-P", str(pid)])
    time.sleep(0.5)
    os.kill(pid, signal.SIGABRT)
    time.sleep(0.5)


def program(*arguments, runtime="host", seed=0, code=0, races=False, cwd=TESTS, **variables):
    """`code=None` takes any exit code. Only with `races` may the simulator report a broken rule."""
    command = list(map(str, arguments))
    variables = environment(runtime, seed) | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=variables, cwd=cwd, text=True, **pipes) as child:
        try:
            printed = child.communicate(timeout=CHILD_SECONDS)
        except subprocess.TimeoutExpired:
            abort(child.pid)
            stacks = child.communicate(timeout=10)[1][-5000:]
            raise TimeoutError(f"{arguments} had not ended in time:\n{stacks}") from None
        finally:
            child.kill()
    result = subprocess.CompletedProcess(command, child.returncode, *printed)
    if code is not None:
        assert result.returncode == code, result.stdout + result.stderr[-5000:]
    if not races:
        assert "[simulator]" not in result.stderr, result.stderr[-5000:]
    return result


def python(*arguments, prefix=(), **options):
    return program(*prefix, sys.executable, *arguments, **options)


def holopool(*arguments, **options):
    return python("-m", "holopool", *arguments, **options)


def script(source, *arguments, **options):
    return python("-c", textwrap.dedent(source), *arguments, **options)
