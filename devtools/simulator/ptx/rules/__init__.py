"""The C for each PTX instruction.

To add one, write a function from an `Instruction` to C, and put it in its module's `RULES`.
"""

from simulator.ptx.instruction import Instruction, is_float
from simulator.ptx.rules import comparisons, control, conversions, floats, integers, memory, warps
from simulator.ptx.syntax import UnsupportedError

_FOR_ANY_TYPE = comparisons.RULES | control.RULES | conversions.RULES | memory.RULES | warps.RULES


def translate(function, statement):
    instruction = Instruction(function, statement)
    on_floats = any(is_float(kind.removesuffix("x2")) for kind in instruction.kinds)
    rules = _FOR_ANY_TYPE | (floats.RULES if on_floats else integers.RULES)
    if instruction.name not in rules:
        raise UnsupportedError("the instruction")
    code = rules[instruction.name](instruction)
    if instruction.modifiers:
        raise UnsupportedError(f".{instruction.modifiers[0]}")
    return code
