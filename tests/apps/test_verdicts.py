"""Every run is seen, and a verdict is never silently wrong."""

import json
import os

import pytest

from support.processes import SCRIPTS, holopool, python, script
from support.sizing import blocks, results, stages

MARKED = SCRIPTS / "runs/marked.py"
STARTS = ("plain", "in a tracker", "composed first", "through the base class", "async")
STARTS += ("on a thread", "as a fragment", "in a child")


@pytest.mark.parametrize("start", STARTS)
def test_the_sanitizer_sees_a_run_however_it_starts(start):
    report = results("run", "--sanitize", MARKED, start, code=1)
    assert [(it["kind"], it["operator"], it["count"]) for it in report["findings"]] == [
        ("shared_write", "overlay", 5)
    ]
    rows = {it["operator"]: it["allocations_per_frame"] for it in report["operators"]}
    assert rows == {"camera": 1, "overlay": 0, "recorder": 0}
    assert report["complete"]


@pytest.mark.parametrize("start", ["plain", "in a tracker", "as a fragment"])
def test_a_budget_caps_a_run_however_it_starts(start):
    assert "over the budget" in holopool("run", "--budget", "1MB", MARKED, start, code=1).stderr
    assert results("run", "--budget", "8MB", MARKED, start)["budget"]["pauses"].keys() == {"camera"}


@pytest.mark.parametrize("start", ["on a thread", "in a child"])
def test_a_run_that_a_budget_ended_fails_though_the_app_exits_cleanly(start):
    error = holopool("run", "--budget", "1MB", MARKED, start, code=1).stderr
    assert "a run failed after a request did not fit in --budget" in error


def test_a_budget_paces_a_source_in_a_fragment():
    source = MARKED.read_text().replace("GreedyScheduler(part)", "EventBasedScheduler(part)")
    source = source.replace("import GreedyScheduler", "import EventBasedScheduler")
    source = source.replace("(frame):\n    pass", "(frame):\n    threading.Event().wait(0.05)")
    budget = results("run", "--budget", "5MB", "-c", source, "as a fragment", "fixed")["budget"]
    assert budget["pauses"]["camera"] > 0


def test_an_app_that_was_made_before_install_is_watched():
    source = MARKED.read_text().replace(
        "without_ours =", "import holopool; holopool.install(sanitize=True)\nwithout_ours ="
    )
    assert "shared_write error: 'overlay'" in script(source, "in a tracker").stderr


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    python(
        SCRIPTS / "whole/record.py", folder := tmp_path_factory.mktemp("clip"), runtime="simulated"
    )
    return folder


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("kind", "option"),
    [
        ("RMMAllocator", "--budget"),
        ("UnboundedAllocator", "--budget"),
        ("RMMAllocator", "--config"),
    ],
)
def test_frames_that_a_cpp_operator_loses_fail_the_run(tmp_path, recording, kind, option):
    def run(size, code):
        keys = [f"{it}_memory_max_size: {size}" for it in ("device", "host")]
        (file := tmp_path / "sizes.yaml").write_text(f"pool: {{{', '.join(keys)}}}")
        app = SCRIPTS / "runs/replayer.py", recording, kind
        value = size if option == "--budget" else file
        return holopool("run", option, value, *app, runtime="simulated", code=code)

    starved = run("100KB", 1)
    assert starved.stdout == "0 frames\n"
    assert f"frames were lost because {option} is too small" in starved.stderr
    assert "cannot give 900 KB" in starved.stderr.partition("frames were lost")[2]
    assert run("16MB", 0).stdout == "12 frames\n"


def test_a_condition_that_a_config_starves_fails_the_run(tmp_path):
    (file := tmp_path / "sizes.yaml").write_text("pool: {num_blocks: 1}")
    waits = "MemoryAvailableCondition(app, allocator=pool, min_blocks=2)"
    app = stages(blocks(2**16, 4), condition=waits)
    assert holopool("run", *app).stdout == "40 frames\n"
    starved = holopool("run", "--config", file, *app, code=1)
    assert starved.stdout == "0 frames\n"
    assert "A condition waited for 128 KB" in starved.stderr


RECOVERS = """
import numpy as np
from support.stock import run, stage
from holoscan.conditions import CountCondition

def work():
    try:
        np.empty(2**24, "uint8")
    except MemoryError:
        print(np.zeros(2**10, "uint8").size)

run(lambda app: app.add_operator(stage(app, "a", work, CountCondition(app, 1), inputs=(), sends=0)))
"""


def test_an_operator_that_catches_the_error_and_recovers_still_passes():
    assert holopool("run", "--budget", "1MB", "-c", RECOVERS).stdout == "1024\n"


