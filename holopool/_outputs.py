"""Writes the files that users name as outputs, so that nothing of theirs is ever lost."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from holopool._errors import ConfigError

_FOLDERS_OF_STREAMS = ("/dev", "/dev/fd", "/proc/self/fd")


def check_output(path: Path, our_beginning: bytes | re.Pattern[bytes]) -> None:
    """Before the work: the file can be written, and would replace nothing but our own output."""
    target = path.resolve()
    is_a_device = path.exists() and not path.is_file()
    is_read_only = path.exists() and not os.access(path, os.W_OK)
    if path.is_dir() or is_read_only or not (is_a_device or os.access(target.parent, os.W_OK)):
        raise ConfigError(f"cannot write {path}; name a file in a folder that you can write to")
    if path.is_file():
        with path.open("rb") as existing:
            head = existing.read(1024)
        pattern = re.escape(our_beginning) if isinstance(our_beginning, bytes) else our_beginning
        if head and not re.match(pattern, head):
            raise ConfigError(f"{path} exists, and holopool did not write it; choose another name")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` only if the block succeeds."""
    # A stream has nothing to lose, and /dev/stdout may lead to a file that a shell has open.
    if (path.exists() and not path.is_file()) or path.parent.as_posix() in _FOLDERS_OF_STREAMS:
        yield path
        return
    target = path.resolve()  # a link stays a link
    draft = target.with_name(f".holopool-{secrets.token_hex(4)}{path.suffix}")
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        try:
            draft.replace(target)
        except OSError as error:
            if error.errno != errno.EBUSY:  # a container has mounted this one file
                raise
            shutil.copyfile(draft, target)
    finally:
        draft.unlink(missing_ok=True)
