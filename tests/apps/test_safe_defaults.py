"""With default settings, real Holoscan apps get no wrong frame and lose none.

On the simulator, PyTorch here is support/torch_stand_in.py.
"""

import itertools
import json

import pytest

from support.processes import SCRIPTS, holopool, python, script

APPS = SCRIPTS / "ties"
READER = APPS / "lagging_reader.py"
WAYS = ("current", "on a worker", "by handle, from start", "by handle, from its constructor")
ADVICE = "--unknown-readers pipeline"


@pytest.mark.parametrize(
    ("way", "kind"),
    [*itertools.product(WAYS, ["CuPy", "PyTorch"]), *itertools.product(WAYS[2:], ["C++"])],
)
def test_a_lagging_reader_sees_its_own_frame(cuda_runtime, way, kind):
    app, options = (READER, "BlockMemoryPool", kind, way), {"runtime": cuda_runtime}
    unguarded = holopool("run", "--unknown-readers", "trust", *app, races=True, **options)
    assert unguarded.stdout != "1\n", "the race did not happen, so this proves nothing"
    result = holopool("run", "--json", *app, **options)
    assert result.stderr.splitlines()[0] == "1"
    assert [pool["waits"] for pool in json.loads(result.stdout)["pools"]] == [0]
    assert (ADVICE in result.stdout) == ("by handle" not in way)


def test_a_lagging_reader_is_safe_with_an_imported_class(cuda_runtime):
    app = (READER, "RMMAllocator", "CuPy", WAYS[-1], "holopool.resources")
    assert python(*app, runtime=cuda_runtime).stdout == "1\n"


def test_a_lagging_reader_is_safe_in_an_app_that_has_only_a_pool(cuda_runtime):
    app = APPS / "pool_alone.py"
    assert python(app, runtime=cuda_runtime, races=True, HOLOPOOL_WATCH="0").stdout != "1\n"
    assert python(app, runtime=cuda_runtime).stdout == "1\n"


@pytest.mark.parametrize("kind", ["CuPy", "PyTorch"])
def test_the_advice_for_an_unbounded_allocator_is_safe_to_follow(cuda_runtime, kind):
    def run(way, *options):
        app = (READER, "UnboundedAllocator", kind, way)
        return holopool("run", *options, *app, runtime=cuda_runtime)

    assert ADVICE in " ".join(run("current").stderr.split())
    assert run("current", *ADVICE.split()).stdout == "1\n"
    said = " ".join(run(WAYS[2]).stderr.split())
    assert ADVICE not in said
    assert "Keep that setting: any other could miss a stream of 'sink'" in said


@pytest.mark.parametrize("kind", ["CuPy", "blocking CuPy", "PyTorch"])
def test_what_a_tick_emits_comes_after_the_current_stream(cuda_runtime, kind):
    app, options = (APPS / "producer.py", kind), {"runtime": cuda_runtime}
    assert python(*app, "unguarded", races=True, **options).stdout == "1\n"
    assert python(*app, **options).stdout == "7\n"


@pytest.mark.parametrize("place", ["compose", "tick"])
def test_a_graphs_temporary_stays_valid_under_every_command(cuda_runtime, place):
    app, options = (APPS / "captured_temporary.py", place), {"runtime": cuda_runtime}
    budget = json.loads(holopool("tune", "--json", *app, **options).stdout)["budget"]["suggested"]
    for command in ((), ("--budget", f"{budget}B"), ("--sanitize",)):
        assert holopool("run", *command, *app, **options).stdout == f"{2**12 - 1}\n"


@pytest.mark.parametrize("leaker", ["model", "other"])
def test_graphs_that_go_late_hide_no_leak_from_a_traced_run(cuda_runtime, tmp_path, leaker):
    options = ("--trace", tmp_path / "trace", APPS / "leak_beside_graphs.py", leaker)
    said = holopool("run", "--fail-on", "leak", *options, runtime=cuda_runtime, code=None).stderr
    assert f"leak check failed: '{leaker}'" in said


