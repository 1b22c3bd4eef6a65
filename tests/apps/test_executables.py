"""`run` and `tune` on a C++ program that needs no headers. tests/executables has fuller apps."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request

import pytest

from holopool._supervisor.preload import libpython
from support import bare_app
from support.processes import TESTS, environment, holopool, program
from support.sizing import results

OPERATOR, MB = "<|start|>", 2**20


@pytest.fixture(scope="module")
def app():
    return bare_app.executable()


@pytest.fixture(scope="module")
def alone(app):
    output = program(app).stdout
    assert output.endswith("frame 30\n")
    return output


def shell_script(folder, text, name="start"):
    (path := folder / name).write_text(text)
    path.chmod(0o755)
    return path


def rows(found):
    return [
        (it["operator"], it["source"], it["allocations_per_frame"]) for it in found["operators"]
    ]


@pytest.mark.parametrize("way", ["itself", "plugin", "fork", "script", "no first line", "Python"])
def test_it_is_served_and_runs_as_it_does_alone(app, alone, way, tmp_path):
    command = {
        "itself": lambda: [app],
        "plugin": lambda: [bare_app.plugin_loader()],
        "fork": lambda: [app, "forks"],
        "script": lambda: [shell_script(tmp_path, f"#!/bin/sh\nls > /dev/null\n{app} | cat\n")],
        "no first line": lambda: [shell_script(tmp_path, f"exec {app}\n", "start.sh")],
        "Python": lambda: ["-c", f"import subprocess; subprocess.run({str(app)!r})"],
    }[way]()
    run = holopool("run", "--json", "--budget", "1MB", *command)
    assert [it for it in run.stderr.splitlines() if "holopool" not in it] == alone.splitlines()
    found = json.loads(run.stdout)
    assert (found["complete"], rows(found)) == (True, [(OPERATOR, "frames", 1)])
    assert found["budget"]["peak_reserved"] <= MB


def test_a_program_is_found_in_the_folder_and_on_the_path(app, alone):
    assert holopool("run", app.name, cwd=app.parent).stdout == alone
    assert holopool("run", app.name, PATH=f"{app.parent}:{os.environ['PATH']}").stdout == alone


def test_the_apps_own_python_variables_do_not_reach_ours(app, alone, tmp_path):
    script = shell_script(tmp_path, f"#!/bin/sh\nPYTHONHOME=/nowhere PYTHONPATH= {app}\n")
    assert rows(results("run", script)) == [(OPERATOR, "frames", 1)]


def test_a_tuned_file_applies_to_a_rebuilt_program(app, alone, tmp_path):
    tuned = holopool("tune", "--output", tmp_path / "tuned.yaml", app).stdout
    assert 'Arg("block_size", uint64_t{300000}), Arg("num_blocks", uint64_t{2})' in tuned
    rebuilt = shutil.copy(app, tmp_path / "version_2")
    pool = results("run", "--config", tmp_path / "tuned.yaml", rebuilt)["pools"][0]
    assert (pool["name"], pool["limit"], pool["allocations"]) == ("frames", 2 * 300_032, 30)


def test_frames_that_a_budget_loses_fail_the_command(app):
    assert "frames were lost" in holopool("run", "--budget", "4KB", app, code=1).stderr


def test_the_sanitizer_blames_the_operator(app):
    (found,) = results("run", "--sanitize", app, "overruns", code=1)["findings"]
    assert (found["kind"], found["operator"], found["count"]) == ("overrun", OPERATOR, 30)
    assert results("run", "--sanitize", app)["findings"] == []


def test_the_first_run_of_a_script_writes_the_trace(app, tmp_path):
    asks = f"{sys.executable} -c 'import holoscan'"
    script = shell_script(tmp_path, f"#!/bin/bash\n{asks}\n{app}\n{app}\n")
    holopool("run", "--trace", tmp_path / "trace", script)
    assert len(list(tmp_path.glob("trace.*"))) == 1
    assert results("report", tmp_path / "trace")["operators"][0]["source"] == "frames"


def test_results_and_the_exit_code_survive_a_quick_exit(app):
    found = results("run", "--sanitize", app, "quits", code=7)
    assert (found["complete"], found["exit_code"]) == (True, 7)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_metrics_and_stops_on_a_signal(app, stop):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [sys.executable, "-m", "holopool", "run", "--metrics-port", port, app, "waits"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), cwd=TESTS, text=True, **pipes) as launcher:
        try:
            next(line for line in launcher.stdout if line == "frame 20\n")
            assert b'"frames"' in direct.open(f"http://127.0.0.1:{port}/metrics").read()
            launcher.send_signal(stop)
            summary = launcher.communicate(timeout=30)[1]
        finally:
            launcher.kill()
    assert (launcher.returncode, "died" in summary, OPERATOR in summary) == (0, False, True)


def test_a_child_with_no_holoscan_gets_no_python_and_no_thread(tmp_path):
    script = shell_script(tmp_path, "#!/bin/sh\ncat /proc/self/maps /proc/self/status\n")
    seen = holopool("run", script).stdout
    assert "_preload.so" in seen
    assert re.findall(r"libpython|libstdc|Threads:\t\d+", seen) == ["Threads:\t1"]
    assert "no Holoscan run" in holopool("run", "--sanitize", script, code=1).stderr


@pytest.mark.parametrize("command", [["tune"], ["run", "--sanitize"]])
def test_a_script_that_drops_the_preload_is_never_clean(app, command, tmp_path):
    script = shell_script(tmp_path, f"#!/bin/sh\n{app}\nexport LD_PRELOAD=libm.so.6\nexec {app}\n")
    assert "replaces LD_PRELOAD" in holopool(*command, script, code=1).stderr
    hidden = holopool(*command, "env", "-u", "LD_PRELOAD", app, code=1)
    assert "no Holoscan run" in hidden.stderr
    script.write_text(f'#!/bin/sh\n# LD_PRELOAD=x\nLD_PRELOAD="libm.so.6:$LD_PRELOAD" {app}\n')
    holopool(*command, script)


FORWARDED = """
from holoscan.conditions import CountCondition
from holoscan.core import Operator
from holoscan.operators import PingTensorTxOp
from holoscan.resources import BlockMemoryPool
from support.apps import chain, run, sink

