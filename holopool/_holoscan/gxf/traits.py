"""What can be relied on in each kind of operator. docs/pipeline.md lists the known ones."""

from dataclasses import replace

from holopool._core import FirstWrite
from holopool._cudart import count_devices
from holopool._holoscan.versions import is_a_tested_version
from holopool._supervisor.graph import OperatorTraits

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


def traits_of_python_class(kind: type, base: type) -> OperatorTraits:
    """`base` is the class of operators that are written in Python."""
    if kind is base:  # the fragment's start_op(), which has no compute
        return _FORWARDS
    # By name, since importing an operator needs its libraries.
    is_holoscans = kind.__module__.startswith("holoscan.operators.")
    return _traits_of(kind.__name__ if is_holoscans else "", issubclass(kind, base))


def traits_of_cpp_class(full_name: str) -> OperatorTraits:
    if full_name == "holoscan::Operator":
        return _FORWARDS
    namespace, _, name = full_name.rpartition("::")
    return _traits_of(name if namespace == "holoscan::ops" else "", in_python=False)


def _traits_of(stock_name: str, in_python: bool) -> OperatorTraits:
    known = _KNOWN.get(stock_name) if is_a_tested_version() else None
    # To show a frame on another GPU, Holoviz copies on a stream of its own.
    if known and not (stock_name == "HolovizOp" and count_devices()[0] > 1):
        return replace(known, in_python=in_python)
    # A C++ operator can take a stream from a message in ways that we do not see.
    return OperatorTraits(in_python=in_python, borrows_streams=not in_python)
