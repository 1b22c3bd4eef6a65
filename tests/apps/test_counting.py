"""Memory that we count and do not allocate: CuPy's, NumPy's, and what comes straight from CUDA."""

import json
import re
import subprocess

import pytest

from holopool import _core
from simulator import build
from support.allocators import KB, MB
from support.native_calls import library_for
from support.processes import SCRIPTS, holopool, python, script
from support.sizing import follow

COUNTING = SCRIPTS / "counting"
CASES = COUNTING / "cases.py"
SIMULATED = {"runtime": "simulated"}


def figures(result):
    return json.loads(re.search(r"^figures: (.*)", result.stderr, re.M)[1])


def rows(results):
    return {(it["operator"], it["source"], it["memory"]): it for it in results["operators"]}


def run(case, *options, runtime="simulated", code=0):
    result = holopool("run", "--json", *options, CASES, case, runtime=runtime, code=code)
    results = json.loads(result.stdout)
    for total in results["totals"].values():
        assert total["total"] == sum(size for part, size in total.items() if part != "total")
    return results, result


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("case", "peak"),
    [
        ("many_streams", 200 * KB),
        ("two_sizes", 200 * MB),
        ("after_the_run", 200 * MB),
        ("with_a_worker", 200 * MB),
    ],
)
def test_cupy_takes_what_it_takes_alone_and_is_counted(case, peak):
    results, ours = run(case)
    on_stock = figures(python(CASES, case, **SIMULATED))["device"]
    assert figures(ours)["device"] == on_stock == results["totals"]["device 0"]["libraries"]
    assert rows(results).keys() == {("op", "CuPy", "device")}
    assert rows(results)["op", "CuPy", "device"]["peak_in_use"] == peak


@pytest.mark.simulated
@pytest.mark.parametrize("options", [(), ("--budget", "64MB"), ("--sanitize",)], ids=str)
def test_cupys_own_tools_work_or_we_say_once_that_they_cannot(options):
    said = run("cupys_tools", *options)[1].stderr
    assert f"the hook saw {0 if options else 4}" in said
    assert said.count("a MemoryHook and n_free_blocks() cannot see them") == bool(options)


@pytest.mark.simulated
def test_small_arrays_after_large_ones_take_little_more_than_they_do_alone():
    on_stock = figures(python(CASES, "two_sizes_on_the_host", **SIMULATED))["rise"]
    assert figures(run("two_sizes_on_the_host")[1])["rise"] <= 1.1 * on_stock


@pytest.mark.simulated
def test_many_small_arrays_take_little_more_than_they_do_alone():
    results, ours = run("small_arrays")
    assert (
        figures(ours)["rise"] <= 1.1 * figures(python(CASES, "small_arrays", **SIMULATED))["rise"]
    )
    assert rows(results)["op", "NumPy", "system"]["peak_in_use"] == 200_000 * 1032


@pytest.mark.simulated
def test_a_cache_that_dwarfs_its_arrays_is_shown_and_the_advice_caps_it():
    said = holopool("run", CASES, "growing_history", "default pool", **SIMULATED).stderr
    assert re.search(r"device 0 +1.224 GB +0 B +1.224 GB", said)
    assert re.search(r"op +CuPy +device +12.48 MB", said)
    assert figures(follow(said, "--budget", **SIMULATED))["device"] < 40 * MB


@pytest.mark.simulated
def test_the_advice_for_a_pool_of_the_apps_own_is_a_limit():
    app = CASES, "growing_history", "own pool"
    said = holopool("run", *app, 0, **SIMULATED).stderr
    assert "no budget will cover those arrays" in holopool("tune", *app, 0, **SIMULATED).stderr
    limit = re.search(r"`set_limit\(size=(\d+)\)`", said)[1]
    assert figures(holopool("run", *app, limit, **SIMULATED))["device"] < 40 * MB


@pytest.mark.simulated
@pytest.mark.parametrize("case", ["many_streams", "stream_for_each_channel", "two_sizes"])
def test_tunes_budget_works_though_cupys_own_pool_was_measured(case):
    tuned = json.loads(holopool("tune", "--json", CASES, case, **SIMULATED).stdout)
    results, ours = run(case, "--budget", f"{tuned['budget']['suggested']}B")
    assert figures(ours)["device"] <= tuned["budget"]["suggested"]
    assert results["operators"][0]["peak_in_use"] == results["budget"]["peak_in_use"]
    assert [(pool["library"], pool["waits"]) for pool in results["pools"]] == [("CuPy", 0)]


@pytest.mark.simulated
def test_memory_that_was_freed_unseen_does_not_double_the_total():
    results, _ = run("one_model_after_another")
    assert results["totals"]["device 0"]["total"] == 500 * MB
    assert rows(results)["op", "CuPy", "device"]["peak_in_use"] == 500 * MB


@pytest.mark.simulated
def test_untouched_arrays_do_not_hide_what_is_resident():
    results, ours = run("untouched_zeros")
    assert results["totals"]["host"]["total"] >= 600 * MB + figures(ours)["resident"]


