"""Branches, calls and the ends of a thread."""

from simulator.ptx.syntax import UnsupportedError, split


def branch(instruction):
    instruction.take("uni")
    return f"goto {instruction.function.label(instruction.operands[0])};"


def branch_by_table(instruction):
    instruction.take("uni")
    instruction.require("idx")
    label = instruction.function.label
    targets = enumerate(label(instruction.operands[1]))
    cases = "".join(f"case {index}: goto {label(target)};" for index, target in targets)
    code = f"switch ({instruction.read(0, 'u32')}) {{ {cases} }}"
    return code + 'g->fail(g, 0, "a jump past the end of its table");'


def call(instruction):
    """Results and arguments are variables of the caller's, and it passes their addresses."""
    instruction.take("uni")
    function, operands = instruction.function, instruction.operands
    name = next(each for each in operands if not each.startswith("("))
    lists = (split(each) for each in operands if each.startswith("("))
    addresses = [function.value(variable) for variables in lists for variable in variables]
    if name == "__assertfail":
        return 'g->fail(g, 0, "an assertion failed");'
    if name == "vprintf":
        result, *arguments = (f"in_private({each})" for each in addresses)
        return "g->print(g, *(u64*){}, *(u64*){});".format(*arguments) + f"*(u32*){result} = 0;"
    if name not in function.module.functions:
        raise UnsupportedError("a function that the module does not define")
    return f"{function.module.functions[name].c_name}({', '.join(['g', 't', *addresses])});"


def end(instruction):
    instruction.take("uni")
    if instruction.name == "exit" and not instruction.function.is_kernel:
        raise UnsupportedError("an exit from a function that was not inlined")
    return "return;"


def trap(instruction):
    return 'g->fail(g, 0, "a trap");'


RULES = {"bra": branch, "brx": branch_by_table, "call": call, "ret": end, "exit": end, "trap": trap}
