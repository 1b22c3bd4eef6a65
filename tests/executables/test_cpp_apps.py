"""Our C++ apps, built against Holoscan 3.8's headers. `make test-cpp-apps` runs these."""

import json
import re

import pytest

from cpp_apps import BUILT
from support.processes import holopool, program
from support.sizing import results

MB = 2**20
CHAIN, FAN_OUT, DEVICE = (BUILT / name for name in ("chain", "fan_out", "device"))
CLASSES = ("BlockMemoryPool", "RMMAllocator", "StreamOrderedAllocator", "UnboundedAllocator")
APPS = {
    "chain": (CHAIN,),
    "event based": (FAN_OUT,),
    "multi thread": (FAN_OUT, "scheduler=multi_thread"),
    **{kind: (DEVICE, f"class={kind}") for kind in CLASSES},
}
SIZED = [name for name in APPS if name != "UnboundedAllocator"]
pytestmark = pytest.mark.simulated


def where(app):
    return {"runtime": "simulated" if app[0] == DEVICE else "host"}


def frames_in(text):
    return re.findall(r"^frame .*", text, re.M)


def alone(*app):
    frames = frames_in(program(*app, **where(app)).stdout)
    assert len(frames) >= 40
    return frames


def served(options, *app):
    """Its results, once its frames have been found to be those of the app alone."""
    run = holopool(*options, "--json", *app, **where(app))
    assert frames_in(run.stderr) == alone(*app)
    return json.loads(run.stdout)


def peaks(found):
    return {(it["operator"], it["source"]): it["peak_in_use"] for it in found["operators"]}


@pytest.mark.parametrize("name", APPS)
@pytest.mark.parametrize("options", [["run"], ["run", "--sanitize"]], ids=" ".join)
def test_it_gives_the_same_output_and_is_seen_whole(name, options):
    found = served(options, *APPS[name])
    assert (found["complete"], found.get("findings", [])) == (True, [])
    assert ("camera", "frames") in peaks(found)


@pytest.mark.parametrize("name", SIZED)
def test_tuned_sizes_apply_and_run_on_stock(name, tmp_path):
    app, file = APPS[name], tmp_path / "tuned.yaml"
    tuned = served(["tune", "--output", file], *app)["pools"][0]
    assert tuned["suggested"] < tuned["configured"]
    pool = served(["run", "--config", file], *app)["pools"][0]
    assert pool["peak_reserved"] <= tuned["suggested"] + 32 * MB * ("Stream" in name)

    sizes = [f"{key}={value}" for key, value in tuned["stock_arguments"].items()]
    assert len(sizes) == 2
    assert alone(*app, *sizes) == alone(*app)


def test_sizes_for_stock_cover_a_queue_that_the_measured_run_never_filled():
    tuned = results("tune", FAN_OUT, "pause=0", "frame_size=4096")["pools"][0]["stock_arguments"]
    sizes = [f"{key}={value}" for key, value in tuned.items()]
    alone(FAN_OUT, "pause=5000", "frame_size=4096", *sizes)


def test_a_tuned_file_outlasts_a_new_name_for_the_pools_first_operator(tmp_path):
    holopool("tune", "--output", tmp_path / "tuned.yaml", CHAIN)
    found = served(["run", "--config", tmp_path / "tuned.yaml"], CHAIN, "camera=probe")
    assert found["pools"][0]["limit"] == 3 * MB


@pytest.mark.parametrize("name", APPS)
def test_a_tight_budget_delivers_every_frame(name):
    budget = served(["run", "--budget", "3MB"], *APPS[name])["budget"]
    assert budget["peak_reserved"] <= 3 * MB
    assert budget["pauses"]["camera"] > 0 or APPS[name][0] != FAN_OUT


@pytest.mark.parametrize(
    ("app", "culprit"), [(CHAIN, "filter"), (FAN_OUT, "right"), (DEVICE, "denoiser")]
)
def test_an_overrun_is_blamed_on_its_operator(app, culprit):
    found = results("run", "--sanitize", app, f"overrun={culprit}", code=1, **where([app]))
    assert [(it["kind"], it["operator"]) for it in found["findings"]] == [("overrun", culprit)]


