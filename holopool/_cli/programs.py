"""Tells an executable or a shell script from a Python app, and checks that we can enter it."""

import os
import re
import shutil
import stat
import struct
import sys
from collections.abc import Sequence
from pathlib import Path

from holopool._errors import ConfigError
from holopool._supervisor.preload import libpython

_ELF = b"\x7fELF"
_INTERPRETER_SEGMENT = 3  # PT_INTERP, which names the dynamic loader
# A long path to Python gets a first line of `#!/bin/sh` from pip, and Python's name on the second.
_FOR_PYTHON = re.compile(rb"#![^\n]*(python|\buv\b)|#!/bin/sh\n'''exec'")
_DROPS_THE_PRELOAD = re.compile(
    rb"^[^#\n]*?\b(LD_PRELOAD=(?!.*\$\{?LD_PRELOAD)|unset +LD_PRELOAD\b)", re.MULTILINE
)


def command_for_a_program(arguments: Sequence[str]) -> list[str] | None:
    """None if the arguments are for Python."""
    name, *rest = arguments
    if name.startswith("-") or re.fullmatch(r"python[\d.]*|.*\.py[cz]?", name):
        return None
    path = Path(name if os.path.exists(name) else shutil.which(name) or name)
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            start = file.read(4096)
    except OSError as error:
        raise ConfigError(f"cannot read {name}: {error.strerror}") from None
    is_a_script = start.startswith(b"#!") and not _FOR_PYTHON.match(start)
    if not start.startswith(_ELF) and not is_a_script:
        return _requiring_libpython(["sh", *arguments]) if path.suffix == ".sh" else None
    if not os.access(path, os.X_OK):
        raise ConfigError(f"{name} is not executable; run `chmod +x {name}`")
    if start.startswith(_ELF) and (reason := _why_it_takes_no_preload(path, start)):
        raise ConfigError(f"cannot enter {name}: {reason}")
    return _requiring_libpython(
        [f"./{name}" if "/" not in name and path == Path(name) else name, *rest]
    )


def gaps_in_a_script(name: str) -> list[str]:
    """We cannot know of a program that never loads our library, but a script may show the cause."""
    try:
        with open(name, "rb") as file:
            text = file.read(2**20)
    except OSError:  # a command on the PATH
        return []
    if text.startswith(_ELF) or not _DROPS_THE_PRELOAD.search(text):
        return []
    return [
        f"{name} replaces LD_PRELOAD, so a C++ program that it then starts is not seen. Keep the "
        'earlier value, as in LD_PRELOAD="library.so:$LD_PRELOAD"'
    ]


def _requiring_libpython(command: list[str]) -> list[str]:
    if not libpython().exists():
        raise ConfigError(
            f"a C++ app needs Python's shared library, and {libpython()} is missing. Install it, "
            f"as with `apt install libpython3.{sys.version_info.minor}`, or use another Python"
        )
    return command


def _why_it_takes_no_preload(path: Path, header: bytes) -> str | None:
    with open(sys.executable, "rb") as file:
        ours = file.read(20)
    if (header[4:6], header[18:20]) != (ours[4:6], ours[18:20]):  # word size, byte order and CPU
        return "it was built for another kind of machine"
    first, size, count = struct.unpack_from("=32xQ14xHH", header.ljust(64, b"\0"))
    kinds = [header[at : at + 4] for at in range(first, first + size * count, size or 1)]
    if struct.pack("=I", _INTERPRETER_SEGMENT) not in kinds:
        return "it is linked statically, or is no program. Link it to Holoscan's shared libraries"
    status = path.stat()
    changes_user = status.st_mode & stat.S_ISUID and status.st_uid != os.getuid()
    changes_group = status.st_mode & stat.S_ISGID and status.st_gid != os.getgid()
    if changes_user or changes_group or (os.getuid() and _has_capabilities(path)):
        return (
            "it gains privileges as it starts, so Linux ignores LD_PRELOAD. Run a plain copy of "
            "it, with the privileges that it needs"
        )
    return None


def _has_capabilities(path: Path) -> bool:
    try:
        return bool(os.getxattr(path, "security.capability"))
    except OSError:
        return False
