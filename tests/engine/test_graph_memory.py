"""What is allocated or freed during a capture lives as long as the graph, and no longer."""

import contextlib
import ctypes
import threading

import pytest

from holopool import OutOfMemoryError
from simulator import build
from simulator.runtime import GLOBAL_CAPTURE, THREAD_LOCAL_CAPTURE
from support.allocators import (
    KB,
    contents,
    engine,
    eventually,
    manager,
    on_a_new_thread,
    pool,
    soon,
)
from support.races import SIZE, Reader, overwrite, race, sevens
from support.side_streams import SideStream

pytestmark = pytest.mark.filterwarnings("ignore:ExternalStream is deprecated")


def in_use(allocator):
    return allocator.stats().in_use


@contextlib.contextmanager
def cupy_capture(stream, mode=None):
    """Gives a list, which has the graph at the end."""
    graphs = []
    with stream:
        stream.begin_capture(mode)
        try:
            yield graphs
        finally:
            graphs.append(stream.end_capture())


ALLOCATORS = {
    "stream ordered": lambda: pool(),
    "RMM": lambda: engine("RMMAllocator"),
    "blocks": lambda: engine("BlockMemoryPool", storage_type=1, block_size=SIZE, num_blocks=3),
    "unbounded": lambda: engine("UnboundedAllocator"),
    "direct": lambda: manager(strategy="direct"),
}


@pytest.mark.parametrize("how", ["allocated", "freed", "declared", "filled", "freed by address"])
@pytest.mark.parametrize("name", ALLOCATORS)
@race
def test_a_graphs_block_is_not_handed_out_while_the_graph_lives(cuda, guard, name, how):
    allocator, stream, other = guard(ALLOCATORS[name]()), cuda.stream(False), cuda.stream(False)
    if how == "freed by address":
        address = allocator.allocate(SIZE)
    elif how != "allocated":
        buffer = allocator.empty(SIZE, stream=stream if how == "freed" else other)
    with cuda.capture(stream) as graph:
        if how == "allocated":
            buffer = allocator.empty(SIZE, stream=stream)
        if how == "filled":
            allocator.fill(buffer, 9, stream=stream)
        else:
            cuda.fill(address if how == "freed by address" else buffer.ptr, 9, SIZE, stream)
        if how == "declared":
            buffer.record_stream(stream)
        elif how == "freed":
            buffer.free()
        elif how == "freed by address":
            (allocator.free_async if guard.on else lambda *_: None)(address, stream)
    buffer = None
    cuda.synchronize()
    frame, reader = sevens(cuda, allocator, other), Reader(cuda)
    reader.read(frame.ptr)
    graph.launch(stream)
    cuda.runs_dry(stream)
    is_right = reader.saw_sevens()
    del frame
    graph.destroy()
    assert not guard.on or eventually(lambda: in_use(allocator) == 0)
    return is_right


@race
def test_a_graph_gets_no_memory_that_still_has_work_on_it(cuda, guard):
    allocator, reader, launcher = guard(pool("128KB")), Reader(cuda), cuda.stream(False)
    capturing, frame = cuda.stream(False), sevens(cuda, allocator, reader.stream)
    allocator.empty(SIZE, stream=launcher) if guard.on else None
    cuda.synchronize()
    reader.read(frame.ptr)
    del frame
    with cuda.capture(capturing) as graph:
        cuda.fill(allocator.empty(SIZE, stream=capturing).ptr, 9, SIZE, capturing)
    graph.launch(launcher)
    cuda.runs_dry(launcher)
    return reader.saw_sevens()


def test_a_full_pool_waits_for_finished_memory_during_a_capture(cuda):
    allocator, reader, capturing = pool("64KB"), Reader(cuda), cuda.stream(False)
    reader.read(sevens(cuda, allocator, reader.stream).ptr)
    allocator.empty(SIZE, stream=reader.stream)
    soon(reader.release)
    with cuda.capture(capturing):
        allocator.empty(SIZE, stream=capturing)
    assert allocator.stats().waits == 1


