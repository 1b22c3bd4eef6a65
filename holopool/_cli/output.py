"""JSON on standard output."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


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
