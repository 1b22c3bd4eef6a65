"""Turns the PTX that NVRTC emits into a library that the simulator can run on the CPU.

`syntax` parses the text. `module` and `function` lay out its variables and registers as C, and
`rules` has the C for each instruction, written from NVIDIA's PTX manual. The executor, in C++, then
calls a kernel once for each thread.

An instruction or a modifier that has no rule is never skipped: it becomes code that fails the
kernel, if a thread reaches it.
"""

import functools
import os
from pathlib import Path

from simulator import build

HERE = Path(__file__).parent
# PTX's integers wrap, its memory has no types, and its roundings are all explicit.
_FLAGS = ("-O1", "-w", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno")


@functools.cache
def _translator_version():
    return build.digest_of(sorted([*HERE.rglob("*.py"), *HERE.glob("*.h")]))


def library_of(ptx):
    """The library is kept in `build/`, beside its PTX and its C, which help in debugging."""

    def make(target):
        from simulator.ptx.module import as_c  # most processes find every kernel built

        target.with_name("kernel.ptx").write_text(ptx)
        source = target.with_name("kernel.c")
        source.write_text(as_c(ptx))
        options = (*_FLAGS, f"-I{HERE}", "-shared", "-fPIC")
        build.run(os.environ.get("CC", "cc"), *options, source, "-lm", "-o", target)

    return build.built_once("kernel.so", [ptx, _translator_version()], make)