@pytest.mark.parametrize("mode", [GLOBAL_CAPTURE, THREAD_LOCAL_CAPTURE])
@pytest.mark.parametrize("non_blocking", [True, False])
@pytest.mark.parametrize("name", ["stream ordered", "RMM", "unbounded"])
def test_cupys_temporaries_serve_a_hundred_launches_beside_other_traffic(
    cuda, cupy, name, non_blocking, mode
):
    allocator, stream = ALLOCATORS[name](), cupy.cuda.Stream(non_blocking=non_blocking)
    total, other = cupy.zeros(4096, "int32"), cupy.cuda.Stream(non_blocking=True)
    total += (total + 1) * 2 - (total + total + 2)  # so that its kernels are loaded
    cuda.synchronize()
    with allocator.use_for_cupy(), cupy_capture(stream, mode) as graphs:
        for _ in range(10):
            total += (total + 1) * 2 - (total + total + 1)
    assert 0 < in_use(allocator) <= 4 * total.nbytes  # the capture reused its own
    for turn in range(100):
        graphs[0].launch(stream)
        with other, allocator.use_for_cupy():
            traffic = cupy.full(4096, turn, "int32")
        assert turn % 25 or (traffic.get(other) == turn).all()
    del traffic
    stream.synchronize()
    assert (total.get() == 1000).all()
    graphs.clear()
    assert eventually(lambda: in_use(allocator) == 0)


def test_a_temporary_is_not_reused_by_another_capture_or_after_another_stream_had_it(cuda, cupy):
    allocator, stream, branch = pool(), cupy.cuda.Stream(), cupy.cuda.Stream()
    with cupy_capture(stream) as first:
        reused = {allocator.empty(SIZE, stream=stream).ptr for _ in range(3)}
    with cupy_capture(stream) as second:
        shared = allocator.empty(SIZE, stream=stream)
        branch.wait_event(stream.record())
        with branch:
            cuda.fill(address := shared.ptr, 1, SIZE, branch)
        del shared
        later = allocator.empty(SIZE, stream=stream).ptr
        stream.wait_event(branch.record())
    assert len(reused) == 1
    assert len({*reused, address, later}) == 3
    del first, second


def test_a_branchs_stream_may_be_dropped_during_the_capture(sim, cupy):
    allocator, stream = pool(), cupy.cuda.Stream()
    release = sim.stall(sim.stream(blocking=False))
    sim.take_counts()
    with cupy_capture(stream):
        branch = cupy.cuda.Stream(non_blocking=True)
        branch.wait_event(stream.record())
        with branch:
            allocator.zeros(SIZE, stream=branch).array()
        stream.wait_event(branch.record())
        del branch
    assert sim.take_counts()["cudaFree"] == 0
    release()


def test_a_request_with_no_stream_belongs_to_its_threads_capture(cuda, cupy):
    allocator, stream = pool(), cupy.cuda.Stream()
    with cupy_capture(stream) as graphs:
        buffer = allocator.empty(SIZE)
        on_a_new_thread(lambda: allocator.empty(3 * SIZE))
    del buffer
    assert in_use(allocator) == SIZE
    graphs.clear()
    assert eventually(lambda: in_use(allocator) == 0)


def test_an_array_that_is_dropped_during_a_capture_on_its_stream_is_the_graphs(cuda, cupy):
    allocator, stream = pool(), cupy.cuda.Stream()
    with stream:
        dropped, kept = (cupy.from_dlpack(allocator.empty(size)) for size in (SIZE, 2 * SIZE))
    with cupy_capture(stream) as graphs:
        del dropped
    del kept  # an app may keep a graph for each address that its pool gives out
    assert in_use(allocator) == SIZE
    graphs.clear()
    assert eventually(lambda: in_use(allocator) == 0)


def test_pytorchs_capture_needs_no_private_pool(cuda, cuda_torch):
    allocator, graph = pool(), cuda_torch.cuda.CUDAGraph()
    result = allocator.zeros(SIZE)
    with cuda_torch.cuda.stream(stream := cuda_torch.cuda.Stream()):
        graph.capture_begin()
        temporary = allocator.empty(SIZE)
        allocator.fill(temporary, 5, stream=stream)
        allocator.copy(result, temporary, stream=stream)
        graph.capture_end()
        del temporary
        graph.replay()
    cuda.synchronize()
    assert (set(contents(allocator, result)), in_use(allocator)) == ({5}, 2 * SIZE)
    del graph
    assert eventually(lambda: in_use(allocator) == SIZE)


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize("kept_past_the_capture", [False, True])
def test_an_app_that_captures_on_every_frame_runs_in_a_pool_of_one_block(
    cuda, blocking, kept_past_the_capture
):
    allocator, stream, result = pool("64KB"), cuda.stream(blocking), pool().empty(SIZE)
    for frame in range(20):
        with cuda.capture(stream) as graph:
            kept = [allocator.zeros(SIZE, stream=stream)]
            kept.append(kept[0].__dlpack__(stream=stream.ptr))
            allocator.fill(kept[0], frame, stream=stream)
            cuda.copy(result.ptr, kept[0].ptr, SIZE, stream)
            if not kept_past_the_capture:
                kept.clear()
        graph.launch(stream)
        kept.clear()
        graph.destroy()
        assert cuda.read(result.ptr, 1, stream) == bytes([frame])


