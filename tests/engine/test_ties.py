"""A block waits for each stream that is tied to it, and for no other non-blocking stream.

On the simulator, PyTorch here is support/torch_stand_in.py.
"""

import contextlib
import gc
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import holopool
from holopool import _core
from support.allocators import KB, engine, manager, on_a_new_thread, pool, soon
from support.native_calls import NativeCalls
from support.processes import script
from support.races import SIZE, Reader, overwrite, race, sevens
from support.side_streams import KINDS, NON_BLOCKING, SideStream
from support.ticks import Graph, next_frame, one_block, send

pytestmark = [
    pytest.mark.usefixtures("cupy", "cuda_torch"),
    pytest.mark.filterwarnings("ignore:ExternalStream is deprecated"),
]
POLICIES = ("fence", "pipeline")


def read_on(reader, side, address):
    reader.stream = side.ptr
    reader.read(address)


def waits(allocator):
    return allocator.stats().waits


@pytest.mark.parametrize("dropped", ["in its tick", "after its tick"])
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("kind", KINDS)
@race
def test_a_stream_that_was_current_in_a_readers_tick(cuda, guard, kind, policy, dropped):
    graph, stream, reader = Graph("ab"), cuda.stream(), Reader(cuda)
    allocator, side = guard(one_block(policy)), SideStream(cuda, kind)
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("b"):
        with side.current():
            read_on(reader, side, address)
        if dropped == "in its tick":
            message.clear()
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    assert waits(allocator) == 0
    return reader.saw_sevens()


@pytest.mark.parametrize("on_a_worker", [False, True])
@pytest.mark.parametrize("kind", NON_BLOCKING)
@race
def test_a_stream_that_a_reader_made_and_passes_by_handle(cuda, guard, kind, on_a_worker):
    graph, stream, reader = Graph("ab"), cuda.stream(), Reader(cuda)
    allocator = guard(one_block("fence"))
    with graph.tick("b"):
        side = SideStream(cuda, kind)
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("b"):
        if not on_a_worker:
            read_on(reader, side, address)
    if on_a_worker:
        on_a_new_thread(lambda: read_on(reader, side, address))
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    assert waits(allocator) == 0
    return reader.saw_sevens()


@race
def test_a_stream_that_a_reader_made_in_its_constructor(cuda, guard):
    graph, stream, reader = Graph("ab"), cuda.stream(), Reader(cuda)
    allocator, side = guard(one_block("fence")), SideStream(cuda, "CuPy")
    graph._pipeline.tie(1, _core.stream_made(side.ptr, 0, False))
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("b"):
        read_on(reader, side, address)
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    return reader.saw_sevens()


@race
def test_an_operators_stream_can_be_made_to_follow_the_current_one(cuda, guard):
    side, stream = SideStream(cuda, "CuPy"), cuda.stream()
    buffer = sevens(cuda, pool(), stream)
    soon(cuda.stall(side))
    cuda.fill(buffer.ptr, 9, SIZE, side)
    if guard.on:
        _core.follow_stream(stream.ptr, side.ptr, 0)
    return cuda.read(buffer.ptr, 1, stream) == b"\x09"


@race
def test_a_handle_from_cupys_runtime_module(cuda, guard, cupy):
    graph, stream, reader = Graph("ab"), cuda.stream(), Reader(cuda)
    allocator = guard(one_block("fence"))
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("b"):
        reader.stream = cupy.cuda.runtime.streamCreateWithFlags(1)
        reader.read(address)
        cupy.cuda.runtime.streamDestroy(reader.stream)
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    return reader.saw_sevens()


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("kind", ["CuPy", "blocking CuPy", "external CuPy"])
@race
def test_a_stream_that_is_destroyed_before_the_block_is_freed(cuda, guard, kind, policy):
    graph, stream, reader = Graph("ab"), cuda.stream(False), Reader(cuda)
    allocator = guard(one_block(policy))
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("b"):
        for turn in range(3):  # a later stream may get the same handle
            side = SideStream(cuda, kind)
            with side.current():
                if turn == 0:
                    read_on(reader, side, address)
            del side
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    return reader.saw_sevens()