@pytest.mark.parametrize("branches", [1, 2])
def test_operators_that_capture_in_every_tick_run_in_two_blocks(cuda_runtime, branches):
    result = python(APPS / "capturing_operators.py", branches, runtime=cuda_runtime)
    assert result.stdout == f"{30 * branches}\n"


@pytest.mark.simulated
def test_a_stream_for_each_frame_stays_flat_over_ten_thousand_frames():
    result = python(APPS / "stream_per_frame.py", 10_000, runtime="simulated")
    _, early, _, late = json.loads(result.stdout)
    assert late["events recorded"] <= early["events recorded"] * 1.05
    assert late["calls"] <= early["calls"] * 1.1
    assert late["live objects"] <= early["live objects"] + 20


@pytest.mark.parametrize("scheduler", ["MultiThreadScheduler", "EventBasedScheduler"])
@pytest.mark.parametrize("command", [(), ("-m", "holopool", "run", "--budget", "1MB")])
def test_a_paced_run_does_not_end_at_a_quiet_moment(scheduler, command):
    """Without a timeout, about one run in 25 lost frames. So this checks the timeout itself."""
    source = f"""
from holopool.resources import BlockMemoryPool, BufferAvailableCondition
from holopool._holoscan.gxf.components import Context
from support.apps import chain, make_app, plain, sink
from holoscan import schedulers
from holoscan.conditions import CountCondition

def compose(app):
    pool = BlockMemoryPool(app, "system", 1024, 2)
    ours = [BufferAvailableCondition(app, pool, 1024)] * {not command}
    name = "stop_on_deadlock_timeout"
    timeout = lambda: Context.of(app).integer(scheduler.gxf_cid, name)
    emit = lambda _, output, __: output.emit(timeout(), "out")
    chain(app, plain(app, "source", "out", emit, CountCondition(app, 3), *ours), sink(app, print))

app = make_app(compose)
app.scheduler(scheduler := schedulers.{scheduler}(app, worker_thread_number=2))
app.run()
"""
    assert python(*command, "-c", source).stdout == "200\n" * 3


def test_a_double_dash_after_the_script_reaches_the_app(tmp_path):
    (app := tmp_path / "app.py").write_text("import sys; print(sys.argv[1:])")
    for before in ((), ("--",)):
        assert holopool("run", *before, app, "--", "-x").stdout == "['--', '-x']\n"


@pytest.mark.simulated
@pytest.mark.parametrize(("status", "is_refused"), [(35, True), (999, True), (100, False)])
def test_a_failed_driver_is_not_taken_for_a_machine_with_no_gpu(status, is_refused):
    source = f"""
        import holopool
        from holopool import _core
        import simulator

        def count(stock=_core.device_count):
            simulator.load().fail("cudaGetDeviceCount", status={status})
            return stock()

        _core.device_count = count
        assert holopool.Pool(backend="host").backend == "host"
        print(holopool.Pool().backend)
    """
    result = script(source, runtime="simulated", code=int(is_refused))
    assert result.stdout == "host\n" * (not is_refused)
    assert ("cannot be used" in result.stderr and "backend: host" in result.stderr) == is_refused


def test_an_app_runs_when_pytorch_keeps_no_statistics():
    source = """
import sys, types
from support.stock import run, stage
from holoscan.conditions import CountCondition

def refuse(device):
    raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats")

sys.modules["torch"] = torch = types.ModuleType("torch")
torch.cuda = types.SimpleNamespace(
    is_initialized=lambda: True, device_count=lambda: 1, memory_stats_as_nested_dict=refuse
)
work = lambda: print("ticked")
run(lambda app: app.add_operator(
    stage(app, "model", work, CountCondition(app, 2), inputs=(), sends=False)
))
"""
    result = holopool("run", "-c", source)
    assert result.stdout == "ticked\n" * 2
    assert "PyTorch could not be measured" in result.stderr


def test_the_distributed_sample_opens_no_port_unless_it_is_asked_to():
    result = python("-m", "holopool.apps.distributed", code=2)
    assert "add --listen-on-every-interface" in result.stderr
