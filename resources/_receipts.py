"""Counts each tensor that a Python operator receives under that operator, while it has it."""

import functools
from typing import Any

from holopool import _core

from holoscan.core import InputContext, Tensor

AnyTensor = Tensor.__base__  # what ports deliver; `Tensor` is its Python-made kind
_HOLD = "_holopool_hold"


def note_receipt(tensor: Any, *, from_a_share: bool = False) -> bool:
    """Returns whether its memory is a pool's."""
    hold = _core.add_hold(tensor.data, from_a_share)
    if hold is not None:
        setattr(tensor, _HOLD, hold)
    return hold is not None


def note_passed_on(tensor: Any) -> None:
    vars(tensor).pop(_HOLD, None)


@functools.cache
def watch_receipts() -> None:
    receive, export = InputContext.receive, AnyTensor.__dlpack__

    @functools.wraps(receive)
    def noting_receive(*arguments: Any, **options: Any) -> Any:
        message = receive(*arguments, **options)
        _note_tensors_in(message)
        return message

    @functools.wraps(export)
    def noting_export(tensor: Any, *arguments: Any, **options: Any) -> Any:
        capsule = export(tensor, *arguments, **options)
        if hold := vars(tensor).get(_HOLD):
            hold.last_as_long_as(capsule)
        return capsule

    InputContext.receive, AnyTensor.__dlpack__ = noting_receive, noting_export


def _note_tensors_in(message: Any) -> None:
    """A port gives a tensor or a dict of them, and one with several senders a tuple of those."""
    for each in message if type(message) is tuple else (message,):
        for value in each.values() if type(each) is dict else (each,):
            if isinstance(value, AnyTensor):
                note_receipt(value)
