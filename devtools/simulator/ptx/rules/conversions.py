"""Moves, and conversions between types."""

from simulator.ptx.instruction import bits_of, c_type, is_float
from simulator.ptx.rules.floats import write_pair
from simulator.ptx.syntax import UnsupportedError, split

_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def move(instruction):
    """With a vector at one end, it packs or unpacks. The first member has the lowest bits."""
    target, source = instruction.operands
    if "{" not in target + source:
        return instruction.write(instruction.read(1))
    members = split(target if "{" in target else source)
    if "{" in target and "{" in source:
        raise UnsupportedError("a vector at both ends")
    width = instruction.bits // len(members)
    places = [(member, index * width) for index, member in enumerate(members)]
    if "{" in source:
        parts = (f"(u64){instruction.read(member, f'b{width}')} << {at}" for member, at in places)
        return instruction.write(" | ".join(parts), f"b{instruction.bits}")
    code = f"u64 whole = {instruction.read(1, f'b{instruction.bits}')};"
    return code + "".join(instruction.write(f"whole >> {at}", f"b{width}", to) for to, at in places)


def _limits(kind):
    bits = bits_of(kind)
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if kind[0] == "s" else (0, 2**bits - 1)


def convert(instruction):
    if len(instruction.kinds) != 2:
        raise UnsupportedError("its types")
    to, source = instruction.kinds
    if not is_float(to.removesuffix("x2")):
        return _convert_to_integer(instruction, to, source)
    instruction.take_float_modifiers(flushed_kinds=("f32",))
    if to.endswith("x2"):
        high, low = (instruction.to_bits(instruction.read(i), to[:-2]) for i in (1, 2))
        return write_pair(instruction, low, high)
    value = instruction.read(1)
    if rounding := instruction.take(*_TO_WHOLE):
        value = f"__builtin_{_TO_WHOLE[rounding]}({value})"
    return instruction.write(f"({c_type(to)}){value}", to)


def _convert_to_integer(instruction, to, source):
    low, high = _limits(to)
    least, most = f"({to}){low % 2**64}ull", f"({to}){high}ull"
    if not is_float(source):
        value = instruction.read(1)
        saturated = f"clamp({value}, {least}, {most})"
        return instruction.write(saturated if instruction.take("sat") else value, to)
    # From a float it always saturates.
    rounding = _TO_WHOLE[instruction.require(*_TO_WHOLE)]
    instruction.take_float_modifiers(flushed_kinds=("f32",))
    of_nan = f"({to})(1ull << {bits_of(to) - 1})" if 64 in (bits_of(to), bits_of(source)) else 0
    value = f"x != x ? {of_nan} : x >= {high + 1}.0 ? {most} : x <= {low}.0 ? {least} : ({to})x"
    return f"f64 x = __builtin_{rounding}({instruction.read(1)});" + instruction.write(value, to)


RULES = {"mov": move, "cvt": convert}
