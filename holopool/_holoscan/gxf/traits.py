"""What can be relied on in each kind of operator. docs/pipeline.md lists the known ones."""

from dataclasses import replace
from typing import Any

from holopool._core import FirstWrite
from holopool._cudart import count_devices
from holopool._holoscan.gxf.versions import is_a_tested_version
from holopool._supervisor.graph import OperatorTraits

from holoscan.core import Operator

# Each entry rests on that operator's source. Read it again before you add a tested version.
_OWN_OUTPUT = OperatorTraits(known=True, forwards=False)
_FORWARDS = OperatorTraits(known=True)
_KNOWN = {
    # Without a stream pool, or for some conversions, NPP runs on the legacy stream.
    "BayerDemosaicOp": replace(_OWN_OUTPUT, first_write=FirstWrite.own_or_legacy_stream),
    "FormatConverterOp": replace(_OWN_OUTPUT, first_write=FirstWrite.own_or_legacy_stream),
    # Each back end's streams are joined to the operator's before its tick ends.
    "InferenceOp": replace(_OWN_OUTPUT, first_write=FirstWrite.own_stream),
    "InferenceProcessorOp": replace(_OWN_OUTPUT, first_write=FirstWrite.own_stream),
    "SegmentationPostprocessorOp": replace(_OWN_OUTPUT, first_write=FirstWrite.own_stream),
    "HolovizOp": replace(_FORWARDS, needs_blocking=True),
    "RawImageProcessorOp": _FORWARDS,
    "V4L2CameraPassthroughOp": _FORWARDS,
    "V4L2VideoCaptureOp": _OWN_OUTPUT,
    "VideoStreamRecorderOp": _OWN_OUTPUT,
    "VideoStreamReplayerOp": _OWN_OUTPUT,
    "PingRxOp": _OWN_OUTPUT,
    "PingTxOp": _OWN_OUTPUT,
    "PingTensorRxOp": _OWN_OUTPUT,
    "PingTensorTxOp": _OWN_OUTPUT,
}


def traits_of(operator: Any) -> OperatorTraits:
    if type(operator) is Operator:  # the fragment's start_op(), which has no compute
        return _FORWARDS
    in_python = isinstance(operator, Operator)
    if known := _known_traits(type(operator)):
        return replace(known, in_python=in_python)
    # A C++ operator can take a stream from a message in ways that we do not see.
    return OperatorTraits(in_python=in_python, borrows_streams=not in_python)


def _known_traits(kind: type) -> OperatorTraits | None:
    # By name, since importing an operator needs its libraries.
    if not kind.__module__.startswith("holoscan.operators."):
        return None
    if not is_a_tested_version():
        return None
    # To show a frame on another GPU, Holoviz copies on a stream of its own.
    if kind.__name__ == "HolovizOp" and count_devices()[0] > 1:
        return None
    return _KNOWN.get(kind.__name__)