class Forward(Operator):
    def setup(self, spec):
        spec.input("in")
        spec.output("out").connector(spec.inputs["in"].ConnectorType.DOUBLE_BUFFER, capacity=16)

    def compute(self, op_input, op_output, context):
        op_output.emit(op_input.receive("in"), "out")

def compose(app):
    pool, count = BlockMemoryPool(app, 2, 4096, 64), CountCondition(app, 20)
    chain(app, PingTensorTxOp(app, count, allocator=pool), Forward(app), sink(app))

run(compose, "event_based")
"""


def test_sizes_for_stock_cover_the_queues_that_a_frame_is_forwarded_into():
    being_made, each_hop = 1, [1 + 1 + 1, 16 + 1 + 1]  # an output, an input, and the reader's own
    sizes = results("tune", "-c", FORWARDED)["pools"][0]["stock_arguments"]
    assert sizes["num_blocks"] == being_made + sum(each_hop)


def test_a_child_with_address_sanitizer_still_starts():
    child = bare_app.compiled("checked", "int main() { return 5; }", "-fsanitize=address")
    holopool("run", child, code=5)


def test_a_program_that_cannot_be_entered_is_refused(app, tmp_path):
    static = bare_app.compiled("static", "int main() {}", "-static")
    assert "linked statically" in holopool("run", static, code=2).stderr
    (foreign := tmp_path / "foreign").write_bytes(app.read_bytes()[:18] + b"\xf3\0" + bytes(99))
    assert "chmod +x" in holopool("run", foreign, code=2).stderr
    foreign.chmod(0o755)
    assert "another kind of machine" in holopool("tune", foreign, code=2).stderr
    script = shell_script(tmp_path, "#!/no/such/shell\n")
    assert "cannot start" in holopool("run", script, code=2).stderr


@pytest.mark.parametrize(
    ("version", "words"),
    [("3.7.0", "needs 3.8 to 4.6"), ("5", "only on Holoscan 3 and 4")],
)
def test_a_program_with_another_holoscan_is_refused_and_a_child_is_left_alone(version, words):
    """Only the name of the library's file is looked at, so an empty one will do."""
    library = bare_app.compiled(f"libholoscan_core.so.{version}", "", "-shared")
    source = 'extern "C" int puts(const char*); int main() { puts("ran"); }'
    other = bare_app.compiled("other", source, "-x", "none", "-Wl,--no-as-needed", str(library))
    refused = holopool("run", other, code=2)
    assert (refused.stdout, words in refused.stderr) == ("", True)
    child = holopool("run", "-c", f"import subprocess; subprocess.run({str(other)!r})")
    assert (child.stdout, words in child.stderr) == ("ran\n", True)


def test_a_program_with_a_python_of_its_own_is_left_alone_and_said(app, alone, tmp_path):
    script = shell_script(tmp_path, f"#!/bin/sh\nLD_PRELOAD=$LD_PRELOAD:{libpython()} {app}\n")
    run = holopool("run", "--sanitize", script, code=1)
    assert (run.stdout, "has a Python of its own" in run.stderr) == (alone, True)


PUBLISHER = """
from holoscan.conditions import CountCondition
from holoscan.operators import PingTensorTxOp
from holoscan.resources import UnboundedAllocator
from support.apps import run

def compose(app):
    pool = UnboundedAllocator(app, name="frames")
    camera = PingTensorTxOp(app, CountCondition(app, 3), allocator=pool, storage_type="device")
    camera.spec.outputs["out"].topic("frames")
    app.add_operator(camera)

run(compose)
"""


@pytest.mark.simulated
@pytest.mark.skipif(
    not (bare_app.holoscans_libraries() / "libgxf_pubsub.so").exists(), reason="needs publishing"
)
def test_a_graph_that_publishes_keeps_whole_cuda_allocations():
    found = results("run", "-c", PUBLISHER, runtime="simulated")
    assert "CUDA IPC" in found["messages"][0]
    assert {it["source"] for it in found["operators"]} == {"CUDA"}
