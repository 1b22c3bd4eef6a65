"""Real Holoscan 5. `make test-holoscan-5` runs these."""

import json

import pytest

from holopool._holoscan.installed import holoscan_has_resources
from support.processes import SCRIPTS, holopool, python, script
from support.sizing import follow, results

pytestmark = pytest.mark.skipif(holoscan_has_resources() is not False, reason="needs Holoscan 5")
PLAIN, BUFFERS = SCRIPTS / "holoscan5/plain.py", SCRIPTS / "holoscan5/buffers.py"
BACKLOG = SCRIPTS / "holoscan5/backlog.py"


@pytest.mark.parametrize(
    ("port", "dtype"), [("Tensor", "uint8"), ("Tensor", "bfloat16"), ("pyobject", "float8_e4m3fn")]
)
def test_buffers_pass_with_no_copy_and_outlive_the_run(port, dtype):
    assert python(BUFFERS, port, "system", dtype).stdout == "True False\n"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("port", ["Tensor", "pyobject"])
def test_device_buffers_are_ordered_and_no_dead_stream_is_touched(port, seed):
    run = python(BUFFERS, port, "device", "uint8", runtime="simulated", seed=seed)
    assert run.stdout == f"True {port == 'Tensor'}\n"


def test_a_stream_is_refused_where_its_end_would_not_be_seen():
    source = BUFFERS.read_text().replace(
        "import holopool\n", "from holoscan import run\nimport holopool\n"
    )
    arguments = "Tensor", "device", "uint8"
    run = script(source.replace("hs.run(", "run("), *arguments, runtime="simulated", code=1)
    assert "import holopool before holoscan" in run.stderr


@pytest.mark.parametrize("way", ["", "async", "fails"])
def test_an_unedited_app_runs_as_it_does_under_python(way):
    output = holopool("run", PLAIN, way).stdout
    assert output.count("FAILED" if way == "fails" else "COMPLETED") == 2
    assert way == "fails" or output == python(PLAIN, way).stdout


@pytest.mark.parametrize("way", ["", "async"])
def test_numpy_is_served_and_counted_by_operator(way):
    uses = {it["operator"]: it for it in results("run", PLAIN, way)["operators"]}
    assert {name: round(9 * it["allocations_per_frame"]) for name, it in uses.items()} == {
        **dict.fromkeys(("probe/camera", "to_viewer", "to_archive"), 9),
        "louder": 10,
        "viewer": 1,
        "archive": 1,
    }
    assert uses["louder"]["peak_in_use"] == 16384 + 4096


def test_with_the_watch_off_nothing_is_served_and_no_dead_stream_is_touched():
    run = holopool("run", "--json", "--sanitize", PLAIN, HOLOPOOL_WATCH="0")
    assert (json.loads(run.stdout)["operators"], "WATCH is off" in run.stderr) == ([], True)
    source = BUFFERS.read_text().replace('holders["sink"]', 'holders["(unnamed)"]')
    script(source, "Tensor", "device", "uint8", runtime="simulated", HOLOPOOL_WATCH="0")


def test_cupy_is_served_and_counted_by_operator():
    run = holopool("run", "--json", SCRIPTS / "holoscan5/cupy_stages.py", runtime="simulated")
    assert str([*range(9)] * 2) in run.stderr
    uses = json.loads(run.stdout)["operators"]
    assert {
        (it["operator"], it["allocations_per_frame"]) for it in uses if it["source"] == "CuPy"
    } == {("camera", 1), ("viewer", 1)}


def test_the_budget_that_tune_gives_is_enough():
    tuned = holopool("tune", PLAIN)
    assert follow(tuned.stdout + tuned.stderr, "--budget").stdout == python(PLAIN).stdout


def test_tunes_budget_is_enough_for_one_thread_that_falls_behind_its_clocks():
    app = BACKLOG, "two", "one_thread"
    budget = results("tune", *app, "slow")["budget"]["suggested"]
    assert holopool("run", "--budget", f"{budget}B", *app).stdout == python(*app).stdout