@pytest.mark.parametrize(("bug", "code"), [("planted", 1), ("fixed", 0)])
def test_results_outlast_the_temporary_folder(tmp_path, bug, code):
    app = MARKED, "plain", "empties the folder", bug
    error = holopool("run", "--sanitize", *app, code=code, TMPDIR=str(tmp_path)).stderr
    assert "Memory by operator" in error
    assert ("The sanitizer's findings" in error, "found nothing" in error) == (code, not code)


def test_tunes_record_outlasts_the_temporary_folder(tmp_path):
    app = MARKED, "plain", "empties the folder"
    assert "Under one cap it needs" in holopool("tune", *app, TMPDIR=str(tmp_path)).stdout


def test_tune_fails_if_its_record_is_lost(tmp_path):
    start = f"""
import glob, runpy, shutil
shutil.rmtree(*glob.glob({str(tmp_path / "holopool-*")!r}))
runpy.run_path({str(MARKED)!r}, run_name="__main__")
"""
    error = holopool("tune", "-c", start, "plain", code=1, TMPDIR=str(tmp_path)).stderr
    assert "was lost" in error
    assert "made no allocator" not in error


def test_a_child_that_outlives_the_app_is_no_clean_result(tmp_path):
    """The child waits until the launcher has gone, and so runs nothing that could be seen."""
    child = "import os, sys, time\nwhile os.path.exists(f'/proc/{sys.argv[1]}'): time.sleep(0.05)"
    start = f"""
import os, runpy, subprocess, sys
quiet = {{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}}
subprocess.Popen([sys.executable, "-c", {child!r}, str(os.getppid())], **quiet)
runpy.run_path({str(MARKED)!r}, run_name="__main__")
"""
    app = "-c", start, "plain", "fixed"
    error = holopool("run", "--sanitize", *app, code=1).stderr
    assert "outlived the app" in error
    assert "found nothing" not in error
    assert "outlived" not in holopool("run", *app).stderr


@pytest.mark.parametrize(
    ("app", "words"),
    [
        (("in a child with its own environment",), "no Holoscan run and no pool was seen"),
        (("in a child", "is killed"), "died; its figures may be a second old"),
    ],
)
@pytest.mark.parametrize("command", ["run --sanitize", "run --budget 1GB", "tune"])
def test_a_run_that_was_not_seen_whole_is_not_clean(command, app, words):
    error = holopool(*command.split(), MARKED, *app, code=1).stderr
    assert words in error
    assert "found nothing" not in error


def test_with_nothing_asked_for_a_gap_is_said_and_is_no_failure():
    run = holopool("run", "--json", MARKED, "in a child", "is killed")
    assert "died" in run.stderr
    assert not json.loads(run.stdout)["complete"]


def test_a_graph_that_cannot_be_read_is_not_clean():
    unreadable = "type(app).graph = property(lambda self: self.gone)\nwithout_ours ="
    source = MARKED.read_text().replace("without_ours =", unreadable)
    error = holopool("run", "--sanitize", "-c", source, "plain", "fixed", code=1).stderr
    assert "since the graph cannot be read" in error
    assert "the results are incomplete, so --sanitize failed" in error


def test_a_stock_pool_that_escaped_our_classes_is_served():
    source = """if True:
        from holoscan.resources._resources import BlockMemoryPool
        from holoscan.conditions import CountCondition
        from holoscan.operators import PingTensorTxOp
        from support.apps import chain, run, sink

        def compose(app):
            pool, count = BlockMemoryPool(app, 2, 4096, 4, name="p"), CountCondition(app, 2)
            chain(app, PingTensorTxOp(app, count, allocator=pool), sink(app))

        run(compose)
    """
    found = json.loads(holopool("run", "--json", "--budget", "1MB", "-c", source).stdout)
    assert (found["pools"][0]["name"], found["pools"][0]["allocations"]) == ("p", 2)
    assert found["budget"]["peak_in_use"] > 0


def test_a_watch_that_the_user_turned_off_is_said_and_is_no_failure():
    error = holopool("run", "--sanitize", MARKED, "plain", HOLOPOOL_WATCH="0").stderr
    assert "HOLOPOOL_WATCH is off" in error


UNUSED_POOLS = """
import sys
from holoscan.core import Application
from holoscan.resources import BlockMemoryPool, RMMAllocator
from support.apps import chain, ping, run, sink

def compose(app):
    device = BlockMemoryPool(app, storage_type=1, block_size=4096, num_blocks=2, name="on_device")
    second_gpu = RMMAllocator(app, dev_id=1)
    usable = BlockMemoryPool(app, 2, 4096, 2)
    if "asks" in sys.argv:
        device.allocate(8, 1)
    chain(app, ping(app, device if "needs" in sys.argv else usable, 2), sink(app))

run(compose)
"""


