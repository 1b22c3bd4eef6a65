"""Graphs are captured, launched and destroyed as CUDA's documentation says."""

import ctypes
import threading

import pytest

from simulator import Pointer, Size, build
from simulator.runtime import Graph
from support.allocators import on_a_new_thread


@pytest.fixture
def stream(cupy):
    return cupy.cuda.Stream(non_blocking=True)


@pytest.fixture
def counts(cuda, cupy):
    array = cupy.zeros(4, "int32")
    array[:2] += 0  # a GPU may not load a kernel during a capture
    cuda.synchronize()
    return array


def test_a_graph_runs_at_each_launch_and_not_at_its_capture(cupy, stream, counts):
    with stream:
        stream.begin_capture()
        counts += 1
        copy = counts.copy()
        graph = stream.end_capture()
        assert counts.tolist() == [0] * 4
        for _ in range(3):
            graph.launch()
        del graph  # its launches still run
        assert copy.tolist() == [3] * 4


def test_two_launches_of_one_graph_never_overlap(cuda, cupy, stream, counts):
    with stream, cuda.capture(stream) as graph:
        counts += 1
    for each in (others := [cupy.cuda.Stream(non_blocking=True) for _ in range(5)]):
        graph.launch(each)
    others[-1].synchronize()
    assert counts.tolist() == [5] * 4


def forked(cuda, cupy, stream, first, second, joins=True):
    side = cupy.cuda.Stream(non_blocking=True)
    with stream, cuda.capture(stream) as graph:
        side.wait_event(stream.record())
        first += 1
        with side:
            second += 2
        if joins:
            stream.wait_event(side.record())
    return graph


def test_a_capture_can_fork_and_join(cuda, cupy, stream, counts):
    forked(cuda, cupy, stream, counts[:2], counts[2:]).launch(stream)
    assert counts.get(stream).tolist() == [1, 1, 2, 2]


def test_a_race_between_a_graphs_branches_is_reported(sim, cupy, stream, counts):
    forked(sim, cupy, stream, counts[:2], counts[1:3]).launch(stream)
    assert "unordered access" in sim.take_violations()[0]


def test_a_race_between_a_launch_and_another_stream_is_reported(sim, stream, counts):
    with stream, sim.capture(stream) as graph:
        counts += 1
    graph.launch(stream)
    sim.fill(counts.data.ptr, 0, 1, 0)
    assert "unordered access" in sim.take_violations()[0]


def test_a_branch_that_is_not_joined_fails_the_capture(sim, cupy, stream, counts):
    with pytest.raises(RuntimeError, match="EndCapture returned 904"):
        forked(sim, cupy, stream, counts[:2], counts[2:], joins=False)
    assert "not joined" in sim.take_violations()[0]


def test_a_capture_ends_on_the_thread_that_began_it(sim, stream):
    stream.begin_capture(mode=0)
    end = sim.library.cudaStreamEndCapture
    assert on_a_new_thread(lambda: end(Pointer(stream.ptr), ctypes.byref(Pointer()))) == 908
    assert "another thread" in sim.take_violations()[0]


@pytest.mark.parametrize("work", ["kernel", "fill"])
def test_a_launch_on_memory_that_was_freed_is_an_illegal_address(sim, cupy, stream, work):
    with cupy.cuda.using_allocator(None):
        temporary = cupy.empty(4, "int32")
        with stream, sim.capture(stream) as graph:
            temporary.fill(7) if work == "kernel" else sim.fill(temporary.data.ptr, 7, 4, stream)
        del temporary
        bystander = cupy.empty(4, "int32")  # which might be given the same address
    with pytest.raises(RuntimeError, match=r"700|IllegalAddress"):  # noqa: PT012, it may come late
        graph.launch(stream)
        bystander.get(stream)
    del bystander  # now, since a cudaFree in a later test could break its capture
    assert "was freed" in sim.take_violations()[0]


def test_a_host_callback_in_a_graph_runs_though_no_one_waits_for_its_stream(cuda, stream):
    calls = threading.Semaphore(0)
    callback = ctypes.CFUNCTYPE(None, Pointer)(lambda data: calls.release())
    with cuda.capture(stream) as graph:
        cuda.call("cudaLaunchHostFunc", Pointer(stream.ptr), callback, None)
    for _ in range(2):
        graph.launch(stream)
    assert calls.acquire(timeout=10)
    assert calls.acquire(timeout=10)
    cuda.synchronize()


