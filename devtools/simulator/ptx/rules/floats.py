"""Floating-point arithmetic. An approximate instruction gives the exact result, which is legal."""

_FORMULAS = {  # {f} is the suffix of C's functions for this type
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "div": "a / b",
    "fma": "__builtin_fma{f}(a, b, c)",
    "mad": "__builtin_fma{f}(a, b, c)",
    "neg": "-a",
    "abs": "__builtin_fabs{f}(a)",
    "min": "MINIMUM(a, b)",
    "max": "MAXIMUM(a, b)",
    "copysign": "__builtin_copysign{f}(b, a)",
    "rcp": "1 / a",
    "sqrt": "__builtin_sqrt{f}(a)",
    "rsqrt": "1 / __builtin_sqrt(a)",
    "ex2": "__builtin_exp2{f}(a)",
    "lg2": "__builtin_log2{f}(a)",
    "sin": "__builtin_sin{f}(a)",
    "cos": "__builtin_cos{f}(a)",
    "tanh": "__builtin_tanh{f}(a)",
}
_CLASSES = {
    "finite": "__builtin_isfinite(a)",
    "infinite": "__builtin_isinf(a)",
    "number": "a == a",
    "notanumber": "a != a",
    "normal": "__builtin_isnormal(a) || a == 0",
    "subnormal": "__builtin_isfinite(a) && !__builtin_isnormal(a) && a != 0",
}


def arithmetic(instruction):
    instruction.take_float_modifiers()
    instruction.take("approx", "full")
    formula = _FORMULAS[instruction.name].format(f="f" if instruction.kind == "f32" else "")
    if instruction.name in ("min", "max") and instruction.take("NaN"):
        formula = f"a != a ? a : b != b ? b : {formula}"
    if instruction.take("relu"):
        formula = f"({{ f64 y = {formula}; y < 0 ? 0 : y; }})"

    def of(values):
        named = zip("abc", values, strict=False)
        return f"({{ {' '.join(f'__auto_type {x} = {value};' for x, value in named)} {formula}; }})"

    sources = range(1, len(instruction.operands))
    if not instruction.kind.endswith("x2"):
        return instruction.write(of(map(instruction.read, sources)))
    kind = instruction.kind.removesuffix("x2")
    results = (of(halves(instruction, sources, kind, half)) for half in (0, 1))
    return write_pair(instruction, *(instruction.to_bits(each, kind) for each in results))


def halves(instruction, sources, kind, half):
    """The low or the high number of each source, which holds a pair."""
    words = (instruction.read(each, "b32") for each in sources)
    return [instruction.from_bits(f"(u16)({word} >> {16 * half})", kind) for word in words]


def write_pair(instruction, low_bits, high_bits):
    return instruction.write(f"(u16)({low_bits}) | (u32)({high_bits}) << 16", "b32")


def classify(instruction):
    test = _CLASSES[instruction.require(*_CLASSES)]
    return f"__auto_type a = {instruction.read(1)};" + instruction.write(f"!!({test})", "pred")


RULES = dict.fromkeys(_FORMULAS, arithmetic) | {"testp": classify}
