"""Parses a module of PTX into its variables, functions and statements."""

import re
from dataclasses import dataclass, field

# Comments, directives that end with their line, and the sections of a debug build.
_IGNORED = re.compile(
    r"//.*|/\*(?s:.*?)\*/|^\s*\.(?:version|target|address_size|loc|file)\s.*"
    r"|\.section\s[^{]*\{[^}]*\}|\.pragma\s[^;]*;",
    re.M,
)
_FUNCTION = re.compile(
    r"\s*(?:\.(?:visible|weak|extern)\s+)*\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?"
    r"\s*(?P<name>[\w$]+)\s*(?:\((?P<parameters>[^)]*)\))?[^{;]*(?P<end>[{;])"
)
_VARIABLE = re.compile(
    r"(?P<directives>(?:\.\w+(?:\([^)]*\))?\s*(?:\d+\s+)?)+)(?P<name>[\w$%]+)\s*"
    r"(?P<counts>(?:\[\d*\])*)\s*(?:=\s*(?P<values>.*))?",
    re.S,
)
_ITEM = re.compile(r"\s*(?:(?P<brace>[{}])|(?P<label>[\w$]+)\s*:(?!:)|(?P<text>[^;]*);)")
_INSTRUCTION = re.compile(r"(?:@(?P<guard>\S+)\s+)?(?P<opcode>[\w.:]+)\s*(?P<rest>.*)", re.S)
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|\[[^]]*\]|[^,\s][^,]*")
_SPACES = ("global", "const", "shared", "local", "param")


class UnsupportedError(Exception):
    """The translator has no rule for this."""


@dataclass
class Variable:
    space: str
    name: str
    element_size: int
    size: int  # 0 for dynamic shared memory, whose size the launch gives
    alignment: int
    values: list[str]
    is_external: bool


@dataclass
class Label:
    name: str
    targets: list[str] | None = None  # if it names a jump table, in place of a place in the code


@dataclass
class Statement:
    text: str
    guard: str | None
    opcode: str
    operands: list[str]


@dataclass
class Block:
    """A pair of braces, with what is declared in it."""

    registers: list[str] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    items: "list[Label | Statement | Block]" = field(default_factory=list)

    def statements(self):
        for item in self.items:
            if isinstance(item, Block):
                yield from item.statements()
            elif isinstance(item, Statement):
                yield item


@dataclass
class Function:
    name: str
    is_kernel: bool
    parameters: list[Variable]  # its results come first
    body: Block


def split(operand):
    """The members of a vector, or of a list of arguments."""
    return [each.strip() for each in operand.strip().strip("{}()").split(",") if each.strip()]


def parse(ptx):
    """Returns the module's variables, and the functions that it defines."""
    ptx, position = _IGNORED.sub("", ptx).rstrip(), 0
    variables, functions = [], []
    while position < len(ptx):
        if head := _FUNCTION.match(ptx, position):
            position = head.end()
            if head["end"] == "{":
                body, position = _parse_block(ptx, position)
                declared = split(head["results"] or "") + split(head["parameters"] or "")
                parameters = list(map(_parse_variable, declared))
                functions.append(Function(head["name"], head["kind"] == "entry", parameters, body))
        else:
            end = ptx.index(";", position)
            variables.append(_parse_variable(ptx[position:end]))
            position = end + 1
    return variables, functions


def _parse_block(ptx, position):
    block = Block()
    while (item := _ITEM.match(ptx, position))["brace"] != "}":
        position, text = item.end(), (item["text"] or "").strip()
        if item["brace"]:
            inner, position = _parse_block(ptx, position)
            block.items.append(inner)
        elif item["label"]:
            block.items.append(Label(item["label"]))
        elif text.startswith(".branchtargets"):
            block.items[-1].targets = split(text.removeprefix(".branchtargets"))
        elif text.startswith(".reg"):
            block.registers += _register_names(text)
        elif text.startswith(".callprototype"):
            pass  # the indirect call that uses it has no rule
        elif text.startswith("."):
            block.variables.append(_parse_variable(text))
        elif text:
            guard, opcode, rest = _INSTRUCTION.fullmatch(text).groups()
            operands = [each.strip() for each in _OPERAND.findall(rest)]
            block.items.append(Statement(" ".join(text.split()), guard, opcode, operands))
    return block, item.end()


def _register_names(text):
    """`%r<3>` declares `%r0` to `%r2`."""
    for name in split(re.sub(r"^(\.\w+\s*)+", "", text)):
        stem, _, count = name.removesuffix(">").partition("<")
        yield from (f"{stem}{number}" for number in range(int(count))) if count else [stem]


def _parse_variable(text):
    match = _VARIABLE.fullmatch(text.strip())
    # In a parameter, what follows `.ptr` describes the memory that it points to.
    directives = match["directives"].partition(".ptr")[0] if match else ""
    words = re.findall(r"\.(\w+)", directives)
    space = next((each for each in words if each in _SPACES), None)
    bits = re.search(r"\.[busf](8|16|32|64)\b", directives)
    if not space or not bits or {"v2", "v4"} & set(words):
        raise UnsupportedError(f"the declaration `{text.strip()[:200]}`")

    values = re.findall(r"[^{},\s]+", match["values"] or "")
    element_size = size = int(bits[1]) // 8
    for count in re.findall(r"\[(\d*)\]", match["counts"]):
        size *= int(count or len(values))
    stated = re.search(r"\.align\s+(\d+)", directives)
    alignment = int(stated[1]) if stated else element_size
    return Variable(space, match["name"], element_size, size, alignment, values, "extern" in words)


def constant(text):
    """The bits of a whole number or of a float in hexadecimal. None for anything else."""
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", text):
        return int(text[2:], 16)
    if re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|0|[1-9]\d*)U?", text):
        return int(text.removesuffix("U"), 0) % 2**64
    return None
