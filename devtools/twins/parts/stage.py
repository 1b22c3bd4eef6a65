"""A plain operator, which mixins then change one step of."""

import sys
import zlib

import numpy as np

from holoscan.core import Operator

OUTPUT = []  # printed in sorted order at the end, since threads take turns as they like
ON_FRAME = []  # functions to call as each frame is made or shown


def complain(what):
    """For something that the app can see is wrong, and that leaves its output as it is."""
    print(f"complaint: {what}", file=sys.stderr)


def words_of(frame):
    return frame.reshape(-1).view("uint64")


def blend(xp, rows, number, frames):
    """A new frame that depends on its number, and on every byte of each input."""
    for call in ON_FRAME:
        call()
    result = xp.arange(3 * rows, dtype="uint64") * np.uint64(0x9E3779B97F4A7C15 + number)
    for words in map(words_of, frames):
        count = min(words.size, result.size)
        result[:count] += words[:count]
        if words.size > count:
            result[:1] += words[count:].sum()
    return result.view("uint8").reshape(rows, 8, 3)


def note(name, number, arrays):
    OUTPUT.append(f"{name} {number:03} {[zlib.crc32(each) for each in arrays]}")
    for call in ON_FRAME:
        call()


def frame_in(message):
    """A message is the frame itself, or has it as an attribute or as the first value of a dict."""
    if isinstance(message, dict):
        return next(iter(message.values()))
    return getattr(message, "frame", message)


class PlainOperator(Operator):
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