@pytest.mark.parametrize("lives", [True, False])
@pytest.mark.parametrize("kind", ["CuPy", "blocking CuPy"])
@race
def test_a_buffer_that_is_used_by_its_address_in_its_own_tick(cuda, guard, kind, lives):
    graph, stream, reader = Graph("ab"), cuda.stream(False), Reader(cuda)
    allocator = guard(one_block("fence"))
    with graph.tick("a", stream):
        buffer, side = sevens(cuda, allocator, stream), SideStream(cuda, kind)
        with side.current():
            read_on(reader, side, buffer.ptr)
        if not lives:
            del side
            SideStream(cuda, "CuPy")  # at which the one that has ended is forgotten
        del buffer
        overwrite(cuda, allocator, stream)
    return reader.saw_sevens()


@race
def test_pytorchs_stream_lasts_into_another_operators_tick(cuda, guard, cuda_torch):
    graph, stream, reader = Graph("ab z"), cuda.stream(), Reader(cuda)
    allocator, side = guard(one_block("fence")), cuda_torch.cuda.Stream()
    with graph.tick("z"):
        cuda_torch.cuda.set_stream(side)
    reader.stream = side.cuda_stream
    with graph.tick("a", stream):
        buffer = sevens(cuda, allocator, stream)
        message = [buffer._export(True)]
    with graph.tick("b"):
        reader.read(buffer.ptr)
    del buffer
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    return reader.saw_sevens()


EXPORTS = {
    "from_dlpack": lambda cupy, buffer: cupy.from_dlpack(buffer),
    "asarray": lambda cupy, buffer: cupy.asarray(buffer),
    "array": lambda cupy, buffer: buffer.array(),
}


@pytest.mark.parametrize("when", ["before", "inside"])
@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("kind", KINDS)
@race
def test_a_stream_that_was_current_on_a_thread_that_exported(cuda, guard, cupy, kind, export, when):
    allocator, stream, reader = guard(manager(most="64KB")), cuda.stream(False), Reader(cuda)
    buffer, side, arrays = sevens(cuda, allocator, stream), SideStream(cuda, kind), []

    def read(buffer=buffer):
        arrays.append(when == "before" and EXPORTS[export](cupy, buffer))
        with side.current():
            arrays.append(when == "inside" and EXPORTS[export](cupy, buffer))
            read_on(reader, side, buffer.ptr)

    on_a_new_thread(read)
    del read, buffer
    arrays.clear()
    overwrite(cuda, allocator, stream)
    assert waits(allocator) == 0
    return reader.saw_sevens()


@pytest.mark.parametrize("is_last", [True, False])
@pytest.mark.parametrize("kind", NON_BLOCKING)
@race
def test_a_worker_that_was_handed_an_array_and_drops_it(cuda, guard, kind, is_last):
    allocator, stream, reader = guard(pool("64KB")), cuda.stream(), Reader(cuda)
    held = [sevens(cuda, allocator, stream)]
    address, queue = held[0].ptr, [held[0].array()]

    def work():
        side = SideStream(cuda, kind)
        with side.current():
            read_on(reader, side, address)
        queue.clear()

    if is_last:
        held.clear()
    on_a_new_thread(work)
    held.clear()
    overwrite(cuda, allocator, stream)
    return reader.saw_sevens()


def in_an_executor(work):
    with ThreadPoolExecutor(1) as executor:
        executor.submit(lambda: None).result()  # so that its thread is older than this work
        executor.submit(work).result()


@pytest.mark.parametrize("is_current", [True, False])
@pytest.mark.parametrize("hand_over", [on_a_new_thread, in_an_executor])
@pytest.mark.parametrize("kind", NON_BLOCKING)
@race
def test_a_worker_that_a_tick_hands_its_work_to(cuda, guard, kind, hand_over, is_current):
    graph, stream, reader = Graph("ab"), cuda.stream(), Reader(cuda)
    allocator = guard(one_block("fence"))
    message, address = send(cuda, graph, allocator, stream)

    def work():
        side = SideStream(cuda, kind)
        with side.current() if is_current else contextlib.nullcontext():
            read_on(reader, side, address)

    with graph.tick("b"):
        hand_over(work)
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    return reader.saw_sevens()


@pytest.mark.parametrize("kind", NON_BLOCKING)
@race
def test_a_worker_that_stays_on_its_stream_and_is_fed_by_a_queue(cuda, guard, kind):
    graph, stream, reader, frames = Graph("ab"), cuda.stream(), Reader(cuda), queue.Queue()
    allocator = guard(one_block("fence"))

    def work():
        side = SideStream(cuda, kind)
        with side.current():
            frames.get(), frames.task_done()
            read_on(reader, side, frames.get())
            frames.task_done(), frames.get()

    threading.Thread(target=work, daemon=True).start()
    frames.put("ready"), frames.join()
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("b"):
        frames.put(address), frames.join()
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    frames.put("stop")
    return reader.saw_sevens()


