"""`run --fail-on`, `run --output` and `holopool.results()`."""

import json

import pytest

import holopool as package
from support.allocators import MB
from support.processes import SCRIPTS, holopool, script
from support.sizing import blocks, results, stages

APP = SCRIPTS / "runs/gated.py"
ALL = "leak,failure,wait,late-allocation"


def line_of(comment):
    lines = APP.read_text().splitlines()
    return f"gated.py:{next(n for n, text in enumerate(lines, 1) if text.endswith(comment))}"


def faults(check, *arguments, **options):
    found = results("run", "--fail-on", check, *arguments, code=1, **options)
    assert (found["exit_code"], found["app_exit_code"]) == (1, 0)
    return [(it["operator"], it["frame"], it["line"]) for it in found["checks"][check]]


def test_a_steady_app_passes_every_check_however_they_are_typed():
    checks = "--fail-on", "Leak, failure,", "--fail-on=late_allocation,wait"
    assert f"the checks passed: {ALL.replace(',', ', ')}" in holopool("run", *checks, APP).stderr


def test_a_leak_fails_only_when_that_is_asked_for():
    assert results("run", "--sanitize", APP, "keeps=99")["checks"]["leak"][0]["line"]
    assert faults("leak", APP, "keeps=99") == [("filter", 30, None)]
    holopool("run", "--fail-on", "leak", "--silence", "filter:leak", APP, "keeps=99")
    error = holopool("run", "--fail-on", "leak", "--silence", "filter", APP, "keeps=99", code=1)
    assert (
        "leak check failed: 'filter' held more and more, up to 7.75 MB in frame 30" in error.stderr
    )


def test_a_deep_queue_that_fills_for_the_whole_run_is_no_leak():
    app = stages("None", sizes=[MB], frames=30, scheduler="event_based", capacity=32, pause=0.02)
    found = results("run", "--fail-on", "leak", *app)
    assert [it["growing"] for it in found["operators"] if it["operator"] == "camera"] == [True]


def test_a_leak_is_found_past_scratch_arrays_an_odd_attribute_and_a_tidy_stop():
    source = """
import numpy as np
from support.apps import Operator, CountCondition, run, sink
class Unhashable(type):
    __eq__ = __hash__ = None
class Camera(Operator):
    def setup(self, spec):
        spec.output("out")
    def start(self):
        self.kept, self.odd = [np.ones(2**26, "uint8").size], Unhashable("Odd", (), {})()
    def compute(self, op_input, op_output, context):
        self.kept.append(np.ones(np.ones(2**24, "uint8").size // 64, "uint8"))
    def stop(self):
        self.kept.clear()
run(lambda app: app.add_flow(Camera(app, CountCondition(app, 40), name="camera"), sink(app)))
"""
    assert faults("leak", "-c", source) == [("camera", 40, None)]


def test_a_leak_of_shared_objects_is_laid_at_their_keeper_even_if_the_app_exits_in_a_tick():
    assert faults("leak", APP, "keeps=99", "objects=1", "exits_in=25") == [("filter", 25, None)]


@pytest.mark.parametrize("library", ["numpy", "cupy"])
def test_a_late_allocation_and_a_failure_name_their_frame_and_line(cuda_runtime, library):
    app = APP, f"library={library}", "table_in=17", "fails_in=4"
    found = results("run", "--fail-on", ALL, *app, code=1, runtime=cuda_runtime)["checks"]
    assert {
        check: [(it["operator"], it["frame"], it["line"]) for it in found[check]] for check in found
    } == {
        "leak": [],
        "wait": [],
        "failure": [("filter", 4, line_of("# too much"))],
        "late-allocation": [("filter", 17, line_of("# the table"))],
    }


def test_the_warm_up_can_be_made_longer_and_the_sanitizers_own_memory_is_not_late():
    assert faults("late-allocation", APP, "table_in=11")[0][:2] == ("filter", 11)
    holopool("run", "--fail-on", ALL, "--warm-up", "11", "--sanitize", APP, "table_in=11")


def test_idle_memory_is_kept_while_late_allocations_are_checked():
    app = APP, "bursts_in=2,12", "frames=13"
    assert results("run", *app)["checks"]["late-allocation"]
    holopool("run", "--fail-on", "late-allocation", *app)


