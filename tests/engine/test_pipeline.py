"""The engine, told of a pipeline as plain data, reuses no block unordered."""

import contextlib

import pytest

from holopool._core import FirstWrite
from support.allocators import KB, manager, on_a_new_thread, pool, soon
from support.races import SIZE, Reader, race, sevens
from support.ticks import Graph, fences, next_frame, one_block, send


@pytest.mark.parametrize("dropped", ["in its tick", "after its tick", "further on"])
@pytest.mark.parametrize("policy", ["pipeline", "fence"])
@race
def test_a_readers_stream_is_waited_for_with_no_fence(cuda, guard, policy, dropped):
    graph = Graph("ab bc", {"known": policy == "fence"})
    allocator, stream, reader = guard(one_block(policy)), cuda.stream(), Reader(cuda)
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("b", reader.stream):
        reader.read(address)
        if dropped == "in its tick":
            message.clear()
    with graph.tick("c") if dropped == "further on" else contextlib.nullcontext():
        message.clear()
    next_frame(cuda, graph, allocator, stream)
    assert fences(allocator) == 0
    return reader.saw_sevens()


@race
def test_a_fence_is_joined_by_the_non_blocking_streams_that_were_given_out(cuda, guard):
    graph, stream, reader = Graph("ab"), cuda.stream(), Reader(cuda, blocking=False)
    allocator = guard(one_block("fence"))
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("b", reader.stream):
        reader.read(address)
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    return reader.saw_sevens()


@race
def test_a_tick_that_is_still_running_is_waited_for(cuda, guard):
    graph = Graph("ab")
    allocator, stream, reader = guard(one_block()), cuda.stream(), Reader(cuda)
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("b", reader.stream):
        reader.read(address)
        message.clear()
        on_a_new_thread(lambda: next_frame(cuda, graph, allocator, stream))
    return reader.saw_sevens()


@pytest.mark.parametrize("has_a_stream", [False, True])
@race
def test_work_on_the_legacy_stream_is_waited_for(cuda, guard, has_a_stream):
    graph, stream, other = Graph("ab"), cuda.stream(False), cuda.stream(False)
    allocator, reader = guard(one_block()), Reader(cuda)
    reader.stream = 0
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("b", *[other] * has_a_stream):
        reader.read(address)
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    assert fences(allocator) == 0
    return reader.saw_sevens()


@pytest.mark.parametrize(
    ("policy", "habits", "succeeds"),
    [
        ("fence", {"known": False}, True),
        ("fence", {}, False),
        ("fence", {"needs_blocking": True}, True),
        ("pipeline", {"watched": False}, True),
    ],
    ids=["unknown", "failed", "on a stream that does not suit it", "unwatched"],
)
@race
def test_a_private_stream_is_fenced_where_it_must_be(cuda, guard, policy, habits, succeeds):
    graph, stream, given = Graph("ab", {"known": True}, b=habits), cuda.stream(), cuda.stream(False)
    allocator, reader = guard(one_block(policy)), Reader(cuda, blocking=True)
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("b", given, succeeds=succeeds):
        reader.read(address)
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    return reader.saw_sevens()


@race
def test_metadata_carries_a_buffer_past_an_operator_that_forwards_nothing_else(cuda, guard):
    graph = Graph("ab bc", b={"known": True, "forwards": False})
    allocator, stream, reader = guard(one_block()), cuda.stream(), Reader(cuda)
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("c", reader.stream):
        reader.read(address)
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    return reader.saw_sevens()


@race
def test_a_reader_that_borrows_its_senders_stream_is_waited_for(cuda, guard):
    graph = Graph("ab sb", b={"borrows_streams": True})
    allocator, stream, reader = guard(one_block()), cuda.stream(), Reader(cuda)
    with graph.tick("s", reader.stream):
        pass
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("b"):
        reader.read(address)
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    return reader.saw_sevens()


@race
def test_a_message_that_left_during_the_tick_is_followed(cuda, guard):
    graph = Graph("ab", a={"sends_early": True})
    allocator, stream, reader = guard(one_block()), cuda.stream(), Reader(cuda)

    def read():
        with graph.tick("b", reader.stream):
            reader.read(buffer.ptr)

    with graph.tick("a", stream):
        buffer = sevens(cuda, allocator, stream)
        buffer.__dlpack__(stream=-1)
        on_a_new_thread(read)
        buffer.free()
    next_frame(cuda, graph, allocator, stream)
    return reader.saw_sevens()


@race
def test_an_operator_off_the_graph_is_waited_for_if_it_frees_the_block(cuda, guard):
    graph = Graph("a z")
    allocator, stream, reader = guard(one_block()), cuda.stream(), Reader(cuda)
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("z", reader.stream):
        reader.read(address)
        message.clear()
    next_frame(cuda, graph, allocator, stream)
    return reader.saw_sevens()


