"""AddressSanitizer and Valgrind are told where our blocks of system memory begin and end."""

import shutil

import pytest

from simulator import build
from support.processes import UNDER_ADDRESS_SANITIZER, script

WRITES = """
    import ctypes, sys
    from holopool import Pool

    memory = Pool(sanitize=sys.argv[1] == "True", backend="host")
    buffer, neighbour = memory.empty(1000), memory.empty(1000)
    ctypes.memset(address := buffer.ptr, 1, 1000)
    print("so far so good", file=sys.stderr, flush=True)
    if "past" in sys.argv:
        ctypes.memset(address + 1000, 1, 1)
    del buffer
    if "stale" in sys.argv:
        ctypes.memmove(address, b"1", 1)  # Valgrind reports each call stack once
"""


@pytest.mark.parametrize("sanitize", [False, True])
@pytest.mark.parametrize("bug", ["none", "past", "stale"])
def test_address_sanitizer_sees_a_write_outside_a_live_block(bug, sanitize):
    names = ("libasan.so", "libstdc++.so")
    preload = " ".join(build.run(build.CXX, f"-print-file-name={it}").strip() for it in names)
    run = script(
        WRITES,
        sanitize,
        bug,
        code=int(bug != "none"),
        LD_PRELOAD=preload,
        ASAN_OPTIONS="detect_leaks=0",
    )
    before, after = run.stderr.split("so far so good")
    assert "AddressSanitizer" not in before
    assert ("use-after-poison" in after) == (bug != "none")


@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs Valgrind")
@pytest.mark.skipif(UNDER_ADDRESS_SANITIZER, reason="Valgrind cannot run such a build")
def test_valgrind_sees_a_write_outside_a_live_block():
    prefix = ("valgrind", "--quiet", "--undef-value-errors=no")
    before, after = script(WRITES, False, "past", "stale", prefix=prefix).stderr.split(
        "so far so good"
    )
    assert (before.count("Invalid write"), after.count("Invalid write of size 1")) == (0, 2)