def test_a_wait_fails_and_names_the_operator():
    pool = "MemoryManager(app, max_memory='1MB', on_exhausted='wait')"
    app = stages(pool, sizes=[MB], scheduler="event_based", capacity=4, pause=0.01)
    assert [operator for operator, *_ in faults("wait", *app)] == ["camera"]


@pytest.mark.simulated
def test_the_advice_for_a_late_allocation_works(tmp_path):
    def app(pool):
        compose = f"lambda app: chain(app, ping(app, {pool}, 20), sink(app))"
        imports = "from support.apps import *; from holoscan.resources import *"
        return "-c", f"{imports}; run({compose})"

    how = {"runtime": "simulated"}
    assert faults("late-allocation", *app("UnboundedAllocator(app)"), **how) == [("ping", 11, None)]
    holopool("run", "--fail-on", ALL, *app(blocks(4096, 4).replace("2,", "1,")), **how)


@pytest.mark.parametrize(
    ("check", "app", "words"),
    [
        ("late-allocation", (APP, "frames=10"), "no operator went past the warm-up of 10 frames"),
        ("leak", (APP, "frames=6", "keeps=99"), "cannot tell whether 'filter' leaks"),
        ("leak", (APP, "frames=100", "keeps=99", "every=10"), "cannot tell whether 'filter' leaks"),
        ("wait", (APP, "raises_in=25"), "a run ended in an error"),
        ("wait", ("-c", "pass"), "the results are incomplete, so --fail-on failed"),
    ],
)
def test_a_check_that_could_not_look_fails(check, app, words):
    assert words in holopool("run", "--fail-on", check, *app, code=1).stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--fail-on", "leaks"), "has no check 'leaks'; choose from leak, failure"),
        (("--fail-on", ","), "names no check"),
        (("--warm-up=-1",), "--warm-up is -1"),
        (("--output", APP), "exists, and holopool did not write it"),
        (("--output", "/no/such/folder/r.json"), "cannot write"),
    ],
)
def test_bad_options_are_refused_before_the_app_starts(options, words):
    assert words in holopool("run", *options, APP, code=2).stderr.replace('"', "'")


def test_a_check_that_went_to_the_app_is_said():
    assert "--fail-on came after the app" in holopool("run", "-c", "", "--fail-on", "leak").stderr


def test_the_output_file_has_what_json_prints_and_replaces_an_earlier_one(tmp_path):
    file = tmp_path / "results.json"
    holopool("run", "--output", file, APP, "code=3", code=3)
    file.write_text(json.dumps(json.loads(file.read_text()), sort_keys=True), "utf-8-sig")
    assert holopool("run", "--json", "--output", file, APP).stdout == file.read_text()
    assert json.loads(file.read_text())["format_version"] == 1


def test_results_are_the_same_data_inside_the_app():
    source = APP.read_text().replace(
        "sys.exit(",
        "import holopool, json; print('own', json.dumps(holopool.results()))\nsys.exit(",
    )
    run = holopool("run", "--json", "-c", source, "keeps=99")
    own, printed = (
        json.loads(run.stderr.partition("own ")[2].partition("\n")[0]),
        json.loads(run.stdout),
    )
    assert printed.keys() - own.keys() == {"exit_code", "app_exit_code"}
    assert all(own[key] == printed[key] for key in ("operators", "checks", "graph", "complete"))
    assert '"operator": "filter"' in script("import holopool; holopool.install()\n" + source).stdout


def test_results_say_how_to_turn_measuring_on():
    with pytest.raises(package.ConfigError, match=r"call holopool\.install\(\) first"):
        package.results()


@pytest.mark.simulated
def test_pytorch_is_checked_from_its_statistics():
    source = (SCRIPTS / "libraries/torch_statistics.py").read_text()
    leaking = """["peak"] = SIZE
        stats["allocated_bytes"]["all"]["current"] += SIZE
        stats["reserved_bytes"]["all"]["allocated"] += SIZE"""
    holopool("run", "--fail-on", ALL, "-c", source, runtime="simulated")
    app = "-c", source.replace('["peak"] = SIZE', leaking)
    found = results("run", "--fail-on", ALL, *app, code=1, runtime="simulated")["checks"]
    blamed = {check: [(it["operator"], it["frame"]) for it in found[check]] for check in found}
    assert (blamed["leak"], blamed["late-allocation"]) == ([("model", 50)], [("model", 11)])