@race
def test_a_thread_that_views_pinned_memory_with_numpy(cuda, guard):
    allocator, reader = guard(manager("pinned", "64KB")), Reader(cuda)
    held, has_sent, is_done = [], threading.Event(), threading.Event()

    def upload():
        has_sent.wait()
        held.append(np.asarray(held[0]))
        side = SideStream(cuda, "CuPy")
        with side.current():
            read_on(reader, side, held[0].ptr)
        is_done.set()

    threading.Thread(target=upload).start()
    held.append(sevens(cuda, allocator, None, memory="pinned"))
    has_sent.set(), is_done.wait()
    held.clear()
    soon(reader.release)
    cuda.host_write(allocator.empty(SIZE, memory="pinned").ptr, 9, SIZE)
    return reader.saw_sevens()


@race
def test_a_worker_that_a_script_hands_an_array_which_it_keeps(cuda, guard):
    allocator, stream, reader = guard(pool("64KB")), cuda.stream(), Reader(cuda)
    held = [sevens(cuda, allocator, stream).array()]

    def work():
        side = SideStream(cuda, "CuPy")
        with side.current():
            read_on(reader, side, held[0].data.ptr)

    in_an_executor(work)
    held.clear()
    overwrite(cuda, allocator, stream)
    return reader.saw_sevens()


@pytest.mark.parametrize("how", ["a reader started it", "it collects garbage"])
def test_a_background_threads_busy_stream_holds_up_no_frame(cuda, how):
    graph, stream, allocator, busy = Graph("ab"), cuda.stream(), one_block("fence"), []

    def stay_busy():
        busy.append(side := SideStream(cuda, "CuPy"))
        with side.current():
            busy.append(cuda.stall(side))
            gc.collect()

    if how == "a reader started it":
        with graph.tick("b"):
            on_a_new_thread(stay_busy)
    else:
        has_garbage = threading.Event()
        thread = threading.Thread(target=lambda: (has_garbage.wait(), stay_busy()))
        thread.start()
        cycle = send(cuda, graph, allocator, stream)[0]
        cycle.append(cycle)
        del cycle
        has_garbage.set(), thread.join()
    for _ in range(3):
        with graph.tick("a", stream):
            message = [allocator.empty(SIZE, stream=stream).__dlpack__(stream=-1)]
        with graph.tick("b"):
            message.clear()
        assert cuda.runs_dry(stream)
    busy[-1]()


@pytest.mark.simulated
def test_making_a_stream_keeps_no_callers_buffer():
    source = """
        import gc, cupy, holopool

        def work():
            buffer = pool.empty("6MB")
            cupy.cuda.Stream(non_blocking=True)

        gc.disable()
        pool = holopool.Pool(max_memory="8MB")
        work(), work()
    """
    script(source, runtime="simulated")


def test_a_stream_that_use_made_current_is_forgotten_as_cupy_forgets_it(sim, cupy):
    def work():
        first = cupy.cuda.Stream(non_blocking=True).use()
        with cupy.cuda.Stream():
            pass
        del first
        return cupy.asarray(pool().empty(8)).size

    assert on_a_new_thread(work) == 8


def test_an_external_stream_may_be_destroyed_before_its_thread_ends(sim, cuda_torch):
    def work():
        stream = sim.stream(blocking=False)
        cuda_torch.cuda.set_stream(cuda_torch.cuda.ExternalStream(stream.ptr))
        stream.destroy()

    pool()
    on_a_new_thread(work)
    sim.runs_dry(sim.stream()), time.sleep(0.01)
    assert sim.take_violations() == []


def test_a_blocking_stream_that_no_library_made_is_asked_about_once(sim, cupy):
    allocator, stream = pool(), sim.stream()
    external = cupy.cuda.ExternalStream(stream.ptr)
    for _ in range(3):
        sim.take_counts()
        allocator.empty(SIZE).__dlpack__(stream=stream.ptr)
        with external:
            pass
    calls = sim.take_counts()
    assert (calls["cudaStreamGetFlags"], calls["cudaStreamGetId"]) == (0, 1)


@race
def test_a_thread_that_frees_an_address(cuda, guard):
    allocator, reader = guard(pool("64KB")), Reader(cuda)

    def work():
        address, side = allocator.allocate(SIZE), SideStream(cuda, "CuPy")
        cuda.fill(address, 7, SIZE, side)
        with side.current():
            read_on(reader, side, address)
        allocator.free(address)

    on_a_new_thread(work)
    overwrite(cuda, allocator, cuda.stream(False))
    return reader.saw_sevens()


