"""Bugs and regressions that are planted on purpose, and correct habits that look like them."""

import ctypes
import threading
from collections import deque
from contextlib import suppress

import numpy as np


def address_of(array):
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def is_in_the_first_copy(operator):
    return operator.name.split("_")[2] == "0"


def poke(xp, address, value):
    if xp is np:
        ctypes.memset(address, value, 1)
    else:
        xp.cuda.runtime.memsetAsync(address, value, 1, xp.cuda.get_current_stream().ptr)


class WritesPastAnArray:
    def process(self, frames):
        scratch = self.xp.zeros(5000, "uint8")
        poke(self.xp, address_of(scratch) + 5000, 1)
        return super().process(frames)


class WritesAfterARelease:
    def process(self, frames):
        address = address_of(self.xp.zeros(5000, "uint8"))
        poke(self.xp, address + 100, 1)
        return super().process(frames)


class SendsAnUnwrittenFrame:
    def process(self, frames):
        return self.xp.empty_like(super().process(frames))


class DrawsOnASharedFrame:
    def as_array(self, tensor):
        frame = super().as_array(tensor)
        frame[0] += 1
        return frame


class RefillsARing:
    """It has more buffers than frames, so no receiver can have one that is filled again."""

    buffers = 64

    def start(self):
        super().start()
        self.ring = {}

    def process(self, frames):
        result, slot = super().process(frames), self.number % self.buffers
        if slot not in self.ring:
            self.ring[slot] = self.xp.empty_like(result)
        self.ring[slot][...] = result
        return self.ring[slot]


class RefillsAShortRing(RefillsARing):
    """It is long enough for a receiver that keeps four frames, behind a queue of one."""

    buffers = 8


class RefillsAFrameFromATick(RefillsARing):
    buffers = 1


class RefillsAFrameFromStart(RefillsAFrameFromATick):
    def start(self):
        super().start()
        self.ring[0] = self.xp.empty((self.rows, 8, 3), "uint8")


class RefillsAFinishedFrame(RefillsAFrameFromStart):
    """One thread runs all, and its receivers keep nothing."""


class KeepsAnArrayEachFrame:
    def start(self):
        super().start()
        self.hoard = []

    def process(self, frames):
        self.hoard.append(self.xp.zeros(max(2**14, 24 * self.rows), "uint8"))
        return super().process(frames)


class AsksForTooMuch:
    def process(self, frames):
        if self.number == 3:
            with suppress(MemoryError):
                self.xp.empty(2**50, "uint8")
        return super().process(frames)


class WaitsForAnotherThread:
    """Under a budget of 1 GB, its second array must wait until a timer has dropped its first."""

    def process(self, frames):
        if self.number == 3 and is_in_the_first_copy(self):
            first = [np.empty(600 * 2**20, "uint8")]
            threading.Timer(0.2, first.clear).start()
            np.empty(600 * 2**20, "uint8")
        return super().process(frames)


class AllocatesLate:
    def process(self, frames):
        if self.number == 14 and is_in_the_first_copy(self):
            self.table = self.xp.empty(200 * 2**20, "uint8")
        return super().process(frames)


class MakesLargerFrames:
    def rows_now(self):
        return 8 * super().rows_now()


class HasATable:
    table_size = 1

    def start(self):
        super().start()
        self.table = self.xp.zeros(self.table_size * max(2**16, 24 * self.rows), "uint8")


class HasALargerTable(HasATable):
    table_size = 8


class AllocatesMoreOften:
    def process(self, frames):
        for _ in range(40):
            self.xp.empty(1024, "uint8")
        return super().process(frames)


class KeepsALongerHistory:
    def start(self):
        super().start()
        self.history = deque(maxlen=12)

    def process(self, frames):
        self.history.extend(frames[:1])
        return super().process(frames)

    def stop(self):
        super().stop()
        self.history.clear()