def test_a_graphs_blocks_count_against_the_cap_and_outlive_their_pool(cuda):
    allocator, stream = manager(most="64KB", wait_timeout=0.1), cuda.stream()
    with cuda.capture(stream) as graph:
        address = allocator.share("model").zeros(SIZE, stream=stream).ptr
    with pytest.raises(OutOfMemoryError, match="after waiting") as caught:
        allocator.empty(SIZE)
    assert caught.value.holders == {"model": SIZE}
    observer = allocator._heap.observer()
    allocator.close()
    del allocator, caught
    graph.launch(stream)
    assert set(cuda.read(address, SIZE, stream)) == {0}
    graph.destroy()
    assert eventually(lambda: observer.snapshot()["subheaps"][0]["reserved"] == 0)


@race
def test_a_graph_that_reads_a_buffer_comes_after_its_earlier_work(cuda, guard):
    allocator, producer, stream = pool(), cuda.stream(False), cuda.stream(False)
    source, result = sevens(cuda, allocator, producer), allocator.empty(SIZE)
    release = cuda.stall(producer)
    cuda.fill(source.ptr, 9, SIZE, producer)
    with cuda.capture(stream) as graph:
        if guard.on:
            soon(release)
            source.__dlpack__(stream=stream.ptr)
        cuda.copy(result.ptr, source.ptr, SIZE, stream)
    graph.launch(stream)
    seen = cuda.read(result.ptr, 1, stream)
    release()
    return seen == b"\x09"


def test_an_export_to_another_branch_of_a_graph_is_ordered_in_the_graph(sim, cupy):
    allocator, stream, branch = pool(), cupy.cuda.Stream(), cupy.cuda.Stream()
    result = allocator.empty(SIZE)
    with cupy_capture(stream) as graphs:
        branch.wait_event(stream.record())
        source = allocator.empty(SIZE, stream=stream)
        sim.fill(source.ptr, 9, SIZE, stream)
        allocator.copy(result, source, stream=branch)
        stream.wait_event(branch.record())
    graphs[0].launch(stream)
    assert sim.read(result.ptr, 1, stream) == b"\x09"


@pytest.mark.parametrize("export", ["asarray", "from_dlpack"])
def test_cupy_takes_a_buffer_during_its_streams_capture(cuda, cupy, export):
    allocator, stream = pool(), cupy.cuda.Stream()
    before = allocator.zeros(16, stream=stream)
    cupy.add(cupy.zeros(16, "uint8"), 1)
    with cupy_capture(stream) as graphs:
        during = allocator.zeros(16, stream=stream)
        arrays = [getattr(cupy, export)(each) for each in (before, during)]
        cupy.add(arrays[1], 1, out=arrays[0])
    graphs[0].launch(stream)
    assert arrays[0].get(stream).tolist() == [1] * 16


@pytest.mark.parametrize("kind", ["CuPy", "blocking CuPy"])
@race
def test_work_from_before_a_capture_is_waited_for_during_it(cuda, guard, cupy, kind):
    allocator, writer, reader = guard(pool("64KB")), cuda.stream(False), Reader(cuda)
    reader.stream = stream = SideStream(cuda, kind).current()
    buffer = sevens(cuda, allocator, stream)
    reader.read(buffer.ptr)
    with cupy_capture(stream) as graphs:
        buffer.free()
    graphs.clear()
    overwrite(cuda, allocator, writer)
    return reader.saw_sevens()


def test_a_full_pool_serves_a_capture_on_a_blocking_stream(cuda, cupy):
    """Its one block needs a fence, which could not be raised once the capture had begun."""
    allocator = engine("BlockMemoryPool", storage_type=1, block_size=SIZE, num_blocks=1)
    stream = cupy.cuda.Stream()
    allocator.empty(SIZE)
    with cupy_capture(stream):
        assert allocator.empty(SIZE, stream=stream).nbytes == SIZE


def test_a_request_outwaits_another_threads_long_capture(cuda, cupy):
    allocator, stream = pool("64KB"), cupy.cuda.Stream()
    held, has_begun = [allocator.empty(SIZE)], threading.Event()

    def capture():
        with cupy_capture(stream, THREAD_LOCAL_CAPTURE):
            has_begun.set()
            threading.Event().wait(1.3)

    thread = threading.Thread(target=capture)
    thread.start()
    has_begun.wait()
    held.clear()
    allocator.empty(SIZE)
    thread.join()
    assert allocator.stats().waits == 1


def test_a_fence_that_a_capture_put_off_is_raised_as_it_ends(cuda, cupy):
    allocator, stream = pool("128KB"), cupy.cuda.Stream()
    buffer = allocator.empty(SIZE)
    with cupy_capture(stream):
        del buffer
        on_a_new_thread(lambda: allocator.allocate(KB))
        assert allocator._heap.snapshot(False)["fences"] == 0
    assert allocator._heap.snapshot(False)["fences"] == 1