def test_a_pool_that_this_machine_cannot_have_fails_only_when_it_is_needed():
    assert len(results("run", "-c", UNUSED_POOLS)["pools"]) == 1
    for way in ("needs", "asks"):
        error = holopool("run", "-c", UNUSED_POOLS, way, code=1).stderr
        assert "'on_device': storage_type is 'device', which needs a CUDA device" in error


@pytest.mark.parametrize("way", ["1 / 0", "import holopool; holopool.Pool().empty(9); 1 / 0"])
def test_tune_never_replaces_good_sizes_with_those_of_a_failed_run(tmp_path, way):
    holopool("tune", "--output", file := tmp_path / "good.yaml", *stages(blocks(2**16, 4)))
    good = file.read_bytes()
    assert "is left as it was" in holopool("tune", "--output", file, "-c", way, code=1).stderr
    assert (file.read_bytes(), os.listdir(tmp_path)) == (good, ["good.yaml"])


def test_an_app_that_fails_at_once_leaves_an_earlier_trace(tmp_path):
    holopool("run", "--trace", trace := tmp_path / "run.trace", *stages(blocks(2**16, 4)))
    good = trace.read_bytes()
    holopool("run", "--trace", trace, "-c", "import holoscan; 1 / 0", code=1)
    assert trace.read_bytes() == good


def test_an_output_that_cannot_be_written_whole_is_not_replaced(tmp_path):
    holopool("run", "--trace", trace := tmp_path / "run.trace", *stages(blocks(2**16, 4)))
    (link := tmp_path / "link.html").symlink_to(page := tmp_path / "page.html")
    holopool("report", trace, "--output", link)
    page.chmod(0o640)
    good = page.read_bytes()
    holopool("report", trace, "--output", link, code=2, prefix=["prlimit", "--fsize=2000"])
    assert (page.read_bytes(), len(os.listdir(tmp_path))) == (good, 3)
    holopool("report", trace, "--output", link)
    assert (link.is_symlink(), page.stat().st_mode & 0o777) == (True, 0o640)


def test_run_and_replay_find_a_pool_by_the_same_names(tmp_path):
    (config := tmp_path / "app.yaml").write_text("frames: {device_memory_max_size: 16MB}")
    app = stages("StreamOrderedAllocator(app, name='p', **app.kwargs('frames'))", config=config)
    holopool("run", "--trace", trace := tmp_path / "run.trace", *app)
    for name in ("p", "frames", "p (StreamOrderedAllocator)"):
        (file := tmp_path / "sizes.yaml").write_text(f"{name}: {{device_memory_max_size: 4MB}}")
        applied = results("run", "--config", file, *app), results("replay", trace, "--config", file)
        assert [each["pools"][0]["limit"] for each in applied] == [4 * 2**20] * 2


def test_an_empty_config_has_only_one_thing_wrong(tmp_path):
    (tmp_path / "empty.yaml").touch()
    run = holopool("check", tmp_path / "empty.yaml")
    assert run.stdout + run.stderr == "The file has no allocator section.\n"


@pytest.mark.parametrize(
    ("command", "code"),
    [("report", 2), ("replay", 2), ("check", 1), ("demo --config", 2), ("demo --input", 2)],
)
def test_a_pipe_with_no_writer_is_refused(tmp_path, command, code):
    os.mkfifo(tmp_path / "pipe")
    assert "is a pipe" in holopool(*command.split(), tmp_path / "pipe", code=code).stderr


AWKWARD_MESSAGES = """
import collections, dataclasses, weakref
import numpy as np
from support.apps import chain, plain, run, sink
from holoscan.conditions import CountCondition

def refuse(*_):
    raise AssertionError("our code was run")

class Gone: pass
class Odd(type): __eq__ = __getattr__ = refuse
class Guarded(dict): values = items = __iter__ = refuse
class Listed(list): __iter__ = __len__ = refuse
class Array(np.ndarray): ctypes = shape = nbytes = property(refuse)
class Impostor(metaclass=Odd): __class__ = property(refuse)

@dataclasses.dataclass
class Lazy:
    frame: object
Lazy.frame = property(refuse, lambda *_: None)

def send(op_input, op_output, context):
    frame = np.zeros(4096, "uint8")
    odd = [weakref.proxy(Gone()), Guarded(a=frame), Listed([1]), Impostor(), Lazy(1)]
    op_output.emit({"label": "x", "dead": odd[0], "odd": [*odd, frame.view(Array)]}, "out")

def compose(app):
    camera = plain(app, "camera", "out", send, CountCondition(app, 2))
    camera.dead = weakref.proxy(Gone())
    chain(app, camera, sink(app, lambda message: print(len(message))))

run(compose)
"""


