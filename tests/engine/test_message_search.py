"""Looking into a message finds its arrays, at a bounded cost, and runs none of its code."""

import weakref
from collections import namedtuple
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import pytest

from holopool._core import values_in

FRAME = np.zeros(4)
POINTS = [[(float(x), float(y)) for x in range(64)] for y in range(64)]


@dataclass
class Packet:
    frame: Any
    shared: ClassVar[Any] = np.zeros(1)


@dataclass(slots=True)
class SlimPacket:
    unset: Any = field(init=False)
    frame: Any = None


class Guarded(list):
    def __iter__(self):
        raise AssertionError

    __len__ = __getitem__ = __iter__


@pytest.mark.parametrize(
    "message",
    [
        FRAME,
        {"time": 0.5, "name": "left", "frame": FRAME},
        [[[[FRAME]]]],
        namedtuple("Pair", "time frame")(0.5, FRAME),
        SimpleNamespace(frame=FRAME),
        Packet(FRAME),
        SlimPacket(FRAME),
        Guarded([FRAME]),
        {"points": POINTS, "more": [POINTS] * 64, "inside": {"packet": Packet(FRAME)}},
    ],
    ids=lambda message: type(message).__name__,
)
def test_the_frame_is_found(message):
    assert [id(each) for each in values_in(message)] == [id(FRAME)]


def test_every_mask_of_64_detections_is_found():
    found = values_in([{"box": (0, 0, 9, 9), "score": 0.5, "mask": FRAME} for _ in range(64)])
    assert len(found) == 64


def test_no_more_than_1024_values_are_looked_at():
    assert 512 < len(values_in([[[FRAME] * 64] * 64] * 64)) <= 1024


def test_what_is_too_deep_or_is_no_container_stays_closed():
    itself, other = [], type("Other", (), {})()
    itself.append(itself)
    other.frame, dead = FRAME, weakref.proxy(Packet(None))
    assert values_in([[[[[FRAME]]]]]) == values_in(itself) == []
    assert list(map(id, values_in([other, dead]))) == [id(other), id(dead)]
