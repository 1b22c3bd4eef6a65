"""What a frame is sent in."""

import weakref

from holoscan.core import Tensor


class SendsTensors:
    def pack(self, frame):
        return {"frame": Tensor.from_dlpack(frame)}


class SendsBareArrays:
    def pack(self, frame):
        return frame


class SendsNestedValues:
    contours = tuple([(x, float(y)) for x in range(64)] for y in range(64))

    def pack(self, frame):
        found = {"contours": self.contours, "earlier": [self.contours] * 64, "score": None}
        return {"frame": frame, "found": found}


class Envelope:
    """It contains itself, and objects to being looked into."""

    __slots__ = ("__weakref__", "frame", "rest")

    def __init__(self, frame):
        self.frame, self.rest = frame, [iter(()), {1, 2}, b"bytes", 10**30]
        self.rest.append(self.rest)

    def __eq__(self, other):
        raise TypeError("envelopes cannot be compared")

    def __len__(self):
        raise TypeError("an envelope has no length")


class SendsOddObjects:
    def pack(self, frame):
        return Envelope(frame)


class SendsADeadProxy:
    def pack(self, frame):
        return {"frame": frame, "label": "tissue", "owner": weakref.proxy(Envelope(None))}


class GuardedDict(dict):
    """Only its receiver may look into it, and that knows the key."""

    def values(self):
        raise PermissionError("this dict does not list its values")

    items = keys = __iter__ = values


class Impostor:
    @property
    def __class__(self):
        raise RuntimeError("this object does not give its class")


class SendsGuardedContainers:
    def pack(self, frame):
        return {"frame": frame, "notes": [GuardedDict(rows=len(frame)), Impostor()]}