@race
def test_a_block_from_an_earlier_run_is_fenced(cuda, guard):
    allocator, stream, reader = guard(one_block()), cuda.stream(), Reader(cuda, blocking=True)
    message, address = send(cuda, Graph("ab"), allocator, stream)
    allocator._heap.stop(), allocator._heap.start()
    graph = Graph("ab")
    with graph.tick("b", reader.stream):
        reader.read(address)
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    return reader.saw_sevens()


@race
def test_an_old_end_does_not_stand_in_for_later_work_on_its_stream(cuda, guard):
    graph = Graph("ab")
    allocator, stream, reader = guard(one_block()), cuda.stream(), Reader(cuda)
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("b", reader.stream):
        pass
    reader.read(address)  # as a worker thread might
    message[0].record_stream(reader.stream)
    message.clear()
    next_frame(cuda, graph, allocator, stream)
    return reader.saw_sevens()


@pytest.mark.parametrize(
    ("first_write", "blocking", "waits"),
    [
        (FirstWrite.own_stream, False, 0),
        (FirstWrite.own_or_legacy_stream, True, 0),
        (FirstWrite.own_or_legacy_stream, False, 1),
        (FirstWrite.unknown, True, 1),
    ],
    ids=str,
)
@race
def test_a_known_operator_that_names_no_stream(cuda, guard, first_write, blocking, waits):
    graph = Graph("ab", {"known": True}, a={"first_write": first_write})
    allocator, stream, reader = guard(one_block("fence")), cuda.stream(blocking), Reader(cuda)
    message, address = send(cuda, graph, allocator, stream)
    with graph.tick("b", reader.stream):
        reader.read(address)
    message.clear()
    if waits and guard.on:
        soon(reader.release)
    writer = stream if first_write == FirstWrite.own_stream else 0
    with graph.tick("a", stream):
        cuda.fill(allocator.empty(SIZE).ptr, 9, SIZE, writer)
        cuda.runs_dry(writer)
    assert allocator.stats().waits == (waits and guard.on)
    return reader.saw_sevens()


@race
def test_the_cpu_gets_pinned_memory_only_once_the_ticks_work_is_over(cuda, guard):
    graph, stream, reader = Graph("ab"), cuda.stream(), Reader(cuda)
    allocator = guard(manager("pinned", "64KB", unknown_readers="pipeline"))
    with graph.tick("a", stream):
        buffer = sevens(cuda, allocator, stream, memory="pinned")
        capsule = buffer.__dlpack__()
    with graph.tick("b", reader.stream):
        reader.read(buffer.ptr)
    del buffer, capsule
    soon(reader.release)
    with graph.tick("a", stream):
        cuda.host_write(allocator.empty(SIZE, memory="pinned", stream=stream).ptr, 9, SIZE)
    return reader.saw_sevens()


def test_a_stalled_branch_does_not_hold_up_another_on_the_same_pool(cuda):
    graph, allocator = Graph("ab cd"), pool("256KB", unknown_readers="pipeline")
    a, b, c, d = (cuda.stream() for _ in range(4))
    message, _ = send(cuda, graph, allocator, a)
    with graph.tick("b", b):
        release = cuda.stall(b)
    message.clear()
    for _ in range(20):
        with graph.tick("c", c):
            message = allocator.empty(SIZE, stream=c).__dlpack__(stream=-1)
        with graph.tick("d", d):
            del message
        assert all(map(cuda.runs_dry, (c, d)))
    release()


def test_one_event_serves_all_the_blocks_of_a_tick_in_every_pool(sim):
    graph, streams = Graph("ab"), [sim.stream(), sim.stream()]
    pools = [pool(unknown_readers="pipeline") for _ in range(2)]
    sim.take_events()
    for _ in range(50):
        with graph.tick("a", streams[0]):
            buffers = [each.empty(KB, stream=streams[0]) for each in pools * 5]
            message = [buffer.__dlpack__(stream=-1) for buffer in buffers]
            del buffers
        with graph.tick("b", streams[1]):
            message.clear()
    assert sim.take_events() == {stream.ptr: 50 for stream in streams}


@pytest.mark.parametrize("on_stream", [True, False])
def test_temporaries_are_reused_within_one_long_tick(cuda, on_stream):
    graph, stream = Graph("ab"), cuda.stream()
    allocator = pool("1GB", unknown_readers="pipeline")
    with graph.tick("a", stream):
        for _ in range(200):
            allocator.empty(256 * KB, stream=stream if on_stream else None).__dlpack__(stream=-1)
            cuda.runs_dry(stream)
    # The number depends on how soon each event finishes. With no reuse it is 200.
    assert allocator.stats().peak_reserved <= 8 * 256 * KB


def test_a_capture_in_a_readers_tick_is_left_intact(cuda):
    graph, allocator = Graph("ab"), pool("128KB", unknown_readers="pipeline")
    stream, capturing = cuda.stream(False), cuda.stream(False)
    message, _ = send(cuda, graph, allocator, stream)
    with graph.tick("b", capturing), cuda.capture(capturing, 1):
        message.clear()
        kept = allocator.empty(SIZE, stream=stream)
    assert allocator.empty(SIZE, stream=stream).ptr != kept.ptr
