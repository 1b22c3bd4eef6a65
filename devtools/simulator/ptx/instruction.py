"""What a rule is given: one instruction's modifiers, and C that reads and writes its operands."""

import re

from simulator.ptx.syntax import UnsupportedError, constant

_TYPE = re.compile(r"[bus](8|16|32|64)|f32|f64|b?f16(x2)?|pred")
_ROUNDINGS = {"rn": "FE_TONEAREST", "rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
_EXPONENT_MASKS = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0xFF << 23, "f64": 0x7FF << 52}


def is_float(kind):
    return kind in _EXPONENT_MASKS


def bits_of(kind):
    return 32 if kind.endswith("x2") else 8 if kind == "pred" else int(re.sub(r"\D", "", kind))


def c_type(kind):
    """The type that C computes in."""
    if kind.endswith("f16"):
        return "f64"
    return "u8" if kind == "pred" else kind.replace("b", "u")


class Instruction:
    """A rule takes each modifier that it honours. One that is left over fails the instruction."""

    def __init__(self, function, statement):
        self.function, self.operands = function, statement.operands
        self.name, *words = statement.opcode.split(".")
        self.kinds = [each for each in words if _TYPE.fullmatch(each)]
        self.modifiers = [each for each in words if each not in self.kinds]
        self.rounding = _ROUNDINGS["rn"]
        self._flushed_kinds, self._saturates = (), False

    @property
    def kind(self):
        if not self.kinds:
            raise UnsupportedError("its type")
        return self.kinds[-1]

    @property
    def bits(self):
        return bits_of(self.kind)

    def take(self, *choices):
        """Removes the first of the modifiers that is one of `choices`, and returns it."""
        found = next((each for each in self.modifiers if each in choices), None)
        if found:
            self.modifiers.remove(found)
        return found

    def require(self, *choices):
        if found := self.take(*choices):
            return found
        raise UnsupportedError("its mode")

    def take_float_modifiers(self, flushed_kinds=tuple(_EXPONENT_MASKS)):
        """`read` and `write` then round, flush and saturate floats as the instruction says."""
        self.rounding = _ROUNDINGS[self.take(*_ROUNDINGS) or "rn"]
        self._flushed_kinds = flushed_kinds if self.take("ftz") else ()
        self._saturates = bool(self.take("sat"))

    def read(self, operand, kind=None):
        """`operand` is an index, or the text of a part of one."""
        text = (self.operands[operand] if isinstance(operand, int) else operand).strip()
        kind = kind or self.kind
        if text.startswith("!"):
            return f"(!{self.read(text[1:], kind)})"
        if is_float(kind) and (number := _float_constant(text)):
            return f"(({c_type(kind)}){number})"
        bits = " + ".join(self.function.value(each.strip()) for each in text.split("+"))
        return self.from_bits(bits, kind)

    def write(self, value, kind=None, to=None):
        target = (to or self.operands[0]).strip()
        if target == "_":
            return ""
        return f"{self.function.value(target)} = {self.to_bits(value, kind or self.kind)};"

    def from_bits(self, bits, kind):
        if kind.endswith("x2"):
            raise UnsupportedError(f".{kind}")
        if kind == "pred":
            return f"(!!({bits}))"
        value = f"from_{kind}({self._flushed(bits, kind)})" if is_float(kind) else bits
        value = f"(({c_type(kind)})({value}))"
        return value if self._is_nearest() else f"LATE({value})"

    def to_bits(self, value, kind):
        if kind.endswith("x2"):
            raise UnsupportedError(f".{kind}")
        if kind == "pred":  # always 0 or 1, though NVRTC writes a true constant as -1
            return f"!!({value})"
        if not is_float(kind):
            return f"({c_type(kind)})({value})"
        if not self._is_nearest():
            value = f"ROUNDED({self.rounding}, {c_type(kind)}, {value})"
        if self._saturates:  # a NaN becomes 0
            value = f"({{ {c_type(kind)} x = {value}; x > 1 ? 1 : x > 0 ? x : 0; }})"
        rounding = f", {self.rounding}" if kind.endswith("f16") else ""
        return self._flushed(f"to_{kind}({value}{rounding})", kind)

    def _is_nearest(self):
        return self.rounding == _ROUNDINGS["rn"]

    def _flushed(self, bits, kind):
        if kind not in self._flushed_kinds:
            return bits
        return f"flush({bits}, {_EXPONENT_MASKS[kind]}ull, 1ull << {bits_of(kind) - 1})"


def _float_constant(text):
    """A constant has a precision of its own, whatever the instruction's type."""
    if text[:2].lower() in ("0f", "0d"):
        return f"from_f{32 if text[1] in 'fF' else 64}({constant(text)}ull)"
    if re.fullmatch(r"-?\d+\.\d*([eE][-+]?\d+)?", text):
        return f"({text})"
    if constant(text) is not None:
        raise UnsupportedError("a whole number where a float belongs")
    return None
