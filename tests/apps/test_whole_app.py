"""`holopool run` and `install` on apps that know nothing of holopool."""

import json
from collections import Counter

import pytest

from holopool._core import TraceEvent
from holopool._trace.reader import Trace
from support.allocators import MB
from support.processes import SCRIPTS, holopool, python, script

APPS = ("replayer", "cupy_chain", "converter", "fan_out", "radar", "tracker")
CPP_OPERATORS = {"replayer": "replayer", "converter": "convert"}
BLOCKING = ("Malloc", "Free", "HostAlloc", "MallocHost", "FreeHost", "Memcpy")
BLOCKING += ("DeviceSynchronize", "StreamSynchronize", "EventSynchronize")
LIBRARIES = SCRIPTS / "libraries"


@pytest.fixture
def command(tmp_path, cuda_runtime):
    def of(name):
        if name == "replayer":
            python(SCRIPTS / "whole/record.py", tmp_path, runtime=cuda_runtime)
        return SCRIPTS / f"whole/{name}.py", tmp_path

    return of


@pytest.mark.parametrize("name", APPS)
def test_real_kernels_give_the_same_bytes(command, cuda_runtime, name):
    app, options = command(name), {"runtime": cuda_runtime}
    assert python(*app, **options).stdout == holopool("run", *app, **options).stdout != ""


def bytes_by_operator(path):
    trace, counts = Trace(path), Counter()
    for records in trace.chunks():
        for record in records[records["event"] == TraceEvent.allocate]:
            source = trace.heaps[record["heap"]].name
            library = source if source in ("NumPy", "CuPy") else "C++"
            counts[library, trace.holders[record["holder"]]] += int(record["size"])
    return counts


@pytest.mark.simulated
@pytest.mark.parametrize("name", APPS)
def test_an_app_is_served_whole_and_no_worse(command, tmp_path, name):
    def counted(mode, *launcher):
        arguments = ("-m", "support.counting", mode, tmp_path / "counts.json", *app)
        result = python(*launcher, *arguments, runtime="simulated")
        return result, json.loads((tmp_path / "counts.json").read_text())

    app, trace = command(name), tmp_path / "run.trace"
    _, stock = counted("totals")
    served, ours = counted("totals", "-m", "holopool", "run", "--json", "--trace", trace)

    ticks, counts = counted("ticks")[1], bytes_by_operator(trace)
    expected = {(each, op): size for each in ("NumPy", "CuPy") for op, size in ticks[each].items()}
    if name in CPP_OPERATORS:
        expected["C++", CPP_OPERATORS[name]] = ticks["cuda_bytes"] - ticks["cupy_reserved"]
    right = sum(min(size, counts[key]) for key, size in expected.items())
    print(f"{name}: {right / sum(expected.values()):.1%} counted under the right operator")
    assert right >= 0.95 * sum(expected.values()) > 10 * MB
    assert all(expected.get(key) for key in counts)

    pools = json.loads(served.stdout)["pools"]
    on_host = sum(pool["peak_reserved"] for pool in pools if pool["library"] == "NumPy")
    peaks = on_host + ours["cuda_peak"], stock["host_peak"] + stock["cuda_peak"]
    calls = [
        sum(each["calls"].get(f"cuda{call}", 0) for call in BLOCKING) for each in (ours, stock)
    ]
    print(f"{name}: peak {peaks[0] / MB:.1f} of {peaks[1] / MB:.1f} MB, blocking calls {calls}")
    assert peaks[0] <= 1.1 * peaks[1] + 4 * MB
    print(f"{name}: resident {ours['resident'] / MB:.0f} of {stock['resident'] / MB:.0f} MB")
    assert ours["resident"] <= 1.1 * stock["resident"] + 4 * MB
    assert calls[0] <= calls[1]


def sources(*arguments, **options):
    result = holopool("run", "--json", *arguments, **options)
    return {(use["operator"], use["source"]): use for use in json.loads(result.stdout)["operators"]}


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("case", "is_counted"),
    [
        ("nothing_special", True),
        ("second_device", True),
        ("warmed_up", True),
        ("large_numpy_temporary", False),
        ("undeclared_reader", True),
        ("full_device", True),
        ("managed_before_the_run", False),
        ("managed_during_the_run", False),
        ("limit", False),
    ],
)
@pytest.mark.parametrize("options", [(), ("--budget", "1GB")], ids=["counted", "served"])
def test_cupy_behaves_as_it_does_alone(case, is_counted, options):
    found = sources(*options, LIBRARIES / "choices.py", case, runtime="simulated")
    assert (("op", "CuPy") in found) == is_counted


