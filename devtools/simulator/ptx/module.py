"""A whole module as C: its functions, and the `Module` of `abi.h` that describes them."""

import re

from simulator.ptx import syntax
from simulator.ptx.function import Function, Layout

_ADDRESS = re.compile(r"(?:generic\()?(?P<name>[\w$]+)\)?(?:\+(?P<offset>\d+))?")


def as_c(ptx):
    return Module(*syntax.parse(ptx)).as_c()


class Module:
    def __init__(self, variables, functions):
        self.site_count = 0
        self.addresses = {}  # C for each variable's address. A use of any other name fails
        self._shared, self._device, self._offsets = Layout(), Layout(), {}
        self._initialisers, self._descriptions = [], []
        for variable in variables:
            if address := self.declare(variable):
                self.addresses[variable.name] = address
        self.functions = {each.name: Function(self, each) for each in functions}

    def declare(self, variable):
        """Returns C for its address, or None if it cannot be had."""
        if variable.space == "shared":  # dynamic shared memory follows all the static
            return str(self._shared.place(variable)) if variable.size else "STATIC_SHARED_SIZE"
        offset = self._offsets[variable.name] = self._device.place(variable)
        values = [self._initial_value(each) for each in variable.values]
        if variable.is_external or None in values:
            del self._offsets[variable.name]
            return None
        if values:
            array = f"(u{8 * variable.element_size}[]){{{','.join(values)}}}"
            size = len(values) * variable.element_size
            self._initialisers.append(f"__builtin_memcpy(bytes + {offset}, {array}, {size});")
        self._descriptions.append(f'{{"{variable.name}", {offset}, {variable.size}}},')
        return f"(g->variables + {offset})"

    def _initial_value(self, text):
        if (bits := syntax.constant(text)) is not None:
            return f"{bits}u"
        pointer = _ADDRESS.fullmatch(text)
        if pointer and pointer["name"] in self._offsets:
            return f"address + {self._offsets[pointer['name']] + int(pointer['offset'] or 0)}"
        return None

    def as_c(self):
        functions = self.functions.values()
        definitions = [each.definition() for each in functions]  # these declare more variables
        kernels = "".join(each.description() for each in functions if each.is_kernel)
        return "\n".join(
            [
                '#include "prelude.h"',
                f"#define STATIC_SHARED_SIZE {-(-self._shared.size // 16) * 16}",
                *(f"{each.signature};" for each in functions),
                *definitions,
                "static void initialise(char* bytes, u64 address) {",
                *self._initialisers,
                "}",
                f"static const Kernel kernels[] = {{{kernels} {{0}}}};",
                f"static const Variable variables[] = {{{''.join(self._descriptions)} {{0}}}};",
                f"const Module module = {{kernels, variables, {self._device.size}, initialise,",
                f"                       STATIC_SHARED_SIZE, {self.site_count}}};",
            ]
        )