@race
def test_a_blocking_stream_that_ended_with_no_event_and_was_forgotten(cuda, guard, cuda_torch):
    graph, stream, reader = Graph("ab"), cuda.stream(False), Reader(cuda, blocking=True)
    allocator = guard(one_block("pipeline"))
    message, address = send(cuda, graph, allocator, stream)

    def work():  # an external stream is not touched as its thread ends
        cuda_torch.cuda.set_stream(cuda_torch.cuda.ExternalStream(reader.stream.ptr))
        reader.read(address)

    with graph.tick("b"):
        on_a_new_thread(work)
        time.sleep(0.05)  # the OS thread outlives its join
        SideStream(cuda, "CuPy")  # at which the other is forgotten
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    return reader.saw_sevens()


@race
def test_an_operator_that_receives_a_block_from_outside_the_graph(cuda, guard):
    graph, stream, reader = Graph("z"), cuda.stream(), Reader(cuda)
    allocator, side = guard(one_block("fence")), SideStream(cuda, "CuPy")
    buffer = sevens(cuda, allocator, stream)
    with graph.tick("z"), side.current():
        hold = _core.add_hold(buffer.ptr, False)
        read_on(reader, side, buffer.ptr)
        del hold
    del buffer
    overwrite(cuda, allocator, stream)
    return reader.saw_sevens()


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("kind", NON_BLOCKING)
@race
def test_a_stream_that_is_only_named_to_an_export(cuda, guard, kind, policy):
    allocator, stream, reader = guard(one_block(policy)), cuda.stream(), Reader(cuda)
    buffer, side = sevens(cuda, allocator, stream), SideStream(cuda, kind)
    capsule = buffer.__dlpack__(stream=side.ptr)
    read_on(reader, side, buffer.ptr)
    del buffer, capsule
    overwrite(cuda, allocator, stream)
    assert waits(allocator) == 0
    return reader.saw_sevens()


@pytest.mark.parametrize("is_destroyed", [False, True])
@race
def test_a_named_stream_that_no_library_told_us_of_is_never_touched_again(
    cuda, guard, is_destroyed
):
    allocator, stream, reader = guard(pool("64KB")), cuda.stream(), Reader(cuda)
    buffer = sevens(cuda, allocator, stream)
    capsule = buffer.__dlpack__(stream=reader.stream.ptr)
    reader.read(buffer.ptr)
    if is_destroyed:
        reader.stream.destroy()
    del buffer, capsule
    if guard.on:
        soon(reader.release)
    overwrite(cuda, allocator, stream)
    return reader.saw_sevens()


@race
def test_a_declared_handle_may_be_destroyed_by_cupy_first(cuda, guard):
    allocator, stream, reader = guard(pool("64KB")), cuda.stream(), Reader(cuda)
    buffer, side = sevens(cuda, allocator, stream), SideStream(cuda, "CuPy")
    read_on(reader, side, buffer.ptr)
    holopool.record_stream(buffer, side.ptr)
    del side
    del buffer
    overwrite(cuda, allocator, stream)
    return reader.saw_sevens()


@pytest.mark.simulated
@race
def test_a_reader_with_hundreds_of_streams(cuda, guard):
    graph, stream, reader = Graph("ab"), cuda.stream(), Reader(cuda)
    allocator = guard(one_block("fence"))
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("b"):
        sides = [SideStream(cuda, "CuPy") for _ in range(400)]
        read_on(reader, sides[0], address)
    cuda.take_events()
    message.clear()
    assert cuda.take_events().total() < 300
    if guard.on:
        soon(reader.release)
    next_frame(cuda, graph, allocator, stream)
    return reader.saw_sevens()


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("kind", NON_BLOCKING)
@pytest.mark.parametrize("whose", ["the script's", "another branch's", "another thread's"])
def test_an_unrelated_busy_stream_holds_up_no_frame(cuda, whose, kind, policy):
    graph, stream, allocator, releases = Graph("ab z"), cuda.stream(), one_block(policy), []

    def stay_busy():
        releases.append(busy := SideStream(cuda, kind))
        with busy.current():
            releases.append(cuda.stall(busy))

    own = SideStream(cuda, kind)
    if whose == "another branch's":
        with graph.tick("z"):
            stay_busy()
    else:
        stay_busy() if whose == "the script's" else on_a_new_thread(stay_busy)
    for _ in range(10):
        with graph.tick("a", stream):
            message = [allocator.empty(SIZE, stream=stream).__dlpack__(stream=-1)]
        with graph.tick("b"), own.current():
            pass
        message.clear()
        allocator.empty(SIZE, stream=stream).array()
        assert cuda.runs_dry(stream)
    releases[-1]()


