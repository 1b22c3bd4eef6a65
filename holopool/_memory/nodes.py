"""A pipeline as the plain data that the engine is fed."""

from dataclasses import dataclass

from holopool._core import FirstWrite


@dataclass(frozen=True)
class Habits:
    """`OperatorTraits`, in native/engine/pipeline.h, explains each."""

    watched: bool = True
    known: bool = False
    needs_blocking: bool = False
    forwards: bool = True
    releases_late: bool = False
    borrows_streams: bool = False
    sends_early: bool = False
    first_write: FirstWrite = FirstWrite.unknown


@dataclass(frozen=True)
class Node:
    name: str
    label: int
    next: list[int]  # places in the list of nodes
    wrapper: int  # the address of its GXFWrapper, or 0 if it does not tick through one
    habits: Habits