@pytest.mark.parametrize(
    ("budget", "words"), [(6, []), (14, ["history"]), (8, ["two"]), (12, ["two"])]
)
def test_fast_sources_wait_under_a_budget_and_every_frame_arrives(budget, words):
    run = holopool("run", "--json", "--budget", f"{budget}MB", BACKLOG, *words)
    assert f"COMPLETED {sorted([*range(1, 41)] * (1 + ('two' in words)))}" in run.stderr
    result = json.loads(run.stdout)["budget"]
    assert result["pauses"]["camera"] > 0
    assert result["peak_reserved"] <= budget * 2**20


def test_with_ample_room_no_frame_waits():
    assert results("run", "--budget", "1GB", BACKLOG, "two")["budget"]["pauses"] == {}


def test_too_small_a_budget_fails_and_does_not_hang():
    assert "did not fit" in holopool("run", "--budget", "3MB", BACKLOG, code=1).stderr


@pytest.mark.parametrize("taken", [[], ["tensors"], ["samples"], ["samples", "tensors"]], ids=str)
def test_frames_count_under_the_operator_that_keeps_them(taken):
    uses = results("run", BACKLOG, "one_thread", "history", *taken)["operators"]
    peaks = {it["operator"]: it["peak_in_use"] / 2**20 for it in uses}
    assert peaks == {"camera": 1, "enlarge": 1 + 2, "sink": 4 * 2 + 2}


def test_a_tuned_config_sizes_a_pool(tmp_path):
    app, file = ("-m", "holopool.apps.holoscan5"), tmp_path / "tuned.yaml"
    holopool("tune", "--output", file, *app)
    assert results("run", "--config", file, *app)["pools"][0]["limit"] <= 4 * 2**20


def test_a_trace_gives_a_report_with_the_graph(tmp_path):
    holopool("run", "--trace", tmp_path / "trace", PLAIN)
    holopool("report", tmp_path / "trace", "--output", tmp_path / "report.html")
    assert "probe/camera" in (tmp_path / "report.html").read_text()


def test_the_sanitizer_finds_an_overrun_and_nothing_else():
    (found,) = results("run", "--sanitize", PLAIN, "overrun", code=1)["findings"]
    assert (found["kind"], found["operator"], found["count"]) == ("overrun", "louder", 18)


@pytest.mark.parametrize("module", ["resources", "operators"])
def test_what_it_has_no_place_for_gives_one_clear_error(module):
    error = script(f"import holopool.{module}", code=1).stderr
    assert error.count("Traceback") == 1
    assert "Holoscan 5 has no resources" in error.splitlines()[-1]


def test_the_samples_cuda_path_gives_the_hosts_result():
    on_device, on_host = results("demo", runtime="simulated"), results("demo")
    assert (on_device["backend"], on_device["frames"]) == ("cuda", 60)
    assert on_device["mean_segmented_share"] == on_host["mean_segmented_share"]


def test_the_samples_first_frame_is_on_holoscans_stream():
    source = """
        from holopool.apps import holoscan5 as app

        def resize(frame, result):
            import cupy
            print(cupy.cuda.get_current_stream().ptr != 0)
            result.fill(0)

        app.STEPS["resize"], app.FRAMES = (resize, "float32"), 1
        app.main()
    """
    assert script(source, runtime="simulated").stdout == "True\n"


def test_the_demo_and_the_doctor():
    summary = json.loads(holopool("demo", "--json").stdout)
    assert summary["frames"] == 60
    assert 0 < summary["mean_segmented_share"] < 0.5
    assert json.loads(holopool("doctor", "--json").stdout)["ok"]


def test_two_runs_with_deep_queues_compare_as_the_same_and_pass_the_leak_check(tmp_path):
    for name in ("baseline", "again"):
        holopool("run", "--fail-on", "leak", "--output", tmp_path / name, BACKLOG)
    assert results("compare", tmp_path / "baseline", tmp_path / "again")["passes"]
