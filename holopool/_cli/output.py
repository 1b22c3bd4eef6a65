"""JSON on standard output, and files that we may replace."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from holopool._errors import ConfigError


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


@contextmanager
def stdout_kept_clear(wanted: bool) -> Iterator[None]:
    """Sends an app's output, from C++ too, to stderr, so that stdout holds only our JSON."""
    if not wanted:
        yield
        return
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


def check_output(path: Path, our_beginning: bytes | re.Pattern[bytes]) -> None:
    """Before the work: the file can be written, and would replace nothing but our own output."""
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise ConfigError(f"cannot write {path}; name a file in a folder that you can write to")
    if path.is_file():
        with path.open("rb") as existing:
            head = existing.read(1024)
            pattern = (
                re.escape(our_beginning) if isinstance(our_beginning, bytes) else our_beginning
            )
            if head and not re.match(pattern, head):
                raise ConfigError(
                    f"{path} exists, and holopool did not write it; choose another name"
                )
