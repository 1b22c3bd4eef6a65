"""Loads, stores and atomics. One thread runs at a time, so each is atomic and seen by all."""

from simulator.ptx.instruction import c_type, is_float
from simulator.ptx.rules import integers
from simulator.ptx.syntax import UnsupportedError, split

_SPACES = ("global", "const", "shared", "shared::cta", "local", "param")
_ORDERS = ("relaxed", "acquire", "release", "acq_rel", "sc")
_SCOPES = ("cta", "gpu", "sys", "gl")
_CACHE_HINTS = ("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L2::64B", "L2::128B", "L2::256B")
_ATOMICS = {name: integers.FORMULAS[name] for name in ("add", "and", "or", "xor", "min", "max")} | {
    "exch": "b",
    "cas": "a == b ? c : a",
    "inc": "a >= b ? 0 : a + 1",
    "dec": "a == 0 || a > b ? b : a - 1",
}


def _storage_kind(instruction):
    """Floats are moved as their bits."""
    return instruction.kind if instruction.kind[0] in "us" else f"u{instruction.bits}"


def _pointer(instruction, operand, use, count=1):
    """Declares `p`, which points to the real bytes. The checker hears of any in device memory."""
    space, size = instruction.take(*_SPACES), instruction.bits // 8 * count
    address = instruction.read(operand.strip("[]"), "u64")
    function = instruction.function
    if space == "local" and function.is_kernel and len(function.local_arrays) == 1:
        (array,) = function.local_arrays  # a device function may be given its caller's too
        pointer = f"in_local(g, {array}, sizeof {array}, {address}, {size})"
    elif space in ("local", "param"):
        pointer = f"in_private({address})"
    elif space in ("shared", "shared::cta"):
        pointer = f"in_shared(g, {address}, {size})"
    else:
        module = function.module
        site, module.site_count = module.site_count, module.site_count + 1
        pointer = f"in_{'global' if space else 'generic'}(g, {site}, {use}, {address}, {size})"
    return f"{_storage_kind(instruction)}* p = (void*){pointer};"


def _before_access(instruction):
    """Code that uses `volatile` may count on a warp's lanes moving in step, so each gives way."""
    for choices in (_CACHE_HINTS, _CACHE_HINTS, _SCOPES, ("weak",), ("v2", "v4")):
        instruction.take(*choices)
    order = instruction.take("volatile", *_ORDERS)
    gives_way = order == "volatile" and instruction.function.can_wait
    return "count_poll(g);" * bool(order) + (
        instruction.function.wait("PTX_RUNNING") if gives_way else ""
    )


def load(instruction):
    targets = split(instruction.operands[0])
    code = _before_access(instruction)
    code += _pointer(instruction, instruction.operands[1], "PTX_READ", len(targets))
    kind = _storage_kind(instruction)
    return code + "".join(instruction.write(f"p[{i}]", kind, to) for i, to in enumerate(targets))


def store(instruction):
    sources = split(instruction.operands[1])
    code = _before_access(instruction)
    code += _pointer(instruction, instruction.operands[0], "PTX_WRITE", len(sources))
    for index, source in enumerate(sources):
        code += f"p[{index}] = {instruction.to_bits(instruction.read(source), instruction.kind)};"
    return code


def atomic(instruction):
    """`red` is `atom` with no result."""
    address, *sources = instruction.operands[instruction.name == "atom" :]
    operation, kind = instruction.require(*_ATOMICS), instruction.kind
    for choices in (_ORDERS, _SCOPES, ("noftz",)):
        instruction.take(*choices)
    code = "count_poll(g);" + _pointer(instruction, address, "PTX_ATOMIC") + "u64 old = *p;"
    if is_float(kind):
        if operation != "add":
            raise UnsupportedError(f".{operation}")
        formula = "a + b"
    else:
        formula = _ATOMICS[operation]
    code += f"{c_type(kind)} a = {instruction.from_bits('old', kind)};"
    for name, source in zip("bc", sources, strict=False):
        code += f"{c_type(kind)} {name} = {instruction.read(source)};"
    code += f"*p = {instruction.to_bits(formula, kind)};"
    has_result = instruction.name == "atom"
    return code + (instruction.write("old", _storage_kind(instruction)) if has_result else "")


def convert_address(instruction):
    """Only an address in shared memory differs from its generic form."""
    sign = "-" if instruction.take("to") else "+"
    window = "PTX_SHARED" if instruction.require(*_SPACES).startswith("shared") else 0
    return instruction.write(f"{instruction.read(1)} {sign} {window}")


def is_in_space(instruction):
    windows = {"global": 0, "shared": "PTX_SHARED", "local": "PTX_PRIVATE"}
    window = windows[instruction.require(*windows)]
    return instruction.write(f"({instruction.read(1, 'u64')} & PTX_WINDOW) == {window}", "pred")


def no_effect(instruction):
    instruction.modifiers.clear()
    return ""


RULES = {
    **dict.fromkeys(("ld", "ldu"), load),
    "st": store,
    **dict.fromkeys(("atom", "red"), atomic),
    "cvta": convert_address,
    "isspacep": is_in_space,
    **dict.fromkeys(("membar", "fence", "prefetch", "prefetchu", "nanosleep"), no_effect),
}
