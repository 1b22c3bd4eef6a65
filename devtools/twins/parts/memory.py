"""Sizes, lifetimes, scratch memory, and a planted bug."""

import random
from collections import deque

import cupy
import cupyx
import numpy as np

from support.native_calls import native_calls
from twins.parts.stage import complain


class Bursts:
    def rows_now(self):
        return self.rows if self.number % 5 == 3 else -(-self.rows // 16)


class Phases:
    def rows_now(self):
        return self.rows if self.number // 4 % 2 == 0 else -(-self.rows // 100)


class Grows:
    def rows_now(self):
        return -(-self.rows * self.number // (self.number + 8))


class RandomSizes:
    def rows_now(self):
        return random.Random(self.number).randint(1, self.rows)


class Keeper:
    most_kept = None

    def start(self):
        super().start()
        self.kept = deque(maxlen=self.most_kept)


class KeepsAHistory(Keeper):
    most_kept = 4

    def process(self, frames):
        self.kept.extend(frames[:1])
        return super().process([*frames, *list(self.kept)[:1]])

    def stop(self):
        super().stop()
        self.kept.clear()  # a stock pool's memory goes with the run


class KeepsEveryFrame(KeepsAHistory):
    most_kept = None


class KeepsSmallArrays(Keeper):
    def process(self, frames):
        self.kept.extend(self.xp.empty(1032, "uint8") for _ in range(100))
        return super().process(frames)


class KeepsAGrowingArray(Keeper):
    most_kept = 1

    def process(self, frames):
        self.kept.append(self.xp.zeros(self.number * 2**16, "uint8"))
        return super().process(frames)


class KeepsPinnedArrays(Keeper):
    def process(self, frames):
        self.kept.append(cupyx.zeros_pinned(2**16, "uint8"))
        return super().process(frames)


class ScratchInTwoSizes:
    """24 MB in large arrays, and in the next frame the same in small ones."""

    def process(self, frames):
        size = 2**22 if self.number % 2 else 2**17
        if self.number < 6:
            scratch = [self.xp.zeros(size, "uint8") for _ in range(24 * 2**20 // size)]
            del scratch
        return super().process(frames)


class ScratchOfAnySize:
    """A few arrays of 4 KB to 2 MB, of which each frame replaces some."""

    def start(self):
        super().start()
        self.dice, self.scratch = random.Random(0), [None] * 5

    def process(self, frames):
        for at in self.dice.sample(range(5), 3):
            self.scratch[at] = None
            self.scratch[at] = self.xp.zeros(self.dice.randint(2**12, 2**21), "uint8")
        return super().process(frames)


class ScratchOnManyStreams:
    def process(self, frames):
        if self.number == 1:
            self.channels = {}
            for _ in range(24):
                with cupy.cuda.Stream(non_blocking=True) as stream:
                    self.channels[stream.ptr] = stream, cupy.empty(1024, "uint8")
        return super().process(frames)


class ShrinksArrays:
    """It keeps NumPy arrays that it has cut to just over half their size."""

    def process(self, frames):
        if self.number == 1:
            self.shrunk = []
            for _ in range(30):
                array = np.ones(2**22, "uint8")
                array.resize(2**21 + 1, refcheck=False)
                self.shrunk.append(array)
        return super().process(frames)


class CallsCudaMalloc:
    """As TensorRT does, for its weights."""

    def start(self):
        super().start()
        self.weights = cupy.cuda.runtime.malloc(2**24)

    def stop(self):
        super().stop()
        cupy.cuda.runtime.free(self.weights)


class CallsCudaInEachFrame:
    """Through the shared runtime, as an operator's own C++ code does."""

    def process(self, frames):
        for kind in ("device", "pinned"):
            native_calls().end(f"free_{kind}", native_calls().make(kind, 2**18))
        return super().process(frames)


class LeaksCudaMemory:
    def process(self, frames):
        native_calls().make("device", 2**16)
        return super().process(frames)


class AsksCupysPool:
    def process(self, frames):
        array = cupy.empty(2**18, "uint8")
        if cupy.get_default_memory_pool().used_bytes() < array.nbytes:
            complain("CuPy's pool does not count an array")
        return super().process(frames)


class Overruns:
    """A bug: it writes one byte past an array, where CuPy's rounding makes that harmless."""

    def process(self, frames):
        scratch = cupy.zeros(5000, "uint8")
        cupy.ElementwiseKernel("", "raw uint8 x", "(&x[0])[5000] = 1", "overrun")(scratch, size=1)
        return super().process(frames)


class DrawsInPlace:
    """On a frame that its other readers have finished with."""

    def process(self, frames):
        for frame in frames[:1]:
            frame[0] = self.number
        return super().process(frames)