@pytest.mark.simulated
def test_starting_up_makes_no_call_that_starts_the_driver():
    """After one, an app could not fork, and CUDA_VISIBLE_DEVICES would be ignored."""
    app = "import simulator, holoscan, cupy; print(dict(simulator.load().take_counts()))"
    assert holopool("run", "-c", app, **SIMULATED).stdout == python("-c", app, **SIMULATED).stdout


@pytest.mark.simulated
@pytest.mark.parametrize("options", [(), ("--sanitize",)], ids=str)
def test_pinned_arrays_are_counted_and_are_outside_the_budget(options):
    results, _ = run("pinned_hoard", "--budget", "32MB", *options)
    assert rows(results)["op", "CuPy", "pinned"]["peak_in_use"] == 120 * MB
    assert "CuPy's pinned memory (up to 120 MB)" in results["budget"]["outside"]
    assert [it["kind"] for it in results.get("findings", [])] == ["leak"] * len(options)


def test_the_sanitizer_finds_an_overrun_of_a_pinned_array(cuda_runtime):
    results, _ = run("pinned_overrun", "--sanitize", runtime=cuda_runtime, code=1)
    assert [(it["kind"], it["operator"]) for it in results["findings"]] == [("overrun", "op")]


@pytest.mark.parametrize("case", ["static_runtime", "in_the_first_tick", "shared_runtime"])
def test_memory_straight_from_cuda_is_under_its_operator_in_every_command(
    cuda_runtime, tmp_path, case
):
    """On a GPU, an estimate also has what CUDA takes for itself as it loads modules."""
    trace, options = tmp_path / "run.trace", {"runtime": cuda_runtime}
    outputs = [run(case, "--trace", trace, **options)[0]]
    if case == "static_runtime":
        outputs.append(json.loads(holopool("tune", "--json", CASES, case, **options).stdout))
        outputs.append(json.loads(holopool("report", "--json", trace).stdout))
        assert "CUDA (estimate)" in (tmp_path / "run.trace.html").read_text()
        assert outputs[1]["budget"]["suggested"] < 2 * MB
    slack = 64 * MB * (cuda_runtime == "gpu")
    for results in outputs:
        row, total = rows(results)["op", "CUDA", "device"], results["totals"]["device 0"]
        print(f"{case}: {row['peak_in_use'] / MB} MB of 500, and the total is {total}")
        assert 500 * MB <= row["peak_in_use"] <= 500 * MB + slack
        assert 500 * MB <= total["direct"] <= 500 * MB + slack
        assert row["estimated"] == (case != "shared_runtime") or slack
        assert total["total"] <= 501 * MB or slack


def test_a_malloc_in_each_tick_is_shown_with_its_cost(cuda_runtime):
    said = holopool("run", CASES, "malloc_in_each_tick", runtime=cuda_runtime).stderr
    assert re.search(r"op +CUDA +device +3 MB +1 ", said)
    assert said.count("stalls the whole device") == 1


def test_every_way_to_allocate_is_counted_once(cuda_runtime):
    results, ours = run("every_call", runtime=cuda_runtime)
    assert {
        key[2]: (row["peak_in_use"], row["allocations_per_frame"], row["estimated"])
        for key, row in rows(results).items()
    } == {"device": (16 * MB, 4, False), "pinned": (2 * MB, 2, False)}
    if cuda_runtime == "simulated":
        assert results["totals"]["device 0"]["total"] == figures(ours)["device"]


@pytest.mark.simulated
def test_the_sanitizer_finds_a_leak_of_direct_memory():
    (finding,) = run("direct_leak", "--sanitize")[0]["findings"]
    assert (finding["kind"], finding["operator"]) == ("leak", "op")
    assert "straight from CUDA" in finding["message"]


@pytest.mark.simulated
def test_each_device_has_a_total_of_its_own():
    totals = run("second_device")[0]["totals"]
    assert list(totals) == ["device 1", "host"]
    assert (totals["device 1"]["libraries"], totals["device 1"]["direct"]) == (8 * MB, 64 * MB)


@pytest.mark.simulated
def test_no_name_is_guessed_where_operators_overlapped():
    results = json.loads(holopool("run", "--json", COUNTING / "overlap.py", **SIMULATED).stdout)
    peaks = {row["operator"]: row["peak_in_use"] for row in results["operators"]}
    # Whether the others have stopped by the time of its tick is up to the scheduler.
    assert peaks in ({"(unnamed)": 200 * MB, "last": 30 * MB}, {"(unnamed)": 230 * MB})
    assert results["totals"]["device 0"]["direct"] == 230 * MB


