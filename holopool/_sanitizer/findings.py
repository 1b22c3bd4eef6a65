"""Writes the message for a finding: who did what to which buffer, and what to do about it."""

import ast
from typing import NamedTuple

from holopool import _core
from holopool._config.sizes import format_size
from holopool._core import Bug, Reader
from holopool._holders import holder_name
from holopool._supervisor.results import Finding


class _Wording(NamedTuple):
    kind: str  # as users see it
    severity: str
    deed: str  # a template for `describe_finding`
    what_to_do: str


_EMITTED_UNWRITTEN = "emitted {buffer} with {part} of it unwritten, from offset {offset:,}"
_WORDINGS = {
    Bug.overrun: _Wording(
        "overrun",
        "error",
        "wrote {side} {buffer}, at offset {offset:,}",
        "Check the size, the strides and the last index of that write.",
    ),
    Bug.use_after_free: _Wording(
        "use_after_free",
        "error",
        "wrote to {buffer} after its release, at offset {offset:,}",
        "Keep the array or tensor for as long as its address is used.",
    ),
    Bug.uninitialized: _Wording(
        "uninitialized",
        "error",
        _EMITTED_UNWRITTEN,
        "Write it before it is sent, or make it with `zeros`.",
    ),
    Bug.partly_unwritten: _Wording(
        "uninitialized",
        "warning",
        _EMITTED_UNWRITTEN,
        "Write all of it, send only the part that is written, or use `zeros`.",
    ),
    Bug.shared_write: _Wording(
        "shared_write",
        "error",
        "changed {buffer} that {reader}, at offset {offset:,}",
        "Copy it first, or write the result to a new buffer.",
    ),
    Bug.write_after_send: _Wording(
        "write_after_send",
        "error",
        "changed {buffer} that it had sent, and that {reader}, at offset {offset:,}",
        "Send a new buffer in each frame, or take turns among more of them.",
    ),
}
_READERS = {
    Reader.on_another_branch: "other operators also received",
    Reader.queued: "{name!r} had yet to receive",
    Reader.holds: "{name!r} still held",
    Reader.in_a_tick: "{name!r} may still be reading on another thread",
}


def describe_finding(found: _core.RawFinding) -> Finding:
    """The engine's finding has numbers and labels. The one in the results has names and words."""
    wording, size = _WORDINGS[found.bug], found.buffer.size
    deed = wording.deed.format(
        buffer=f"a buffer of {size:,} bytes",
        offset=found.offset,
        reader=_READERS[found.why].format(name=holder_name(found.reader)),
        side="before" if found.offset < 0 else "past",
        part="all" if found.length == size else f"{found.length:,} bytes",
    )
    doubt = "" if found.is_certain else " Another operator that ran at about that time may have."
    if not found.is_proven:
        doubt += " That is no bug if the app keeps the two apart by means of its own."
    return _finding(
        wording.kind,
        wording.severity if found.is_proven else "warning",
        found.culprit,
        found.count,
        f"{_who(found.culprit, found.frame)} {deed}.{doubt} It is {_origin(found.buffer)}. "
        f"{wording.what_to_do}",
        found.frame,
        found.offset,
        found.buffer,
    )


def leak(
    holder: int,
    frames: int,
    rises: int,
    held: int,
    what: _core.Origin | str | None,
    is_certain: bool,
) -> Finding:
    """`what` is one of the buffers, or for memory that we only count, who allocates it."""
    most = what if isinstance(what, _core.Origin) else None
    doubt = "" if is_certain else " Or another operator did that had the same arrays."
    made = f" Most is in buffers of {most.size:,} bytes, such as {_origin(most)}." if most else ""
    made = f" It is memory straight from {what}." if isinstance(what, str) else made
    message = (
        f"{holder_name(holder)!r} held more and more, up to {format_size(held)} in frame "
        f"{frames:,}.{doubt}{made} Let go of what is not needed, or bound it, as with "
        "`deque(maxlen=N)`. If it has a bound, run the app until well after that is reached."
    )
    return _finding("leak", "warning", holder, rises, message, frames, None, most)


def _finding(
    kind: str,
    severity: str,
    label: int,
    count: int,
    message: str,
    frame: int,
    offset: int | None,
    buffer: _core.Origin | None,
) -> Finding:
    return Finding(
        kind,
        severity,
        holder_name(label),
        count,
        message,
        frame if frame > 0 else None,
        buffer.size if buffer else None,
        offset,
        holder_name(buffer.maker) if buffer else None,
        (buffer.line or None) if buffer else None,
        ast.literal_eval(buffer.shape) if buffer and buffer.shape else None,
    )


def _who(label: int, frame: int) -> str:
    if not label:
        return "Code outside any tick"
    return f"{holder_name(label)!r}, {_when(frame)},"


def _when(frame: int) -> str:
    return {0: "as it started", -1: "as it stopped"}.get(frame, f"in frame {frame:,}")


def _origin(buffer: _core.Origin) -> str:
    shape = f" of shape {buffer.shape}" if buffer.shape else ""
    maker = f"by {holder_name(buffer.maker)!r}" if buffer.maker else "outside any tick"
    frame = f" {_when(buffer.frame)}" if buffer.maker else ""
    line = f", at {buffer.line}" if buffer.line else ""
    return f"{buffer.memory.name} memory{shape}, made {maker}{frame}{line}"