def test_direct_calls_count_by_operator_and_their_leak_is_found():
    counted = peaks(served(["run"], DEVICE))
    assert (counted["denoiser", "CUDA"], counted["recorder", "CUDA"]) == (3 * MB, 40 * 4096)
    found = served(["run", "--sanitize"], DEVICE, "keeps_scratch=1")["findings"]
    assert [(it["kind"], it["operator"]) for it in found] == [("leak", "denoiser")]


@pytest.mark.parametrize("seed", range(3))
def test_a_frame_waits_for_a_stream_that_its_reader_made_in_initialize(seed):
    app, how = (DEVICE, "late=1", "num_blocks=3"), {"runtime": "simulated", "seed": seed}
    assert "[simulator]" in program(*app, races=True, code=None, **how).stderr
    assert frames_in(holopool("run", *app, **how).stdout) == alone(DEVICE)


@pytest.mark.parametrize("maker", ["main", "operator"])
def test_an_unrelated_busy_stream_holds_up_no_frame(maker):
    app = DEVICE, f"busy={maker}", "num_blocks=3", "keeps_scratch=1"
    assert len(frames_in(holopool("run", *app, runtime="simulated").stdout)) == 40


def test_a_pool_is_on_the_device_that_the_app_chose():
    totals = results("run", DEVICE, "dev_id=1", runtime="simulated", races=True)["totals"]
    assert totals["device 1"]["pools"] == 32 * MB


def test_allocators_that_operators_make_or_use_early_are_served():
    run = holopool("run", "--json", CHAIN, "extras=1")
    assert ("ping", "allocator") in peaks(json.loads(run.stdout))
    assert "cannot" not in run.stderr  # as when a free finds no block of ours


def test_a_pool_that_paces_the_app_keeps_its_size():
    assert served(["tune"], CHAIN, "awaits=1")["pools"][0]["stock_arguments"] == {}
    assert served(["run", "--budget", "200MB"], CHAIN, "awaits=1")["pools"][0]["limit"] == 128 * MB


def test_a_second_run_is_served_too():
    found = served(["run", "--sanitize"], CHAIN, "runs=2")
    assert sum(it["allocations"] for it in found["pools"]) == 2 * 2 * 40


def test_a_gpu_resident_graph_is_left_alone_and_said():
    how = {"runtime": "simulated", "races": True, "code": None}
    run = holopool("run", "--budget", "1GB", DEVICE, "resident=1", **how)
    assert run.returncode == (program(DEVICE, "resident=1", **how).returncode or 1)
    assert "a GPU-resident graph ran" in run.stderr


def errors(*app, code):
    found = results("run", "--sanitize", *app, code=code)["findings"]
    return [(it["kind"], it["operator"]) for it in found if it["severity"] == "error"]


def test_a_write_is_an_error_only_if_another_operator_can_read_the_frame():
    assert errors(FAN_OUT, "draws=left", code=1) == [("shared_write", "left")]
    assert errors(CHAIN, "draws=filter", "ring=1", code=0) == []
    assert errors(FAN_OUT, "ring=2", code=1) == [("write_after_send", "camera")]
    assert results("run", "--sanitize", FAN_OUT, "ring=20")["findings"] == []


def test_checks_fail_an_executable_and_name_the_operator():
    assert results("run", "--fail-on", "leak,failure,wait,late-allocation", CHAIN)["complete"]
    app = CHAIN, "keeps=filter", "num_blocks=64", "block_size=1048576"
    leaks = results("run", "--fail-on", "leak", *app, code=1)["checks"]["leak"]
    assert [(it["operator"], it["frame"]) for it in leaks] == [("filter", 40)]
    late = results("run", "--fail-on", "late-allocation", DEVICE, code=1, runtime="simulated")
    assert ("denoiser", 11) in [
        (it["operator"], it["frame"]) for it in late["checks"]["late-allocation"]
    ]


@pytest.mark.parametrize("app", [CHAIN, FAN_OUT], ids=lambda it: it.name)
def test_compare_finds_larger_frames_and_passes_the_same_run(app, tmp_path):
    for name, size in (("baseline", 2**18), ("again", 2**18), ("larger", 2**21)):
        holopool("run", "--output", tmp_path / name, app, f"frame_size={size}")
    holopool("compare", tmp_path / "baseline", tmp_path / "again")
    found = results("compare", tmp_path / "baseline", tmp_path / "larger", code=1)
    assert found["changes"][0]["operator"] == "camera"
