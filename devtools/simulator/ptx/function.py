"""One PTX function as a C function that runs one thread.

A kernel with a barrier or a warp operation must stop part way, and let the other threads catch up.
Such a kernel keeps its registers in a struct of the thread's, returns at each wait, and jumps back
there when it is called again.
"""

import itertools
import json
import re
from collections import ChainMap

from simulator.ptx import rules
from simulator.ptx.syntax import Block, Label, UnsupportedError, constant

_WAITS = re.compile(r"(bar|barrier|shfl|vote|match|redux|activemask)\b|.*\.volatile\b")
_LANE = "(t->index % 32)"
_SPECIAL_REGISTERS = {
    "WARP_SZ": "32",
    "%laneid": _LANE,
    "%warpid": "(t->index / 32)",
    "%lanemask_eq": f"(1u << {_LANE})",
    "%lanemask_lt": f"ones({_LANE})",
    "%lanemask_le": f"ones({_LANE} + 1)",
    "%lanemask_ge": f"~ones({_LANE})",
    "%lanemask_gt": f"~ones({_LANE} + 1)",
    "%dynamic_smem_size": "g->dynamic_shared_size",
} | {
    f"%{name}.{axis}": f"{'t' if name == 'tid' else 'g'}->{name}[{index}]"
    for name in ("tid", "ntid", "ctaid", "nctaid")
    for index, axis in enumerate("xyz")
}


class Layout:
    """Places variables one after another."""

    def __init__(self):
        self.size = 0

    def place(self, variable):
        offset = -(-self.size // variable.alignment) * variable.alignment
        self.size = offset + variable.size
        return offset


def failure(why):
    return f"g->fail(g, 0, {json.dumps(why)});"


class Function:
    def __init__(self, module, source):
        self.module, self.is_kernel, self._source = module, source.is_kernel, source
        self.c_name = "function_" + source.name.replace("$", "_S")
        opcodes = (each.opcode for each in source.body.statements())
        self.can_wait = self.is_kernel and any(map(_WAITS.match, opcodes))
        self._numbers, self._wait_count = itertools.count(), 0
        self._fields, self.local_arrays = ["int carry;"], []
        self.carry = self._field("carry")

        # A kernel's parameters lie in one buffer. A device function is given the address of each.
        names, layout, self._parameters, arguments = {}, Layout(), [], ""
        for number, each in enumerate(source.parameters):
            offset = layout.place(each)
            self._parameters.append(f"{{{offset}, {each.size}}},")
            if self.is_kernel:
                names[each.name] = f"((u64)g->parameters + {offset} + PTX_PRIVATE)"
            else:
                names[each.name] = f"argument_{number}"
                arguments += f", u64 argument_{number}"
        self._names = ChainMap(names, module.addresses, _SPECIAL_REGISTERS)
        self._labels = ChainMap()
        self.signature = f"static void {self.c_name}(Grid* g, Lane* t{arguments})"

    def value(self, name):
        """C for a register, a constant or a variable's address."""
        if (bits := constant(name)) is not None:
            return f"{bits}ull"
        if self._names.get(name) is None:
            raise UnsupportedError(name)
        return self._names[name]

    def label(self, name):
        """Its name in C, or for a jump table the names of its targets in PTX."""
        return self._labels[name]

    def wait(self, state, offer="0", mask="0"):
        if not self.can_wait:
            raise UnsupportedError("a wait in a function that was not inlined")
        self._wait_count += 1
        return (
            f"t->offer = {offer}; t->mask = {mask}; t->state = {state}; "
            f"t->resume_at = {self._wait_count}; return; resume_{self._wait_count}:;"
        )

    def definition(self):
        lines = list(self._translate(self._source.body))
        fields = " ".join(self._fields)
        if not self.can_wait:
            return "\n".join([f"{self.signature} {{", fields, *lines, "}"])
        cases = (f"case {each}: goto resume_{each};" for each in range(1, self._wait_count + 1))
        return "\n".join(
            [
                f"struct {self.c_name} {{ {fields} }};",
                f"{self.signature} {{",
                f"struct {self.c_name}* r = (void*)t->registers;",
                f"switch (t->resume_at) {{ {' '.join(cases)} }}",
                *lines,
                "}",
            ]
        )

    def description(self):
        """The kernel's `Kernel`, of `abi.h`."""
        registers_size = f"sizeof(struct {self.c_name})" if self.can_wait else 0
        parameters = f"{len(self._parameters)}, (Parameter[]){{{''.join(self._parameters)} {{0}}}}"
        return f'{{"{self._source.name}", {self.c_name}, {registers_size}, {parameters}}},'

    def _field(self, name):
        return f"r->{name}" if self.can_wait else name

    def _unique(self, name):
        return re.sub(r"\W", "", f"n{next(self._numbers)}_{name}")

    def _declare(self, block):
        names = {}
        for register in block.registers:
            self._fields.append(f"u64 {(field := self._unique(register))};")
            names[register] = self._field(field)
        for variable in block.variables:
            if variable.space in ("local", "param"):
                field = self._unique(variable.name)
                self._fields.append(f"_Alignas(16) char {field}[{variable.size}];")
                names[variable.name] = f"((u64){self._field(field)} + PTX_PRIVATE)"
                if variable.space == "local":
                    self.local_arrays.append(self._field(field))
            else:
                names[variable.name] = self.module.declare(variable)
        return names

    def _translate(self, block):
        labels = [each for each in block.items if isinstance(each, Label)]
        self._names = self._names.new_child(self._declare(block))
        self._labels = self._labels.new_child(
            {each.name: each.targets or self._unique(each.name) for each in labels}
        )
        for item in block.items:
            if isinstance(item, Block):
                yield from self._translate(item)
            elif not isinstance(item, Label):
                yield self._translate_statement(item)
            elif not item.targets:
                yield f"{self._labels[item.name]}:;"
        self._names, self._labels = self._names.parents, self._labels.parents

    def _translate_statement(self, statement):
        waits_before = self._wait_count
        try:
            code = rules.translate(self, statement)
        except UnsupportedError as error:
            self._wait_count = waits_before
            code = failure(f"the simulator cannot run `{statement.text}` ({error})")
        if not statement.guard:
            return f"{{ {code} }}"
        negation = "!" * statement.guard.startswith("!")
        return f"if ({negation}{self.value(statement.guard.removeprefix('!'))}) {{ {code} }}"
