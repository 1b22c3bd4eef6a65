"""`run --sanitize`: planted bugs are laid at the right operator, and correct apps get none."""

import json
import re

import pytest

from support.allocators import MB
from support.processes import ROOT, SCRIPTS, holopool, python, script
from support.sizing import blocks, results, stages

PLANTED = SCRIPTS / "sanitizer"
SCHEDULERS = ("greedy", "event_based")
SIZE = 60 * 101


def findings(*arguments, code=0, **options):
    return results("run", "--sanitize", *arguments, code=code, **options)["findings"]


def check_the_planted(found):
    assert sorted((it["operator"], it["kind"], it["severity"], it["offset"]) for it in found) == [
        ("before", "overrun", "error", -1),
        ("blank", "uninitialized", "error", 0),
        ("keeper", "leak", "warning", None),
        ("marker", "shared_write", "error", 50),
        ("past", "overrun", "error", SIZE),
        ("rows", "uninitialized", "warning", SIZE - 202),
        ("stale", "use_after_free", "error", 100),
    ]
    by_operator = {it["operator"]: it for it in found}
    assert [by_operator[name]["count"] for name in ("past", "blank", "marker")] == [20] * 3
    assert (by_operator["stale"]["frame"], by_operator["keeper"]["maker"]) == (7, "kept_source")
    assert re.fullmatch(
        r"'past', in frame 1, wrote past a buffer of 6,060 bytes, at offset 6,060\. It is \w+ "
        r"memory of shape \(60, 101\), made by 'past_source' in frame 1, at planted.py:\d+\..*",
        by_operator["past"]["message"],
    )


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("way", ["numpy", "system"])
def test_each_bug_is_found_in_host_memory(way, scheduler):
    check_the_planted(findings(PLANTED / "planted.py", way, scheduler, code=1))


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("way", ["cupy", "device", "pinned"])
def test_each_bug_is_found_in_cuda_memory(cuda_runtime, way, scheduler):
    check_the_planted(
        findings(PLANTED / "planted.py", way, scheduler, code=1, runtime=cuda_runtime)
    )


@pytest.mark.simulated
@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("memory", ["system", "device"])
def test_each_bug_is_found_in_a_cpp_operator(memory, scheduler):
    found = findings(PLANTED / "planted_in_cpp.py", memory, scheduler, code=1, runtime="simulated")
    assert sorted((it["operator"], it["kind"], it["count"]) for it in found) == [
        ("marks", "shared_write", 12),
        ("overruns", "overrun", 12),
        ("stale", "use_after_free", 6),
        ("to_cpp", "uninitialized", 12),
        ("to_python", "uninitialized", 12),
    ]


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_bugs_that_are_harder_to_see(scheduler):
    found = findings(PLANTED / "indirect.py", scheduler, code=1)
    assert {it["operator"]: (it["kind"], it["severity"]) for it in found} == {
        **dict.fromkeys(("behind_a_forwarder", "second_port"), ("shared_write", "error")),
        **dict.fromkeys(("dataclass", "late_item"), ("uninitialized", "error")),
        **dict.fromkeys(("planar", "both_ends"), ("uninitialized", "warning")),
        **dict.fromkeys(("keeps_and_passes", "keeps_its_own"), ("leak", "warning")),
        "among_many": ("overrun", "error"),
    }


def check_the_followed(found, scheduler):
    cameras = "from_start", "from_a_tick", "short_ring", "far", "queued", "crop"
    cameras += ("with_threads", "ring_with_threads") * (scheduler != "greedy")
    assert {it["operator"]: (it["kind"], it["severity"]) for it in found} == {
        "wrong_overlay": ("shared_write", "error"),
        **{f"wrong_{name}": ("write_after_send", "error") for name in cameras},
    }
    messages = {it["operator"]: it["message"] for it in found}
    assert "that 'tracker' still held, at offset 0" in messages["wrong_overlay"]
    assert re.match(
        r"'wrong_queued', in frame 2, changed a buffer of 4,096 bytes that it had sent, and that "
        r"'batcher' had yet to receive, .* by 'wrong_queued' as it started, at followed.py:\d+",
        messages["wrong_queued"],
    )


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("form", ["tensors", "objects"])
def test_a_write_is_an_error_only_if_another_operator_can_read_the_frame(form, scheduler):
    found = findings(PLANTED / "followed.py", "numpy", form, scheduler, code=1)
    check_the_followed(found, scheduler)


@pytest.mark.parametrize("form", ["tensors", "objects"])
def test_device_frames_are_followed_too(cuda_runtime, form):
    app = PLANTED / "followed.py", "cupy", form, "greedy"
    check_the_followed(findings(*app, code=1, runtime=cuda_runtime), "greedy")


