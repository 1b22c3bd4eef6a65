"""Counts a frame under each Python operator that received it, for as long as that has it."""

import functools
from collections.abc import Callable
from typing import Any

from holopool import _core
from holopool._memory.messages import is_a
from holopool._supervisor import patches

# By the id of a Tensor, which has no attributes and takes no weak reference.
_holds: dict[int, _core.Hold] = {}


@functools.cache
def watch_receipts(holoscan: Any) -> None:
    def note(message: Any) -> Any:
        for value in _core.values_in(message):
            if not is_a(value, holoscan.Tensor):
                _core.note_received_array(value)
            elif id(value) not in _holds and (hold := _core.add_hold(value.data, False)):
                _holds[id(value)] = hold
        return message

    def receive_sample(call: Callable[..., Any], port: Any) -> Any:
        sample = call(port)
        if not sample.is_missing:
            note(stock_data[holoscan.Sample](sample))
        return sample

    patch = patches.HOLOSCAN_5_MESSAGES
    stock_data = {kind: kind.data.fget for kind in (holoscan.Sample, holoscan.SelectedSample)}
    _core.remove_on_deallocation(holoscan.Tensor, _holds)
    patch.wrap(holoscan.Tensor, "__dlpack__", _export)
    patch.wrap(holoscan.OperatorPort, "receive", receive_sample)
    patch.wrap(holoscan.OperatorPort, "receive_data", lambda call, port: note(call(port)))
    for kind, get in stock_data.items():
        patch.replace(kind, "data", property(lambda sample, get=get: note(get(sample))))  # type: ignore[misc]


def _export(call: Callable[..., Any], tensor: Any, /, **options: Any) -> Any:
    capsule = call(tensor, **options)
    if hold := _holds.get(id(tensor)):
        hold.last_as_long_as(capsule)
    return capsule
