"""The environment that brings holopool into C++ programs. native/preload/preload.cpp reads it."""

import functools
import os
import re
import sys
import sysconfig
from pathlib import Path

from holopool import _core


def libpython() -> Path:
    folder, version = map(sysconfig.get_config_var, ("LIBDIR", "LDVERSION"))
    return Path(folder, f"libpython{version}.so.1.0")


def preload_environment(collector: str) -> dict[str, str]:
    return {
        "HOLOPOOL_PRELOAD": "\n".join([*collector.split(), str(libpython()), sys.executable]),
        "LD_PRELOAD": _joined(os.environ.get("LD_PRELOAD"), _library()),
        # A program that was built with AddressSanitizer would refuse to start after any preload.
        "ASAN_OPTIONS": _joined("verify_asan_link_order=0", os.environ.get("ASAN_OPTIONS")),
    }


def _joined(*parts: str | None) -> str:
    return ":".join(filter(None, parts))


@functools.cache
def _library() -> str:
    path = str(Path(_core.__file__).with_name("_preload.so"))
    if re.search(r"[\s:]", path):  # which LD_PRELOAD has no way to quote
        return f"/proc/{os.getpid()}/fd/{os.open(path, os.O_RDONLY)}"
    return path
