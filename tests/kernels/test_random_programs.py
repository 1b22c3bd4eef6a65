"""Seeded random functions give the same on the device as the host's C++ compiler makes of them.

NVRTC's optimiser picks instructions that no one would think to test by hand.
"""

import ctypes
import random

import numpy as np
import pytest

from simulator import build

FUNCTIONS, INPUTS = 40, 256
INTEGERS = ["bool", "signed char", "unsigned char", "short", "unsigned short", "int", "unsigned"]
INTEGERS += ["long long", "unsigned long long"]
# In these, A, B and C are expressions of any integer type, T is such a type, U an unsigned one and
# F a float. Nothing is undefined in C++, and no float is rounded in a way that may differ.
FORMS = [
    *(f"((U)A {operator} (U)B)" for operator in "+-*&|^"),
    *(f"((T)A {operator} (T)B)" for operator in ("<", "<=", "==", "!=", ">", "&&", "||")),
    "((A > 0 || B > 0) != (C > 0))",
    "(T)A",
    "!A",
    "~(U)A",
    "(A ? (T)B : (T)C)",
    "((U)A << (B & 31))",
    "((T)A >> (B & 31))",
    "((T)A >> N & 255)",
    "((T)A / (T)((B & 127) | 1))",
    "((T)A % (T)((B & 127) | 1))",
    "((T)A / (N + 2))",
    "least((T)A, (T)B)",
    "rotate((U)A, B)",
    "bits_of((F)A / (F)((B & 1023) | 1))",
    "bits_of((float)(double)A)",
    "(long long)((F)(int)A / 7)",
    "((F)A < (F)B)",
    "pick(A, B, C)",
    "repeat(A, B)",
]
HELPERS = """
template <typename T> DEVICE T least(T a, T b) { return a < b ? a : b; }
template <typename T> DEVICE T rotate(T a, int by) {
  return a << (by & (8 * sizeof a - 1)) | a >> (-unsigned(by) & (8 * sizeof a - 1));
}
template <typename T> DEVICE Word bits_of(T x) { Word w = 0; memcpy(&w, &x, sizeof x); return w; }
DEVICE Word pick(Word a, Word b, Word c) {
  const Word table[] = {b, c, b + c, b ^ 5, c * 3};
  switch (a % 7) { case 0: return b - c; case 1: return ~b; case 2: return c >> 3; }
  return table[a % 5];
}
DEVICE Word repeat(Word a, Word count) { for (count %= 9; count--;) a = a * 5 + count; return a; }
"""


def expression(dice, depth):
    if not depth:
        return dice.choice(["a", "b", "c", "a", "b", "c", str(dice.randrange(300))])
    kinds = {"T": INTEGERS, "U": ["unsigned", "Word"], "F": ["float", "double"], "N": range(31)}
    words = {letter: str(dice.choice(choices)) for letter, choices in kinds.items()}
    words |= {letter: f"({expression(dice, dice.randrange(depth))})" for letter in "ABC"}
    return "".join(words.get(letter, letter) for letter in dice.choice(FORMS))


def program(expressions):
    steps = "".join(f"out[{n} * {INPUTS} + i] = {each};\n" for n, each in enumerate(expressions))
    return f"""typedef unsigned long long Word; {HELPERS}
    DEVICE void one(const long long* in, Word* out, int i) {{
      const long long a = in[3 * i], b = in[3 * i + 1], c = in[3 * i + 2]; {steps}
    }}"""


def results_both_ways(cupy, seed, folder):
    dice, numbers = random.Random(seed), np.random.default_rng(seed)
    expressions = [expression(dice, 4) for _ in range(FUNCTIONS)]
    inputs = numbers.integers(-(2**63), 2**63, 3 * INPUTS) >> numbers.integers(0, 64, 3 * INPUTS)
    source, head = program(expressions), "void all(const long long* in, Word* out)"

    (folder / "host.cpp").write_text(
        f'#include <cstring>\n#define DEVICE\n{source}\nextern "C" {head}'
        f"{{ for (int i = 0; i < {INPUTS}; ++i) one(in, out, i); }}"
    )
    library = folder / f"host_{seed}.so"
    build.run(build.CXX, "-w", "-shared", "-fPIC", folder / "host.cpp", "-o", library)
    expected = np.empty((FUNCTIONS, INPUTS), "uint64")
    ctypes.CDLL(str(library)).all(*(ctypes.c_void_p(it.ctypes.data) for it in (inputs, expected)))

    kernel = f'extern "C" __global__ {head} {{ one(in, out, threadIdx.x); }}'
    kernel = cupy.RawKernel(f"#define DEVICE __device__\n{source}\n{kernel}", "all")
    actual = cupy.empty(expected.shape, "uint64")
    kernel((1,), (INPUTS,), (cupy.asarray(inputs), actual))
    return expressions, expected, actual.get()


@pytest.mark.parametrize("seed", range(3))
def test_random_functions_give_the_hosts_results(cupy, tmp_path, seed):
    expressions, expected, actual = results_both_ways(cupy, seed, tmp_path)
    assert [it for n, it in enumerate(expressions) if (expected[n] != actual[n]).any()] == []
    assert len(np.unique(expected)) > INPUTS