def test_an_executable_takes_a_new_graph_of_the_same_shape_only(cuda, stream, counts):
    def fills(*values):
        with cuda.capture(stream) as graph:
            for value in values:
                cuda.fill(counts.data.ptr, value, 1, stream)
        return graph

    first, result = fills(1), (Size * 3)()
    first.launch(stream)
    for graph, status in ((fills(2), 0), (fills(3, 4), 910)):
        assert cuda.library.cudaGraphExecUpdate(first.executable, graph.handle, result) == status
    cuda.library.cudaGetLastError()
    first.launch(stream)
    assert counts.get(stream)[0] == 2


class UserObject:
    def __init__(self, cuda, in_destructor=lambda: None):
        self.cuda, self.handle, self._destroyed = cuda, Pointer(), threading.Event()

        def destroy(data):
            self.thread, self.result = threading.get_ident(), in_destructor()
            self._destroyed.set()

        self._destructor = ctypes.CFUNCTYPE(None, Pointer)(destroy)
        cuda.call("cudaUserObjectCreate", ctypes.byref(self.handle), None, self._destructor, 1, 1)

    def move_to_the_capture_on(self, stream):
        graph = Pointer()
        name = "cudaStreamGetCaptureInfo" + "_v3" * (build.cuda_major() == 12)
        status = ctypes.byref(ctypes.c_int())
        self.cuda.call(name, Pointer(stream.ptr), status, None, ctypes.byref(graph), *[None] * 3)
        self.cuda.call("cudaGraphRetainUserObject", graph, self.handle, 1, 1)

    def is_destroyed(self, within):
        return self._destroyed.wait(within)


def test_a_user_object_outlives_its_graph_clones_executables_and_launches(cuda, stream, counts):
    owned, clone = UserObject(cuda), Graph(cuda)
    with stream, cuda.capture(stream) as graph:
        owned.move_to_the_capture_on(stream)
        counts += 1
    cuda.call("cudaGraphClone", ctypes.byref(clone.handle), graph.handle)
    graph.destroy()
    assert not owned.is_destroyed(within=0.1)
    clone.launch(stream)  # before the stall, since it instantiates
    release = cuda.stall(stream)
    clone.launch(stream)
    clone.destroy()
    assert not owned.is_destroyed(within=0.1)
    release()
    assert owned.is_destroyed(within=10)
    assert owned.thread != threading.get_ident()
    assert counts.tolist() == [2] * 4  # the destructor is all that orders this read


def test_a_destructor_may_make_no_cuda_call(sim):
    owned = UserObject(sim, sim.library.cudaDeviceSynchronize)
    sim.call("cudaUserObjectRetain", owned.handle, 2)
    sim.call("cudaUserObjectRelease", owned.handle, 3)
    assert owned.is_destroyed(within=10)
    assert (owned.result, len(sim.take_violations())) == (800, 1)


def test_a_reference_that_was_moved_to_a_graph_cannot_be_released_again(sim, stream):
    owned = UserObject(sim)
    with sim.capture(stream) as graph:
        owned.move_to_the_capture_on(stream)
    assert sim.library.cudaUserObjectRelease(owned.handle, 1)
    assert "does not own" in sim.take_violations()[0]
    sim.call("cudaGraphReleaseUserObject", graph.handle, owned.handle, 1)
    assert owned.is_destroyed(within=10)


def test_random_numbers_in_a_graph_are_refused(sim, cupy, stream):
    dice = cupy.random.RandomState(0)
    with stream:
        dice.rand(4)  # so that the capture finds its memory in CuPy's cache
    with stream, sim.capture(stream), pytest.raises(NotImplementedError, match="in a graph"):
        dice.rand(4)


def test_a_dead_executable_is_reported(sim, stream):
    with sim.capture(stream) as graph:
        pass
    graph.launch(stream)
    executable = graph.executable
    graph.destroy()
    assert sim.library.cudaGraphLaunch(executable, Pointer(stream.ptr))
    assert "dead executable" in sim.take_violations()[0]