def test_a_long_wait_names_the_operator_whose_stream_is_busy(cuda, caplog):
    graph, stream = Graph("ab"), cuda.stream()
    allocator = one_block("fence", wait_timeout=0.01)
    message, _ = send(cuda, graph, allocator, stream)
    with graph.tick("b"):
        busy = SideStream(cuda, "CuPy")
        threading.Timer(0.3, cuda.stall(busy)).start()
    message.clear()
    allocator.empty(SIZE)
    assert "A stream of 'b' is busy" in caplog.text
    assert "make it and use it outside that operator's constructor and ticks" in caplog.text


def frames_with_a_stream_each(sim, graph, allocator, stream, table, kind, count):
    for _ in range(count):
        with graph.tick("a", stream):
            frame = allocator.empty(SIZE, stream=stream)
        with graph.tick("b"), (side := SideStream(sim, kind)).current():
            frame.__dlpack__(stream=side.ptr), table.__dlpack__(stream=side.ptr)
        del frame, side


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("kind", ["CuPy", "blocking CuPy", "external CuPy", "PyTorch"])
def test_a_stream_for_each_frame_costs_the_same_late_as_early(sim, kind, policy):
    graph, allocator, costs = Graph("ab"), pool("512KB", unknown_readers=policy), []
    stream, table = sim.stream(), allocator.empty(KB)
    for _ in range(4):
        sim.take_counts()
        frames_with_a_stream_each(sim, graph, allocator, stream, table, kind, 150)
        calls = sim.take_counts()
        gc.collect(0)
        costs.append((calls["cudaEventRecord"], calls.total(), sim.library.simLiveObjects()))
    for early, late in zip(costs[1], costs[3], strict=True):
        assert late <= 1.2 * early + 50, costs


@pytest.mark.parametrize("name", ["StreamOrderedAllocator", "UnboundedAllocator"])
def test_a_blocking_stream_of_cupys_costs_no_more_calls_than_a_bare_handle(sim, name):
    graph, counts, side = Graph("ab"), [], SideStream(sim, "blocking CuPy")
    gc.collect(), time.sleep(0.1)  # earlier tests' graphs make each free ask about captures
    for enters_it in (False, True, False, True):
        allocator = engine(name)
        sim.configure()  # so that the simulator makes the same random choices in each round
        with graph.tick("b"), side.current():
            sim.take_counts()
        for _ in range(20):
            with graph.tick("a"):
                frame = allocator.empty(SIZE)
            with graph.tick("b"):
                if enters_it:
                    with side.current():
                        frame.__dlpack__(stream=side.ptr)
                else:
                    _core.make_follow(frame.ptr, side.ptr), frame.__dlpack__(stream=-1)
            del frame
            sim.synchronize()
        calls = sim.take_counts()
        counts.append(
            {it: calls[it] for it in calls if it not in ("cudaGetDevice", "cudaEventQuery")}
        )
    assert counts[2] == counts[3]


def test_a_stream_from_a_cpp_constructor_is_tied_to_the_operators_of_its_library(sim):
    """No C++ operator can be built here, so an object of the library's own class stands for one."""

    def reads_its_own_frame(is_tied):
        calls, graph, allocator = NativeCalls(), Graph("ab"), one_block("fence")
        reader, copy = calls.make("reader"), sim.device_memory(SIZE)
        stream = calls.make("stream_of", reader)
        if is_tied:
            _core.tie_streams_made_for(reader, graph._pipeline, 1)
        own = sim.stream()
        message, address = send(sim, graph, allocator, own)
        sim.synchronize()
        with graph.tick("b"):
            release = sim.stall(stream)
            sim.copy(copy, address, SIZE, stream)
        message.clear()
        next_frame(sim, graph, allocator, own)
        sim.runs_dry(own), release(), sim.synchronize()
        calls.end("destroy_reader", reader)
        return not sim.take_violations() and set(sim.read(copy, SIZE)) == {7}

    assert not reads_its_own_frame(is_tied=False)
    assert reads_its_own_frame(is_tied=True)
