"""Integer arithmetic, and operations on bits."""

from simulator.ptx.instruction import c_type
from simulator.ptx.syntax import UnsupportedError

FORMULAS = {  # {n} is the width in bits
    "add": "(u64)a + b",
    "sub": "(u64)a - b",
    "neg": "-(u64)a",
    "abs": "a < 0 ? -(u64)a : a",
    # A GPU does not trap on a division by zero, or on the one quotient that overflows.
    "div": "b == 0 ? -1 : b < 0 && b == -1 ? -(u64)a : a / b",
    "rem": "b == 0 ? -1 : b < 0 && b == -1 ? 0 : a % b",
    "min": "a < b ? a : b",
    "max": "a > b ? a : b",
    "sad": "(a < b ? (u64)b - a : (u64)a - b) + c",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
    "not": "~a",
    "cnot": "!a",
    "popc": "__builtin_popcountll(a)",
    "clz": "a ? __builtin_clzll(a) - (64 - {n}) : {n}",
    "brev": "reverse_bits(a, {n})",
    "prmt": "permute_bytes(a, b, c)",
    "lop3": "look_up_bits(a, b, c, d)",
}


def _sources(instruction, *kinds):
    """Declares them as a, b, c and d. Those past `kinds` have the instruction's own type."""
    count = len(instruction.operands) - 1
    kinds = [*kinds, *[instruction.kind] * count][:count]
    return "".join(
        f"{c_type(kind)} {'abcd'[index]} = {instruction.read(index + 1, kind)};"
        for index, kind in enumerate(kinds)
    )


def by_formula(instruction):
    is_logical_not = (instruction.name, instruction.kind) == ("not", "pred")
    formula = FORMULAS["cnot" if is_logical_not else instruction.name]
    return _sources(instruction) + instruction.write(formula.format(n=instruction.bits))


def _write_sum(instruction, first, sign, second, kind):
    """`addc`, `subc` and `madc` take the carry in, and `.cc` gives it out."""
    carry, unsigned = instruction.function.carry, f"u{kind[1:]}"
    carry_in = carry if instruction.name.endswith("c") else 0
    code = f"u128 sum = (u128)({unsigned})({first}) {sign} ({unsigned}){second} {sign} {carry_in};"
    code += instruction.write("sum", kind)
    return code + (f"{carry} = sum >> {kind[1:]} & 1;" if instruction.take("cc") else "")


def add_or_subtract(instruction):
    sign = "+" if instruction.name.startswith("add") else "-"
    if instruction.kind == "s32" and instruction.take("sat"):
        result = instruction.write(f"clamp((s64)a {sign} b, INT32_MIN, INT32_MAX)")
    elif instruction.name.endswith("c") or "cc" in instruction.modifiers:
        result = _write_sum(instruction, "a", sign, "b", instruction.kind)
    else:
        return by_formula(instruction)
    return _sources(instruction) + result


def multiply(instruction):
    kind, bits, part = instruction.kind, instruction.bits, instruction.require("lo", "hi", "wide")
    result_kind = f"{kind[0]}{2 * bits}" if part == "wide" else kind
    code = _sources(instruction, kind, kind, result_kind)
    if "24" in instruction.name:
        code += f"a = ({kind})(a << 8) >> 8; b = ({kind})(b << 8) >> 8;"
    shift = 0 if part != "hi" else 16 if "24" in instruction.name else bits
    product = f"(({kind[0]}{128 if shift == 64 else 64})a * b >> {shift})"
    if instruction.name.startswith("mul"):
        return code + instruction.write(product, result_kind)
    if instruction.name == "madc" or "cc" in instruction.modifiers:
        return code + _write_sum(instruction, product, "+", "c", result_kind)
    return code + instruction.write(f"{product} + c", result_kind)


def shift(instruction):
    bits = instruction.bits
    if instruction.name == "shl":
        formula = f"b >= {bits} ? 0 : (u64)a << b"
    else:
        formula = f"b >= {bits} ? (a < 0 ? -1 : 0) : a >> b"
    return _sources(instruction, instruction.kind, "u32") + instruction.write(formula)


def funnel_shift(instruction):
    amount = "(c & 31)" if instruction.require("wrap", "clamp") == "wrap" else "(c > 32 ? 32 : c)"
    shifted = f"<< {amount} >> 32" if instruction.require("l", "r") == "l" else f">> {amount}"
    return _sources(instruction) + instruction.write(f"((u64)b << 32 | a) {shifted}")


def extract_field(instruction):
    code = _sources(instruction, instruction.kind, "u8", "u8")
    code += f"u64 field = (s128)a >> (b > {instruction.bits} ? {instruction.bits} : b) & ones(c);"
    if instruction.kind[0] == "s":
        code += "if (c && c < 64 && field >> (c - 1)) field |= ~ones(c);"
    return code + instruction.write("field")


def insert_field(instruction):
    code = _sources(instruction, instruction.kind, instruction.kind, "u8", "u8")
    code += "u64 mask = c > 63 ? 0 : ones(d) << c;"
    return code + instruction.write("b & ~mask | (u64)a << (c & 63) & mask")


def find_highest_bit(instruction):
    place = "63 - __builtin_clzll(digits)"
    if instruction.take("shiftamt"):
        place = f"{instruction.bits - 1} - ({place})"
    code = _sources(instruction) + "u64 digits = a < 0 ? ~a : a;"
    return code + instruction.write(f"digits ? {place} : -1", "u32")


def dot_product(instruction):
    """Of four bytes with four, or of two 16-bit numbers with two of the bytes."""
    first, second = (kind[0] for kind in instruction.kinds)
    if first not in "us" or second not in "us":
        raise UnsupportedError("its types")
    count = int(instruction.name[2])
    start = 2 if count == 2 and instruction.require("lo", "hi") == "hi" else 0
    width = 32 // count
    terms = (
        f"({first}{width})(a >> {width * i}) * ({second}8)(b >> {8 * (start + i)})"
        for i in range(count)
    )
    return _sources(instruction) + instruction.write(f"c + {' + '.join(terms)}", "u32")


RULES = (
    dict.fromkeys(FORMULAS, by_formula)
    | dict.fromkeys(("add", "sub", "addc", "subc"), add_or_subtract)
    | dict.fromkeys(("mul", "mad", "madc", "mul24", "mad24"), multiply)
    | dict.fromkeys(("shl", "shr"), shift)
    | dict.fromkeys(("dp4a", "dp2a"), dot_product)
    | {"shf": funnel_shift, "bfe": extract_field, "bfi": insert_field, "bfind": find_highest_bit}
)