_CAPTURING_LIBRARY = """
#include <sched.h>
extern "C" {
int cudaStreamBeginCapture(void*, int), cudaStreamEndCapture(void*, void**);
int cudaGraphDestroy(void*);
int begin(void* stream) { return cudaStreamBeginCapture(stream, 1); }
int end(void* stream, void** graph) { return cudaStreamEndCapture(stream, graph); }
int broken_captures(void* stream, volatile int* stop, int* count) {
  int broken = 0;
  for (void* graph; !*stop; ++*count, sched_yield()) {
    if (cudaStreamBeginCapture(stream, 1) | cudaStreamEndCapture(stream, &graph)) ++broken;
    else cudaGraphDestroy(graph);
  }
  return broken;
}
}"""


def capturing_library():
    """A library that captures as InferenceOp's does, through the shared runtime."""

    def make(target):
        source = target.with_name("captures.cpp")
        source.write_text(_CAPTURING_LIBRARY)
        build.run(build.CXX, "-shared", "-fPIC", source, "-o", target)

    return ctypes.CDLL(str(build.built_once("libcaptures.so", [_CAPTURING_LIBRARY], make)))


@contextlib.contextmanager
def cpp_capture(stream, _):
    library, handle, graph = capturing_library(), ctypes.c_void_p(stream.ptr), ctypes.c_void_p()
    library.begin(handle)
    yield
    if library.end(handle, ctypes.byref(graph)):
        raise RuntimeError("the capture was broken")
    ctypes.CDLL(None).cudaGraphDestroy(graph)


def captures_in_cpp(cuda, _):
    library, stream = capturing_library(), cuda.stream()
    return lambda stop, count: library.broken_captures(
        ctypes.c_void_p(stream.ptr), ctypes.byref(stop), ctypes.byref(count)
    )


def captures_in_cupy(_, cupy):
    def broken_captures(stop, count):
        stream, broken = cupy.cuda.Stream(), 0
        while not stop:
            count.value += 1
            try:
                stream.begin_capture(THREAD_LOCAL_CAPTURE), stream.end_capture()
            except RuntimeError:
                broken += 1
        return broken

    return broken_captures


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("capturer", [captures_in_cpp, captures_in_cupy])
def test_fences_break_none_of_a_stream_of_captures(cuda, cupy, capturer, threads):
    loops = [capturer(cuda, cupy) for _ in range(threads)]
    allocator, stop, count, broken = pool("64KB"), ctypes.c_int(), ctypes.c_int(), []
    workers = [
        threading.Thread(target=lambda loop=loop: broken.append(loop(stop, count)))
        for loop in loops
    ]
    for worker in workers:
        worker.start()
    try:
        for _ in range(300):
            allocator.free(allocator.allocate(SIZE))
    finally:
        stop.value = 1
        for worker in workers:
            worker.join()
    assert broken == [0] * threads
    assert count.value > 0
    assert allocator._heap.snapshot()["fences"] >= 299


@pytest.mark.parametrize("is_first", ["the fence", "the capture"])
@pytest.mark.parametrize("by", [None, cupy_capture, cpp_capture])
def test_a_capture_cannot_begin_between_our_check_and_our_fence(sim, cupy, is_first, by):
    """Both threads are held at the worst moment, for as long as the other can move.

    A capture that nobody reports shows that the race can be lost.
    """
    capturing_library()
    allocator, stream, outcome = pool("64KB"), cupy.cuda.Stream(), []
    has_checked, is_about_to_begin, has_begun, has_fenced = (threading.Event() for _ in range(4))
    allocator.empty(SIZE)

    def capture():
        has_checked.wait(0.2 * (is_first == "the fence"))
        sim.before_next(
            "cudaStreamBeginCapture", lambda: (is_about_to_begin.set(), has_checked.wait(0.2))
        )
        try:
            with (by or sim.capture)(stream, THREAD_LOCAL_CAPTURE):
                has_begun.set(), has_fenced.wait(0.2)
            outcome.append("whole")
        except RuntimeError:
            outcome.append("broken")

    thread = threading.Thread(target=capture)
    thread.start()
    is_about_to_begin.wait(0.2 * (is_first == "the capture"))
    sim.before_next("cudaEventRecord", lambda: (has_checked.set(), has_begun.wait(0.2)))
    allocator.empty(SIZE)  # which succeeds either way
    has_fenced.set(), thread.join()
    assert outcome == ["whole" if by else "broken"]
    assert bool(sim.take_violations()) != bool(by)
