"""A plain operator, which mixins then change one step of."""

import sys
import threading
import zlib

import numpy as np

from holoscan.core import Operator

OUTPUT = []  # printed in sorted order at the end, since threads take turns as they like
PROGRESS = threading.Event()  # set for each frame


def complain(what):
    """For something that the app can see is wrong, and that leaves its output as it is."""
    print(f"complaint: {what}", file=sys.stderr)


def words_of(frame):
    return frame.reshape(-1).view("uint64")


def blend(xp, rows, number, frames):
    """A new frame that depends on its number, and on both ends of each input."""
    PROGRESS.set()
    result = xp.arange(3 * rows, dtype="uint64") * np.uint64(0x9E3779B97F4A7C15 + number)
    for words in map(words_of, frames):
        count = min(words.size, result.size)
        result[:count] += words[:count]
        result[-count:] ^= words[-count:]
    return result.view("uint8").reshape(rows, 8, 3)


def note(name, number, arrays):
    OUTPUT.append(f"{name} {number:03} {[zlib.crc32(each) for each in arrays]}")
    PROGRESS.set()


def frame_in(message):
    """In a dict it comes first."""
    if isinstance(message, dict):
        return next(iter(message.values()))
    return getattr(message, "frame", message)


class Stage(Operator):
    xp = np

    @classmethod
    def add_to(cls, app, name, conditions):
        return cls(app, *conditions, name=name)

    def setup(self, spec):
        for port in self.senders:
            self.add_input(spec, port)
        if self.sends:
            spec.output("out")

    def add_input(self, spec, port):
        return spec.input(port)

    def start(self):
        self.number = 0

    def compute(self, op_input, op_output, context):
        self.number += 1
        messages = [op_input.receive(port) for port in self.senders]
        self.handle(messages, op_input, op_output, context)

    def handle(self, messages, op_input, op_output, context):
        frames = [self.as_array(frame_in(each)) for each in messages]
        result = self.process(frames)
        self.finish()
        if self.sends:
            op_output.emit(self.pack(result), "out")

    def as_array(self, tensor):
        return np.asarray(tensor)

    def process(self, frames):
        result = blend(self.xp, self.rows_now(), self.number, frames)
        return result if self.sends else self.show([*frames, result])

    def show(self, arrays):
        note(self.name, self.number, arrays)

    def rows_now(self):
        return self.rows

    def finish(self):
        """The tick has queued all its work."""

    def pack(self, frame):
        return {"": frame}
