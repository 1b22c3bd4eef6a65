"""Works out which bytes a copy is of, from its counts, offsets, regions and pitches."""

import math
from dataclasses import replace
from typing import Any

from holopool import _core
from holopool._core import Kind
from holopool._errors import ConfigError, InvalidBufferError
from holopool._memory import strided
from holopool._memory.arguments import StreamLike, to_count, to_stream
from holopool._memory.spans import Span, span_of

_OVERLAP = "the source and the destination overlap; copy through a third buffer"


def select(
    to: Span,
    source: Span,
    to_offset: object,
    from_offset: object,
    count: object,
    stream: StreamLike,
) -> tuple[Span, Span]:
    """The two ranges of a copy. Offsets and the count are in elements, or bytes if both are raw."""
    dtypes = {span.dtype for span in (to, source) if span.dtype is not None}
    if len(dtypes) > 1:
        raise TypeError(
            f"cannot copy {source.dtype} to {to.dtype}; convert the source, or reinterpret a "
            "buffer with slice(dtype=...)"
        )
    item_size = dtypes.pop().itemsize if dtypes else 1
    to_start = to_count(to_offset, "destination_offset") * item_size
    from_start = to_count(from_offset, "source_offset") * item_size
    if to.strides or source.strides:
        if count is None and not to_start and not from_start:
            return _whole(to, source, stream)
        source = packed_if_on_the_host(source, stream)
    if count is not None:
        nbytes = to_count(count, "count") * item_size
    elif source.dtype is None and to.dtype is not None:
        nbytes = max(0, to.nbytes - to_start)
    else:
        nbytes = max(0, source.nbytes - from_start)
        if not (to_start or from_start) and to.dtype is not None and nbytes != to.nbytes:
            raise InvalidBufferError(
                f"the source has {nbytes} bytes and the destination {to.nbytes}; give a count"
            )
    to, source = to.part(to_start, nbytes, "destination"), source.part(from_start, nbytes, "source")
    if abs(to.address - source.address) < nbytes:
        raise InvalidBufferError(_OVERLAP)
    return to, source


def _whole(to: Span, source: Span, stream: StreamLike) -> tuple[Span, Span]:
    if to.dtype is None:
        to = replace(
            to.part(0, source.nbytes, "destination"), dtype=source.dtype, shape=source.shape
        )
    if source.dtype is None:
        source = replace(source.part(0, to.nbytes, "source"), dtype=to.dtype, shape=to.shape)
    if to.nbytes != source.nbytes:
        raise InvalidBufferError(
            f"the source has the shape {source.shape} and the destination {to.shape}; give a "
            "count, or regions of one shape"
        )
    if strided.overlap(to, source):
        source = packed_if_on_the_host(source, stream)
        if strided.overlap(to, source):
            raise InvalidBufferError(_OVERLAP)
    return to, source


def frames(
    to: Span, source: Span, regions: tuple[Any, Any], pitches: tuple[Any, Any]
) -> tuple[Span, Span]:
    """Each pair has the destination's first."""
    ends, roles = [to, source], ("destination", "source")
    for end, region in enumerate(regions):
        if region is not None:
            ends[end] = strided.region_of(ends[end], region, f"{roles[end]}_region")
    for end, pitch in enumerate(pitches):
        if pitch is not None and (regions[end] is not None or pitches[1 - end] is not None):
            raise ConfigError(
                f"with {roles[end]}_pitch, the frame's shape is the other end's; give that end no "
                "pitch, and this one no region. A region can leave out the padding too"
            )
        if pitch is not None:
            ends[end] = strided.with_pitch(ends[end], pitch, ends[1 - end], roles[end])
    to, source = ends
    # One end may merge the other's last axes, as a row of bytes merges pixels and channels.
    fewer, more = sorted(([n for n in end.shape if n != 1] or [1] for end in ends), key=len)
    last = len(fewer) - 1
    if to.dtype == source.dtype and fewer != [*more[:last], math.prod(more[last:])]:
        raise InvalidBufferError(
            f"the source has the shape {source.shape} and the destination {to.shape}; give regions "
            "of one shape"
        )
    return to, source


def packed_if_on_the_host(source: Span, stream: StreamLike) -> Span:
    if not source.strides or source.kind == Kind.device:
        return source
    if stream is not None and source.kind != Kind.system and source.device is not None:
        _core.Event(to_stream(stream), source.device).synchronize()  # which may have written it
    _core.wait_on_host(source.address, _core.HostWait.all_named)
    packed = span_of(strided.as_array(source).copy(), writing=False, default_device=None)
    return replace(packed, dtype=source.dtype)