@pytest.mark.parametrize("options", [(), ("--sanitize",)])
def test_looking_into_a_message_runs_none_of_its_code(options):
    run = holopool("run", "--json", *options, "-c", AWKWARD_MESSAGES)
    assert run.stderr.split()[:2] == ["3", "3"]
    assert {it["operator"] for it in json.loads(run.stdout)["operators"]} == {"camera", "sink"}


def marked_with(before="", after=""):
    """The source of marked.py, with code around the line that starts the app."""
    source = MARKED.read_text().replace("without_ours =", f"{before}\nwithout_ours =")
    return f"{source}\n{after}"


OVERRUNS = """
import ctypes, multiprocessing, holopool
pool = holopool.Pool(backend="host")
def overrun():
    with pool.empty(1000) as buffer:
        ctypes.memset(buffer.ptr + 1000, 1, 4)
def in_a_fork():
    (child := multiprocessing.get_context("fork").Process(target=overrun)).start()
    child.join()
"""


@pytest.mark.parametrize(("calls", "count"), [("in_a_fork()", 1), ("overrun(); in_a_fork()", 2)])
def test_a_forked_childs_findings_count_once_each(calls, count):
    found = results("run", "--sanitize", "-c", OVERRUNS + calls, code=1)["findings"]
    assert [(it["kind"], it["count"]) for it in found] == [("overrun", count)]


def test_final_results_that_cannot_be_sent_are_not_clean():
    no_descriptors = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))"
    source = marked_with(after=no_descriptors)
    report = results("run", "--sanitize", "-c", source, "plain", "fixed", code=1)
    assert (report["complete"], len(report["messages"])) == (False, 2)


def test_a_run_in_an_exit_handler_is_seen():
    source = "import atexit; atexit.register(lambda: app.run())\n" + MARKED.read_text()
    source = source.replace('"plain": app.run', '"plain": int')
    assert results("run", "--sanitize", "-c", source, "plain", code=1)["findings"]


def test_a_handler_that_raises_as_a_run_begins_reaches_the_app_and_the_run_is_seen():
    interrupts = """
import signal
signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
graph = type(app).graph
type(app).graph = property(lambda it: (os.kill(os.getpid(), signal.SIGALRM), graph.fget(it))[1])
"""
    run = holopool("run", "--sanitize", "-c", marked_with(interrupts), "plain", code=1)
    assert "ZeroDivisionError" in run.stderr
    assert "shared_write error" in run.stderr


def test_under_install_a_killed_child_is_said():
    source = "import holopool; holopool.install(sanitize=True)\n" + MARKED.read_text()
    error = script(source.replace("__file__", repr(str(MARKED))), "in a child", "is killed").stderr
    assert "died" in error
    assert "found nothing" not in error


def test_idle_workers_that_multiprocessing_ends_are_no_fault():
    source = """if True:
        import multiprocessing, holopool
        def work(_):
            holopool.Pool(backend="host").empty(1000)
        with multiprocessing.get_context("fork").Pool(2) as workers:
            workers.map(work, range(2))
        work(0)
    """
    assert "died" not in holopool("run", "--budget", "8MB", "-c", source).stderr


def test_a_pools_own_cap_is_not_blamed_on_the_budget():
    waits = "MemoryAvailableCondition(app, allocator=pool, min_blocks=2)"
    app = stages(blocks(2**16, 1), condition=waits)
    assert holopool("run", "--budget", "1GB", *app).stdout == "0 frames\n"  # as on stock


def test_an_entry_for_a_pool_that_this_machine_cannot_have_still_matches(tmp_path):
    (file := tmp_path / "sizes.yaml").write_text("on_device: {num_blocks: 3}")
    holopool("run", "--config", file, "-c", UNUSED_POOLS)


def test_a_finished_app_is_freed_with_no_garbage_collection():
    after = "import gc, weakref; gc.disable(); left = weakref.ref(app); del app; print(left())"
    assert holopool("run", "-c", marked_with(after=after), "plain").stdout == "None\n"


def test_a_failed_tune_makes_no_file(tmp_path):
    holopool("tune", "--output", tmp_path / "sizes.yaml", "-c", "1 / 0", code=1)
    assert os.listdir(tmp_path) == []
