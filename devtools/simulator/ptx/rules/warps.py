"""Barriers and warp operations. Each thread makes an offer and waits, and then sees them all."""

from simulator.ptx.rules import integers
from simulator.ptx.syntax import UnsupportedError


def _exchange(instruction, offer):
    """The mask of the lanes that take part is the last operand."""
    instruction.require("sync")
    return instruction.function.wait("PTX_AT_WARP_SYNC", offer, instruction.read(-1, "b32"))


def barrier(instruction):
    if instruction.take("warp"):
        return _exchange(instruction, "0")
    instruction.take("cta")
    instruction.take("aligned")
    counts = instruction.require("sync", "red") == "red"
    number_and_size = instruction.operands[1:-1] if counts else instruction.operands
    if number_and_size != ["0"]:
        raise UnsupportedError("a barrier for a part of the block")
    if not counts:
        return instruction.function.wait("PTX_AT_BARRIER")
    operation = instruction.require("popc", "or", "and")
    offer = "!" * (operation == "and") + instruction.read(-1, "pred")
    result = {"popc": "g->votes", "or": "g->votes > 0", "and": "g->votes == 0"}[operation]
    return instruction.function.wait("PTX_AT_BARRIER", offer) + instruction.write(result)


def shuffle(instruction):
    """The value of a lane that did not take part is undefined, and is made easy to notice."""
    mode = instruction.require("up", "down", "bfly", "idx")
    code = _exchange(instruction, instruction.read(1))
    operands = f"SHUFFLE_{mode}, t->index % 32, {instruction.read(2)}, {instruction.read(3)}"
    code += f"int lane = shuffle_source({operands});"
    target, _, in_range = instruction.operands[0].partition("|")
    value = "lane < 0 ? t->offer : t->mask >> lane & 1 ? t->warp[lane] : 0xA5A5A5A5"
    code += instruction.write(value, to=target)
    return code + (instruction.write("lane >= 0", "pred", in_range) if in_range else "")


def vote(instruction):
    results = {
        "ballot": "ballot(t)",
        "any": "ballot(t) != 0",
        "all": "ballot(t) == t->mask",
        "uni": "ballot(t) == 0 || ballot(t) == t->mask",
    }
    result = results[instruction.require(*results)]
    return _exchange(instruction, instruction.read(1, "pred")) + instruction.write(result)


def match(instruction):
    instruction.require("any")
    code = _exchange(instruction, instruction.read(1))
    return code + instruction.write("lanes_that_match(t)", "b32")


def reduce(instruction):
    formula = integers.FORMULAS[instruction.require("add", "min", "max", "and", "or", "xor")]
    kind = instruction.kind.replace("b", "u")
    if kind not in ("u32", "s32"):
        raise UnsupportedError(f".{kind}")
    return _exchange(instruction, instruction.read(1)) + (
        f"{kind} a = t->offer;"
        "for (int lane = 0; lane < 32; ++lane) if (t->mask >> lane & 1 && lane != t->index % 32)"
        f"{{ {kind} b = t->warp[lane]; a = {formula}; }}" + instruction.write("a")
    )


def active_mask(instruction):
    return instruction.function.wait("PTX_AT_ACTIVE_MASK") + instruction.write("t->mask")


RULES = {
    **dict.fromkeys(("bar", "barrier"), barrier),
    "shfl": shuffle,
    "vote": vote,
    "match": match,
    "redux": reduce,
    "activemask": active_mask,
}
