"""Idle memory goes back with no further request, at a cost that is linear, and disturbs nothing."""

import random
import time
from collections import Counter

import pytest

from holopool import Pool, _core
from holopool._supervisor.graph import OperatorNode
from support.allocators import KB, KINDS, MB, engine, eventually, leave_room_for, manager, pool
from support.processes import script
from support.races import Reader, overwrite, sevens
from support.ticks import Graph

SOON = {"release_delay": 0.05, "release_threshold": "0B"}


def reserved(allocator):
    """Unlike `stats`, it does not ask CUDA which work has finished."""
    return sum(each["reserved"] for each in allocator._heap.snapshot(False)["subheaps"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("on_a_stream", [False, True])
def test_idle_memory_above_the_threshold_goes_back_by_itself(cuda, kind, on_a_stream):
    allocator = manager(kind, "1GB", "8MB", release_delay=0.05, release_threshold="16MB")
    stream = cuda.stream() if on_a_stream else None
    held = allocator.empty(8 * MB, memory=kind)
    [allocator.empty(8 * MB, memory=kind, stream=stream) for _ in range(8)]
    assert eventually(lambda: reserved(allocator) == held.nbytes + 16 * MB)


def test_during_a_run_only_system_memory_does(sim):
    allocator, run = Pool(max_memory="1GB", **SOON), Graph("a")
    for kind in KINDS:
        allocator.empty(8 * MB, memory=kind)
    assert eventually(lambda: reserved(allocator) == 24 * MB)
    sim.take_counts(), time.sleep(0.2)
    assert not sim.take_counts()
    run._pipeline.end()
    assert eventually(lambda: not reserved(allocator))


def test_the_delay_grows_for_memory_that_had_to_be_taken_again():
    allocator, calls = Pool(backend="host", max_memory="1GB", **SOON), []
    for _ in range(4):
        allocator.empty(8 * MB)
        calls.append(allocator.stats().system_calls)
        assert len(calls) > 1 or eventually(lambda: not reserved(allocator))
        time.sleep(0.4 if len(calls) == 1 else 0.2)
    assert calls[0] < calls[1] == calls[3]
    assert eventually(lambda: not reserved(allocator))


def test_it_breaks_no_capture(sim):
    """These captures are not reported, and a fence or a synchronise would end them."""
    stream = sim.stream()
    for _ in range(3):
        allocator = manager(most="1GB", rdma=True, **SOON)
        allocator.free(allocator.allocate(8 * MB))
        with sim.capture(stream):
            assert eventually(lambda allocator=allocator: not reserved(allocator))


def test_it_breaks_no_capture_on_a_device_too_full_for_a_scratch_block(sim):
    leave_room_for(sim, 8 * MB)
    allocator, stream = manager(rdma=True, **SOON), sim.stream(False)
    address = allocator.allocate(8 * MB)
    with sim.capture(stream):
        allocator.free(address)
        time.sleep(0.5)


def test_an_operator_with_a_long_period_keeps_only_its_own_memory():
    allocator = Pool(backend="host", max_memory="1GB", **SOON)
    pipeline = _core.Pipeline([OperatorNode("rare", 1, [], period=600 * 10**9)])
    pipeline.begin_tick(0)
    held = allocator.empty(200 * KB)
    pipeline.end_tick(0, True)
    allocator.empty(64 * MB), held.free()
    assert eventually(lambda: reserved(allocator) == 200 * KB)
    time.sleep(0.2)
    assert reserved(allocator) == 200 * KB
    pipeline.end()


def test_a_block_that_is_freed_after_its_wait_for_the_device_is_still_waited_for(sim):
    allocator, stream, reader = pool(release_delay=0.4), sim.stream(False), Reader(sim)
    assert _core.free_waits_for_device(0)  # now, so that its own frees are not counted below
    held, counts = sevens(sim, allocator, stream), Counter()
    allocator.free(allocator.allocate(8 * MB))  # which awaits a fence that nobody raises
    sim.take_counts()
    assert eventually(lambda: counts.update(sim.take_counts()) or counts["cudaFree"])
    reader.read(held.ptr)  # the wait is over, and the timer has yet to look at its result
    held.record_stream(reader.stream)
    held.free()
    assert eventually(lambda: reserved(allocator) < 8 * MB)
    overwrite(sim, allocator, stream)
    assert reader.saw_sevens()


@pytest.mark.parametrize("order", ["alternate", "random"])
@pytest.mark.parametrize("memory", ["system", "device", "pinned"])
def test_many_frees_after_a_run_end_with_nothing_reserved(sim, memory, order):
    """A cost that grew with the square of their number would take minutes."""
    sim.configure(checks=False)
    allocator = engine("MemoryManager", max_memory="1GB", rdma=True)
    buffers = [allocator.empty(2 * KB, memory=memory) for _ in range(100_000)]
    buffers = buffers[::2] + buffers[1::2]
    if order == "random":
        random.Random(0).shuffle(buffers)
    allocator._heap.stop()
    for buffer in buffers:
        buffer.free()
    assert allocator.stats().reserved == 0
    assert allocator.stats().system_calls < 5000


THREADS = """
import os, time, holopool

def timer_threads():
    tasks = (f"/proc/self/task/{each}" for each in os.listdir("/proc/self/task"))
    found = []
    for task in tasks:
        try:
            found += [task] * ("holopool idle" in open(f"{task}/comm").read())
        except OSError:
            pass
    return found

def soon(is_true):
    return any(is_true() or time.sleep(0.01) for _ in range(500))

pool = holopool.Pool(backend="host", max_memory="1GB", release_delay=DELAY)
"""


def test_its_thread_takes_no_signal_and_ends_when_there_is_nothing_to_do():
    source = THREADS.replace("DELAY", "0.3")
    source += """
pool.empty("1MB")
print(timer_threads())
pool.empty("64MB")
assert soon(timer_threads)
blocked = open(f"{timer_threads()[0]}/status").read().split("SigBlk:")[1].split()[0]
print([int(blocked, 16) >> (number - 1) & 1 for number in (2, 15)])
print(soon(lambda: not timer_threads()), pool.stats().reserved <= 4 << 20)
"""
    assert script(source).stdout.splitlines() == ["[]", "[1, 1]", "True True"]


def test_its_thread_does_not_keep_the_process_alive():
    source = THREADS.replace("DELAY", "1000") + 'pool.empty("64MB")\nprint(soon(timer_threads))'
    assert script(source).stdout == "True\n"


@pytest.mark.parametrize("has_a_thread", [False, True])
def test_a_fork_finds_no_thread_and_both_sides_give_memory_back(has_a_thread):
    source = """
import os
os.register_at_fork(before=lambda: print(soon(lambda: not timer_threads()), flush=True))
"""
    source += THREADS.replace("DELAY", "0.2")
    source += 'pool.empty("64MB")\nassert soon(timer_threads)' * has_a_thread
    source += """
if not (child := os.fork()):
    pool.empty("32MB")
has_gone = soon(lambda: pool.stats().reserved <= 4 << 20)
if not child:
    os._exit(0 if has_gone else 1)
print(has_gone, os.waitpid(child, 0)[1])
"""
    assert script(source).stdout.splitlines() == ["True", "True 0"]
