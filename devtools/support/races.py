"""A race test proves something only if the race can be lost. So each first runs with no guard."""

import inspect
import weakref

import pytest

from support.allocators import KB, contents, pool

SIZE = 64 * KB
_ATTEMPTS = 4  # two streams may share a hardware queue, which hides the race


class NaivePool:
    """Hands memory out again as soon as it is let go of, whatever work is queued on it."""

    def __init__(self, allocator):
        self._allocator, self._blocks = allocator, []

    def empty(self, size, **options):
        for block in self._blocks:
            if (user := block["user"]()) is None or user.freed:
                break
        else:
            self._blocks.append(block := {"whole": self._allocator.empty(size, **options)})
        view = block["whole"].view()
        block["user"] = weakref.ref(view)
        return view

    def allocate(self, size):
        return self.empty(size).ptr

    def free(self, address):
        pass

    def __getattr__(self, name):
        return getattr(self._allocator, name)


class Guard:
    """`guard(allocator)` is that allocator, or with the guard off a naive pool over it."""

    def __init__(self, on):
        self.on, self._naive_pools = on, []

    def __call__(self, allocator):
        if self.on:
            return allocator
        self._naive_pools.append(NaivePool(allocator))  # so that it outlasts the scenario's `del`
        return self._naive_pools[-1]


def race(scenario):
    """Makes a test of `scenario(cuda, guard, ...)`, which returns whether the data was right."""

    def test(cuda, **parameters):
        if all(scenario(cuda, Guard(on=False), **parameters) for _ in range(_ATTEMPTS)):
            pytest.fail("the race did not happen with the guard off, so this proves nothing")
        cuda.synchronize()
        if cuda.name == "simulated":
            assert "unordered access" in cuda.take_violations()[0]
        assert scenario(cuda, Guard(on=True), **parameters), "the pool lost the race"

    signature = inspect.signature(scenario)
    kept = [each for each in signature.parameters.values() if each.name != "guard"]
    test.__signature__ = signature.replace(parameters=kept)
    return test


class Reader:
    """A slow copy out of a buffer that holds sevens."""

    def __init__(self, cuda, blocking=False):
        self.cuda, self.stream = cuda, cuda.stream(blocking)
        self.spare = pool()
        self.copy = self.spare.empty(SIZE)

    def read(self, address):
        self.release = self.cuda.stall(self.stream)
        self.cuda.copy(self.copy.ptr, address, SIZE, self.stream)

    def saw_sevens(self):
        self.release()
        self.cuda.synchronize()
        return set(contents(self.spare, self.copy)) == {7}


def sevens(cuda, allocator, stream, **options):
    buffer = allocator.empty(SIZE, stream=stream, **options)
    cuda.fill(buffer.ptr, 7, SIZE, stream)
    cuda.synchronize()
    return buffer


def overwrite(cuda, allocator, stream):
    """Fills the next buffer with nines, and gives that time to happen if nothing holds it back."""
    buffer = allocator.empty(SIZE, stream=stream)
    cuda.fill(buffer.ptr, 9, SIZE, stream)
    cuda.runs_dry(stream)
    return buffer.ptr
