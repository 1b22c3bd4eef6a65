"""Which files we may replace."""

import os
import re
from pathlib import Path

from holopool._errors import ConfigError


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
