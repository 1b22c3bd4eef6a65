"""Comparisons, and choices between two values."""

from simulator.ptx.instruction import is_float
from simulator.ptx.rules.floats import halves, write_pair
from simulator.ptx.syntax import UnsupportedError

_ORDERED = {
    "eq": "a == b",
    "ne": "a < b || a > b",
    "lt": "a < b",
    "le": "a <= b",
    "gt": "a > b",
    "ge": "a >= b",
}
_TESTS = (
    _ORDERED
    | {f"{name}u": f"{test} || a != a || b != b" for name, test in _ORDERED.items()}
    | {"lo": "a < b", "ls": "a <= b", "hi": "a > b", "hs": "a >= b"}
    | {"nan": "a != a || b != b", "num": "a == a && b == b"}
)
_LOGIC = {"and": "&", "or": "|", "xor": "^"}


def _tests(instruction):
    """C for the outcome of each comparison that it makes, and for what is combined with that."""
    instruction.take_float_modifiers()
    test, logic = _TESTS[instruction.require(*_TESTS)], instruction.take(*_LOGIC)
    if instruction.kind.endswith("x2"):
        kind = instruction.kind.removesuffix("x2")
        pairs = [halves(instruction, (1, 2), kind, half) for half in (0, 1)]
    else:
        pairs = [(instruction.read(1), instruction.read(2))]
    outcomes = [f"({{ __auto_type a = {a}; __auto_type b = {b}; {test}; }})" for a, b in pairs]
    return outcomes, f" {_LOGIC[logic]} {instruction.read(3, 'pred')}" if logic else ""


def set_predicates(instruction):
    """A second predicate takes the opposite outcome or, for a pair, that of the high half."""
    outcomes, combined = _tests(instruction)
    second = outcomes[1] if len(outcomes) == 2 else "(!outcome)"
    code = f"int outcome = {outcomes[0]}, p = outcome{combined}, q = {second}{combined};"
    targets = zip("pq", instruction.operands[0].split("|"), strict=False)
    return code + "".join(instruction.write(value, "pred", to) for value, to in targets)


def set_value(instruction):
    outcomes, combined = _tests(instruction)
    kind = instruction.kinds[0].removesuffix("x2")
    values = [f"({each}{combined}) ? {1 if is_float(kind) else -1} : 0" for each in outcomes]
    if len(values) == 1:
        return instruction.write(values[0], instruction.kinds[0])
    return write_pair(instruction, *(instruction.to_bits(each, kind) for each in values))


def select(instruction):
    first, second = instruction.read(1), instruction.read(2)
    return instruction.write(f"{instruction.read(3, 'pred')} ? {first} : {second}")


def select_by_sign(instruction):
    if len(instruction.kinds) != 2:
        raise UnsupportedError("its types")
    kind = instruction.kinds[0]
    first, second = instruction.read(1, kind), instruction.read(2, kind)
    return instruction.write(f"{instruction.read(3)} >= 0 ? {first} : {second}", kind)


RULES = {"setp": set_predicates, "set": set_value, "selp": select, "slct": select_by_sign}
