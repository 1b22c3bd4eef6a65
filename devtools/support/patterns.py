"""Patterns of requests that waste memory in a pool, for tests and benchmarks to replay.

Each pattern drives a `Script`, and has about 200 MB live at its peak. Nothing here is random but
through a seed, so every pool gets the same requests.
"""

import random
from collections import deque
from typing import NamedTuple

KB, MB = 2**10, 2**20


class Step(NamedTuple):
    buffer: int  # its number. The first step with a number takes it, and the second drops it
    size: int
    stream: int


class Script:
    def __init__(self, pattern, *arguments):
        self.steps, self._live, self._live_bytes = [], set(), 0
        self.peak = self.most_buffers = 0
        pattern(self, *arguments)
        self.drop(*sorted(self._live))

    def take(self, size, stream=0):
        self.steps.append(step := Step(len(self.steps), size, stream))
        self._live.add(step)
        self._live_bytes += size
        self.peak = max(self.peak, self._live_bytes)
        self.most_buffers = max(self.most_buffers, len(self._live))
        return step

    def drop(self, *taken):
        for step in taken:
            self.steps.append(step)
            self._live.remove(step)
            self._live_bytes -= step.size

    def play(self, allocate, free):
        """`allocate(size, stream)` gives None for a failure. Returns how many there were."""
        held, failures = {}, 0
        for step in self.steps:
            if step.buffer not in held:
                held[step.buffer] = allocate(step.size, step.stream)
                failures += held[step.buffer] is None
            elif held[step.buffer] is not None:
                free(held.pop(step.buffer), step.stream)
        return failures


def _frames(script, sizes_of_frames, in_flight):
    frames = deque()
    for sizes in sizes_of_frames:
        if len(frames) == in_flight:
            script.drop(*frames.popleft())
        frames.append([script.take(size) for size in sizes])


def steady_frames(script):
    """4K frames, as they arrive, as floats, and as a mask."""
    _frames(script, 60 * [[3840 * 2160 * each for each in (3, 8, 1)]], 2)


def phases(script):
    for size in 3 * (10 * MB, 50 * KB, MB):
        script.drop(*[script.take(size) for _ in range(200 * MB // size)])


def growth(script):
    """A volume that gains a slice in each frame, and is copied as it does."""
    _frames(script, ([size * MB] for size in range(1, 101)), 2)


def bursts(script):
    dice = random.Random(0)
    for _ in range(12):
        usual = [script.take(2 * MB) for _ in range(4)]
        size = dice.choice((3, 7, 12, 25)) * MB
        script.drop(*[script.take(size) for _ in range(192 * MB // size)], *usual)


def many_streams(script):
    """Each of 200 channels has a stream, a small state that it keeps, and a frame in flight."""
    channels = range(200)
    for stream in channels:
        script.take(KB, stream)
    for _ in range(5):
        script.drop(*[script.take(MB, stream) for stream in channels])


def small_survivors(script):
    """Each frame has a large temporary, and leaves a small result behind."""
    for frame in range(300):
        script.drop(script.take(190 * MB))
        script.take(300 * KB if frame % 10 == 0 else 16 * KB)


def changes_of_resolution(script):
    shapes = ((1280, 720), (1920, 1080), (3840, 2160), (1920, 1080), (2560, 1440), (3840, 2160))
    sizes = [[width * height * each for each in (3, 8, 1)] for width, height in shapes]
    _frames(script, (frame for frame in sizes for _ in range(20)), 2)


def random_sizes(script):
    """Forty buffers of 4 MB ±50%, of which each step replaces any one."""
    dice = random.Random(0)
    live = [script.take(dice.randint(2 * MB, 6 * MB)) for _ in range(40)]
    for _ in range(2000):
        script.drop(live.pop(dice.randrange(len(live))))
        live.append(script.take(dice.randint(2 * MB, 6 * MB)))


def any_sizes(script, seed=0, largest=24 * MB, most_live=200 * MB, steps=2000):
    """Buffers are dropped in any order, whenever the next would not fit under `most_live`."""
    dice, live = random.Random(seed), []
    for _ in range(steps):
        size = dice.randint(4 * KB, largest)
        while sum(each.size for each in live) + size > most_live:
            script.drop(live.pop(dice.randrange(len(live))))
        live.append(script.take(size))


PATTERNS = (
    steady_frames,
    phases,
    growth,
    bursts,
    many_streams,
    small_survivors,
    changes_of_resolution,
    random_sizes,
    any_sizes,
)