@pytest.mark.simulated
def test_a_cpp_operators_tensors_can_be_forwarded():
    source = """
from support.apps import chain, converting, forwarder, run, sink
from holoscan.resources import UnboundedAllocator
def compose(app):
    stages = forwarder(app, "passes"), forwarder(app, "again"), sink(app, print)
    chain(app, *converting(app, UnboundedAllocator(app), 20, 4096), *stages)
run(compose)
"""
    silenced = "--silence", "ping_tensor_tx:uninitialized"
    run = holopool("run", "--sanitize", *silenced, "-c", source, runtime="simulated")
    assert (run.stdout.count("\n"), "Error" in run.stderr) == (20, False)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_correct_habits_give_no_finding(scheduler):
    assert findings(PLANTED / "correct.py", scheduler) == []


@pytest.mark.parametrize("name", ["ultrasound", "ecg", "cameras"])
def test_a_sample_gives_no_finding(name):
    assert findings(ROOT / f"apps/{name}.py") == []


@pytest.mark.simulated
@pytest.mark.parametrize(
    "name", ["replayer", "cupy_chain", "converter", "fan_out", "radar", "tracker"]
)
def test_an_unedited_app_gives_the_same_bytes_and_no_finding(tmp_path, name):
    if name == "replayer":
        python(SCRIPTS / "whole/record.py", tmp_path, runtime="simulated")
    app = SCRIPTS / f"whole/{name}.py", tmp_path
    sanitized = holopool("run", "--sanitize", *app, runtime="simulated")
    assert sanitized.stdout == python(*app, runtime="simulated").stdout
    assert sanitized.stderr.endswith("the sanitizer found nothing\n")


@pytest.mark.simulated
def test_random_graphs_fit_their_pools_and_give_no_finding():
    app = SCRIPTS / "pipeline/random_graphs.py", "cuda", 0, 6
    assert findings(*app, runtime="simulated") == []


def test_a_tick_that_waits_for_memory_gives_up_its_turn():
    app = stages(blocks(MB, 1), sizes=[MB], scheduler="event_based", capacity=4, pause=0.002)
    (pool,) = results("run", "--sanitize", *app)["pools"]
    assert (pool["allocations"], pool["failures"], pool["peak_reserved"]) == (40, 0, MB)


ONE_OPERATOR = """
import ctypes, sys, threading
import numpy as np
from support.apps import plain, run, sink
from holoscan.conditions import CountCondition

def compose(app):
    send = lambda _, out, context: out.emit(make(context), "out")
    app.add_flow(plain(app, "op", "out", send, CountCondition(app, 20)), sink(app, consume))

consume, kept = lambda message: None, []
"""
HALF_WRITTEN = (
    ONE_OPERATOR
    + """
def make(_):
    frame = np.empty(4096, "uint8")
    frame[:2048] = 1
    return frame
consume = kept.append
run(compose)
"""
)


def test_warnings_leave_the_exit_code_and_can_be_silenced_by_operator():
    run = holopool("run", "--sanitize", "-c", HALF_WRITTEN)
    assert run.stderr.count("2,048 bytes of it unwritten") == 1
    assert re.search(r"uninitialized +warning +op +20 ", run.stderr)
    run = holopool(
        "run", "--json", "--sanitize", "--silence", "op", "--silence", "po", "-c", HALF_WRITTEN
    )
    assert [(it["kind"], it["shape"]) for it in json.loads(run.stdout)["findings"]] == [
        ("leak", [4096])
    ]
    assert "--silence names ['po']; the operators are ['op', 'sink']" in run.stderr


def test_an_error_cannot_be_silenced_and_the_apps_own_code_wins():
    source = HALF_WRITTEN.replace("frame[:2048] = 1", "")
    assert findings("--silence", "op", "-c", source, code=1)[0]["kind"] == "uninitialized"
    assert findings("-c", source + "sys.exit(5)", code=5)


def test_one_kind_of_error_can_be_silenced_for_one_operator():
    source = HALF_WRITTEN.replace("frame[:2048] = 1", "")
    assert [it["kind"] for it in findings("--silence", "op:uninitialized", "-c", source)] == [
        "leak"
    ]
    others = "--silence", "op:overrun", "--silence", "sink:uninitialized", "--silence", "op:uninit"
    run = holopool("run", "--sanitize", *others, "-c", source, code=1)
    assert (
        "--silence names ['op:uninit']; the operators are ['op', 'sink'], and the kinds"
        in run.stderr
    )


