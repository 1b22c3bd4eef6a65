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

TESTS = [
    ROOT / "tests/engine" / name
    for name in ("test_pipeline.py", "test_races.py", "test_streams.py", "test_transfers.py")
]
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
    "tick ends": ("block.pool->ordering.mark(block, std::move(end))", "void()"),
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
        print(f"without {step:<17} {failure or 'NO TEST FAILS'}")
    return 0 if all(failures.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