@pytest.mark.simulated
def test_under_a_budget_cupy_may_allocate_in_a_capture_that_forbids_cudamalloc():
    found = sources("--budget", "1GB", LIBRARIES / "choices.py", "capture", runtime="simulated")
    assert ("op", "CuPy") in found


@pytest.mark.simulated
@pytest.mark.parametrize("options", [(), ("--budget", "1GB")], ids=["counted", "served"])
def test_cupys_cache_can_be_freed_if_it_was_imported_before_holoscan(options):
    start = f"import cupy, runpy; runpy.run_path({str(LIBRARIES / 'choices.py')!r})"
    assert ("op", "CuPy") in sources(*options, "-c", start, "warmed_up", runtime="simulated")


@pytest.mark.simulated
def test_no_libraries_leaves_them_alone():
    command = (LIBRARIES / "choices.py", "nothing_special")
    assert sources("--no-libraries", *command, runtime="simulated") == {}


@pytest.mark.simulated
def test_use_for_cupy_keeps_its_errors_garbage_collection_and_scopes():
    python(LIBRARIES / "cupy_routes.py", runtime="simulated")


def test_pytorchs_memory_is_shown_by_operator(cuda_runtime):
    if cuda_runtime == "gpu":
        pytest.importorskip("torch")
    found = sources(LIBRARIES / "torch_statistics.py", runtime=cuda_runtime)
    assert {
        key: (use["peak_in_use"], use["allocations_per_frame"]) for key, use in found.items()
    } == {("model", "PyTorch"): (4 * MB, 1)}


HOARDER = """
import numpy as np
import simulator
from support.stock import run, stage
from holoscan.conditions import CountCondition
from holoscan.operators import PingTensorRxOp, PingTensorTxOp

def compose(app):
    count = CountCondition(app, 30)
    source = stage(app, "<b>camera", lambda: np.ones(2**20, "uint8"), count, inputs=())
    app.add_flow(source, stage(app, "keeper", kept.append, sends=False))
    app.add_flow(source, stage(app, "viewer", lambda frame: None, sends=False))
    ping = PingTensorTxOp(app, CountCondition(app, 30), storage_type="device", name="ping")
    app.add_flow(ping, PingTensorRxOp(app))

kept, engine = [], simulator.load().device_memory(50 * 2**20)
run(compose)
"""


@pytest.mark.simulated
def test_the_table_points_out_who_grows_and_the_rest_of_the_device():
    lines = holopool("run", "-c", HOARDER, runtime="simulated").stderr.splitlines()
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in lines if line.strip()}
    assert rows["keeper"] == "NumPy system 30 MB, growing 0 0"
    assert rows["<b>camera"].endswith("MB 1 0")
    assert "growing" not in rows["viewer"] + rows["<b>camera"]
    assert rows["ping"] == "C++ device 2 KB 1 0"
    assert rows["device"] == "0 50 MB 2 KB 0 B 0 B 50 MB"
    assert rows["'keeper'"].startswith("was still growing")


@pytest.mark.simulated
@pytest.mark.parametrize("in_a_notebook", [False, True])
def test_install_does_what_run_does(tmp_path, in_a_notebook):
    start = f"import sys, holopool; holopool.install(trace={str(tmp_path / 't')!r})\n"
    source = "import sys; sys.ps1 = ''\n" * in_a_notebook + start * 2 + HOARDER
    result = script(source + "print('after', file=sys.stderr)", runtime="simulated")
    assert result.stderr.count("30 MB, growing") == 1
    assert (result.stderr.index("growing") < result.stderr.index("after")) == in_a_notebook
    assert bytes_by_operator(tmp_path / "t")["NumPy", "<b>camera"] == 30 * MB


def test_install_refuses_a_bad_option():
    result = script("import holopool; holopool.install(unknown_readers='pipe')", code=1)
    assert "write one of: fence, pipeline, sync, trust" in result.stderr


TWO_SIZES = """
import numpy as np
from support.apps import plain, run
from holoscan.conditions import CountCondition

frames = np.ones(500_000, "uint8"), np.ones(1_000_000, "uint8")
def compute(*_):
    for frame in frames:
        result = frame.astype("f4") / 255
run(lambda app: app.add_operator(plain(app, "op", "", compute, CountCondition(app, 300))))
"""


def test_numpys_pool_settles_on_arrays_of_two_sizes():
    (pool,) = json.loads(holopool("run", "--json", "-c", TWO_SIZES).stdout)["pools"]
    assert pool["system_calls"] < 100
    assert pool["peak_reserved"] <= 1.5 * pool["peak_in_use"]