def test_frames_that_cannot_be_followed_are_said():
    source = """
early, numbers = np.ones(4096), iter(range(20))
class Frame:
    def __init__(self):
        self.pixels = np.ones(4096)
make = lambda _: early if next(numbers) % 2 else Frame()
run(compose)
"""
    said = results("run", "--sanitize", "-c", ONE_OPERATOR + source)["messages"]
    assert [it.partition("could not follow some frames of 'op': ")[2][:20] for it in said] == [
        "they are inside obje",
        "they were made outsi",
    ]


def test_a_tensor_in_an_entity_is_seen():
    source = """
from holoscan.core import Tensor
from holoscan.gxf import Entity
def make(context):
    (entity := Entity(context)).add(Tensor.as_tensor(np.empty(4096)), "")
    return entity
run(compose)
"""
    assert [it["kind"] for it in findings("-c", ONE_OPERATOR + source, code=1)] == ["uninitialized"]


def test_one_byte_in_a_large_frame_is_laid_at_an_operator_that_never_had_it():
    source = """
def make(_):
    frames = [np.ones(8 * 2**20, "uint8") for _ in range(4)]
    kept.append(frames[0].ctypes.data)
    return 0
def consume(_):
    ctypes.memset(kept[-1] + 2**22, 9, 1)
run(compose)
"""
    (found,) = findings("-c", ONE_OPERATOR + source, code=1)
    assert (found["operator"], found["offset"], found["count"]) == ("sink", 2**22, 20)


def test_a_tick_that_blocks_until_another_has_run_is_overtaken():
    source = """
ready = threading.Semaphore(0)
def compose(app):
    app.add_operator(plain(app, "waits", "", lambda *_: ready.acquire(), CountCondition(app, 4)))
    paced = CountCondition(app, 4), PeriodicCondition(app, 50_000_000)
    app.add_operator(plain(app, "signals", "", lambda *_: ready.release(), *paced))
from holoscan.conditions import PeriodicCondition
run(compose, "event_based")
"""
    assert findings("-c", ONE_OPERATOR + source) == []


def test_one_allocator_is_sanitized_by_its_key_with_no_launcher():
    source = """
        import ctypes
        from holopool.resources import MemoryManager

        memory = MemoryManager(sanitize=True, max_memory="4KB")
        buffer = memory.empty(1000, alignment=1024)
        ctypes.memset(address := buffer.ptr, 1, 1001)
        del buffer
        ctypes.memset(address, 1, 1)
        assert memory.empty("4KB").nbytes == memory.stats().peak_reserved
    """
    logged = script(source).stderr
    assert "Code outside any tick wrote past a buffer of 1,000 bytes, at offset 1,000" in logged
    assert "after its release, at offset 0" in logged


def test_another_threads_releases_and_huge_arrays_take_little_memory():
    source = """
import resource
from concurrent.futures import ThreadPoolExecutor
from holopool.resources import MemoryManager

memory, resident = MemoryManager(max_memory="16MB"), lambda: resource.getrusage(0).ru_maxrss * 1024
def make(_):
    if not kept:
        before = resident()
        work = lambda: [memory.zeros("8MB").free() for _ in range(100)]
        ThreadPoolExecutor().submit(work).result()
        kept.append(np.zeros(2**30, "uint8"))
        assert resident() - before < 400 * 2**20
    return 0
run(compose)
"""
    assert findings("-c", ONE_OPERATOR + source) == []


@pytest.mark.simulated
def test_it_makes_few_cuda_calls_gives_memory_back_and_lets_other_threads_go_on():
    source = """
from holopool.resources import MemoryManager
from support.children import cuda_runtime

sim, memory, copies = cuda_runtime(), MemoryManager(max_memory="1GB"), []
stream, buffer = sim.stream(False), memory.empty(8)
def make(_):
    copies.append(sim.take_counts()["cudaMemcpyAsync"])
    for _ in range(20):
        memory.empty(4096)
    if len(copies) == 2:
        go_on = sim.stall(stream)
        sim.fill(buffer.ptr, 1, 8, stream)
        threading.Timer(0.2, lambda: (memory.empty(8, memory="system"), go_on())).start()
    if len(copies) == 20:
        [memory.empty("50MB") for _ in range(4)]
        memory.trim()
        available, total = memory.memory_info()
        assert total - available < 50 * 2**20
    return 0
run(compose)
assert copies[-1] < 20 * 8, copies
"""
    assert findings("-c", ONE_OPERATOR + source, runtime="simulated") == []


def test_the_quarantine_is_bounded():
    source = """
        import json, resource
        from holopool.resources import MemoryManager

        memory = MemoryManager(sanitize=True, max_memory="64MB")
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for number in range(200):
            memory.empty(8 * 2**20 + 4096 * (number % 5))
        print(1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before))
    """
    assert json.loads(script(source).stdout) < 100 * MB
