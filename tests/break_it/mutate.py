"""Removes each ordering step of the engine in turn. A test must fail for each.

One build holds every removal, and an environment variable picks one.
"""

import os
import re
import subprocess
import sys
import tempfile

from break_it import rebuild
from support.processes import ROOT

_ENGINE = ("pipeline", "races", "streams", "ties", "graph_memory", "captures", "transfers")
_ENGINE += ("partitions", "idle")
TESTS = [ROOT / f"tests/engine/test_{name}.py" for name in _ENGINE]
# For each line that ends in `// step: name`, the expression to remove and what takes its place.
STEPS = {
    "record": ("cuda::api.EventRecord(mark.event, stream.handle)", "0"),
    "fence": ("cuda::api.EventRecord(event, cuda::kLegacyStream)", "0"),
    "fence completion": ("cuda::event_finished(fences_.front().event)", "true"),
    "event completion": ("cuda::event_finished(mark.event)", "true"),
    "event wait": ("CUDA_CHECK(StreamWaitEvent, stream.handle, end, 0)", "void()"),
    "fence wait": ("CUDA_CHECK(StreamWaitEvent, stream.handle, event, 0)", "void()"),
    "producer wait": ("make_wait(stream, scratch)", "void()"),
    "device sync": ("cuda::api.DeviceSynchronize()", "0"),
    "wait by a free": ("cuda::api.Free(scratch)", "0"),
    "stream identity": ("id_of(handle)", "reinterpret_cast<uintptr_t>(handle)"),
    "host completion": ("kind_ == Kind::device", "true"),
    "new memory": ("cuda::api.StreamSynchronize(stream_)", "0"),
    "tick record": ("CUDA_CHECK(EventRecord, end.event_, stream.handle)", "void()"),
    "tick completion": ("cuda::event_finished(event_)", "true"),
    "tick ends": ("block.subheap->ordering.mark(block, std::move(end))", "void()"),
    "tick under way": ("began_ > ended_", "false"),
    "open end": ("!mark.tick->open()", "true"),
    "later end": ("at < time", "true"),
    "later run": ("!in_its_run", "false"),
    "blocking or not": ("!(flags & cuda::kStreamNonBlocking)", "true"),
    "legacy work": ("add_stream(pipeline_.legacy_follower(device), true)", "void()"),
    "forwarding": ("in_metadata", "false"),
    "borrowed streams": ("traits.borrows_streams", "false"),
    "implied stream": ("!ordered", "false"),
    "sent early": ("!ticking->traits.sends_early()", "true"),
    "freeing operator": ("!block.maker->sends_to(*ticking)", "false"),
    "unwatched reader": ("reader.is_watched()", "true"),
    "non-blocking reader": ("reader.escapes_fences()", "false"),
    "unknown reader": ("reader.is_known()", "true"),
    "library flags": ("!(flags & cuda::kStreamNonBlocking)", "true"),
    "made in a tick": ("ticking->ties->add(stream, true)", "void()"),
    "made in a constructor": ("op.ties->add(stream, true)", "void()"),
    "worker": ("work.callers_ties->add_for_worker(stream, work.handed_at, is_current)", "void()"),
    "lasting stream": ("tie_lasting_streams(*ties)", "void()"),
    "last event": ("wants_events()", "false"),
    "ended with no event": ("unrecorded_use_ <= born", "true"),
    "tied stream": ("mark(stream, at_once)", "void()"),
    "many streams": ("wait_for_device_later(stream.events->stream.device)", "void()"),
    "export stream": ("mark(*stream, true)", "void()"),
    "untouchable stream": ("ordering().mark_later(block_, stream.id, stream.device)", "void()"),
    "noted reader": ("marker.mark(*reader)", "void()"),
    "exporting thread": ("note_reader(block)", "void()"),
    "freeing thread": ("note_reader(block, true)", "void()"),
    "receiver": ("note_reader(*block_)", "void()"),
    "current stream": ("Event(earlier).make_wait(stream, device)", "void()"),
    "tested free": ("free_waits_for_device(device)", "true"),
    "asked for in a capture": ("give_to_graph(block, capture.graph)", "void()"),
    "freed in a capture": ("give_to_graph(block, Graph::captured_on(handle))", "void()"),
    "finished for graph": ("is_for_a_graph", "false"),
    "same capture": ("!belongs_to(block, capture.graph)", "false"),
    "other stream in capture": ("block.stream_switch != last_stream_switch()", "false"),
    "late graph": ("!graph_may_end()", "true"),
    "work before a capture": ("mark(block, std::move(end))", "void()"),
    "work outside a graph": ("wait_on_host(HostWait::queued)", "void()"),
    "branch of a graph": ("ordering.make_follow(stream, use.stream)", "void()"),
    "fence before a capture": ("subheap->ordering.raise_fence()", "true"),
    "put-off fence": ("subheap->ordering.raise_fence()", "true"),
    "capture about to begin": ("is_beginning(stream)", "false"),
    "mixed partitions": ("kMixedPartitions", "first.partition"),
    "other stream": ("ordering.mark_later(block, 0, device)", "void()"),
    "passed slab": ("free.partition == kCommon", "true"),
    "freed before the wait": ("block->idle_since < wait_began", "true"),
    "capture waits": ("!lost_to_fork()", "false"),
}


def make_steps_removable(tree):
    found = []

    def rewrite(match):
        line, step = match.group(0, 1)
        original, stand_in = STEPS[step]
        if original not in line:
            sys.exit(f"The step {step!r} has changed; update STEPS")
        found.append(step)
        removed = f'std::string(getenv("REMOVED_STEP")) == "{step}"'
        return line.replace(original, f"({removed} ? {stand_in} : {original})")

    for path in [*tree.glob("native/**/*.cpp"), *tree.glob("native/**/*.h")]:
        path.write_text(re.sub(r"^.*// step: (.*)$", rewrite, path.read_text(), flags=re.M))
    if sorted(found) != sorted(STEPS):
        sys.exit(f"The engine marks the steps {found}; update STEPS")


def first_failure(core, step):
    result = subprocess.run(
        [*rebuild.engine_tests(core), *TESTS],
        env=os.environ | {"REMOVED_STEP": step},
        capture_output=True,
        text=True,
    )
    failure = re.search(r"^(?:FAILED|ERROR) \S+::(\S+)", result.stdout, re.M)
    if result.returncode and not failure:
        sys.exit(f"The tests broke down without {step!r}:\n{result.stdout}{result.stderr}")
    return failure and failure[1]


def main():
    with tempfile.TemporaryDirectory() as folder:
        tree = rebuild.copy_of_the_tree(folder)
        make_steps_removable(tree)
        core = rebuild.core(tree)
        if failure := first_failure(core, "none"):
            sys.exit(f"{failure} fails with no step removed")
        failures = {step: first_failure(core, step) for step in STEPS}
    for step, failure in failures.items():
        print(f"without {step:<24} {failure or 'NO TEST FAILS'}")
    return 0 if all(failures.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