@pytest.mark.simulated
@pytest.mark.parametrize("binding", ["lazy", "now"])
def test_each_library_reaches_its_own_version_of_cuda(tmp_path, binding):
    name = f"libcudart.so.{25 - build.cuda_major()}"
    other, versions = tmp_path / name, tmp_path / "versions"
    versions.write_text(f"{name} {{ global: *; }};")
    linking = f"-Wl,-soname,{name},--version-script={versions}"
    build.run("cc", "-shared", "-fPIC", linking, COUNTING / "other_runtime.c", "-o", other)
    libraries = [library_for(runtime, binding) for runtime in (build.runtime(), other)]
    result = holopool("run", "--json", COUNTING / "two_runtimes.py", other, *libraries, **SIMULATED)
    assert "calls: 10 10 10 10" in result.stderr
    found = {key[0]: row["allocated"] for key, row in rows(json.loads(result.stdout)).items()}
    assert found == {"ours": 10 * MB, "other": 20 * MB}


def test_we_export_no_symbol_of_cudas():
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", _core.__file__], text=True)
    assert "PyInit__core" in symbols
    assert re.findall(r" (cu(?:da)?[A-Z]\w*)", symbols) == []


@pytest.mark.simulated
@pytest.mark.parametrize("allocator", [["given"], []], ids=["given", "its own"])
def test_a_failure_names_cupys_cache_and_a_budget_cures_it(allocator):
    app = CASES, "full_device", *allocator
    said = holopool("run", *app, **SIMULATED).stderr
    assert "CuPy's cache holds 48 MB there that no array uses" in said
    assert "`holopool run --budget SIZE`" in said
    last_line = follow(said, "tune", **SIMULATED).stdout.splitlines()[-1]
    cured = follow(last_line, "--budget", **SIMULATED).stderr
    assert "cannot give" not in cured


@pytest.mark.simulated
@pytest.mark.parametrize("command", ["run", "tune"])
def test_the_output_for_many_pools_fits_on_a_screen(command, tmp_path):
    output = ["--output", tmp_path / "t.yaml"] * (command == "tune")
    result = holopool(command, *output, CASES, "several_pools", **SIMULATED)
    lines = (result.stdout or result.stderr.partition("\n")[2]).splitlines()
    assert lines[0] == "Peak memory"
    assert len(lines) <= 42
    said = "\n".join(lines)
    assert "spare_" not in said
    assert said.count("12 pools were never used") == said.count("fences all blocking streams") == 1


@pytest.mark.simulated
def test_run_and_tune_both_give_the_blocks_and_what_was_asked_for():
    for command in ("run", "tune"):
        result = holopool(command, CASES, "large_blocks", **SIMULATED)
        assert "asked for 480 KB, and took 20 MB in whole blocks" in result.stdout + result.stderr


MODES = {"python": (), "run": ("run",), "budget": ("run", "--budget", "256MB")}
MODES["sanitize"] = ("run", "--sanitize")


@pytest.mark.simulated
@pytest.mark.parametrize("mode", MODES)
def test_the_libraries_keep_their_documented_settings(mode):
    def passes(*names, **variables):
        start = ("-m", "holopool", *MODES[mode]) if MODES[mode] else ()
        variables |= SIMULATED | {"HOLOPOOL_MODE": " ".join(MODES[mode])}
        result = python(*start, COUNTING / "settings.py", *names, **variables)
        assert result.stdout == "all passed\n"
        return result.stderr

    said = passes()
    is_served = mode in ("budget", "sanitize")
    assert said.count("the app gave CuPy an allocator of its own") == is_served
    passes(
        *("limit_from_the_environment", "per_thread_default_stream"),
        "huge_pages_from_the_environment",
        CUPY_GPU_MEMORY_LIMIT=str(8 * MB),
        CUPY_CUDA_PER_THREAD_DEFAULT_STREAM="1",
        NUMPY_MADVISE_HUGEPAGE="0",
    )


@pytest.mark.simulated
def test_making_a_stream_does_not_wait_for_the_gil_under_a_librarys_lock():
    source = """
        import ctypes, threading, time
        import holopool
        from support.native_calls import NativeCalls, library_for, loaded_runtime

        thread = threading.Thread(target=NativeCalls().make, args=["stream_under_a_lock"])
        with_the_gil = ctypes.PyDLL(str(library_for(loaded_runtime())))
        thread.start(), time.sleep(0.05), with_the_gil.wait_for_the_lock(), thread.join()
        print("ended")
    """
    assert script(source, **SIMULATED).stdout == "ended\n"


@pytest.mark.simulated
def test_a_child_that_is_forked_while_libraries_load_can_load_its_own():
    source = """
        import _ctypes, ctypes, os, signal, threading, time
        import holopool
        from support.native_calls import library_for, loaded_runtime

        path, ended = str(library_for(loaded_runtime())), threading.Event()

        def load_and_unload():
            while not ended.wait(0.001):
                _ctypes.dlclose(ctypes.CDLL(path)._handle)

        threading.Thread(target=load_and_unload).start()
        codes = set()
        for _ in range(30):
            time.sleep(0.003)
            if not (child := os.fork()):
                signal.alarm(5), __import__("_sqlite3"), os._exit(0)
            codes.add(os.waitpid(child, 0)[1])
        ended.set()
        print(codes)
    """
    assert script(source, **SIMULATED).stdout == "{0}\n"
