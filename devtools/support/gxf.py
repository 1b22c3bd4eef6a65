"""Calls a GXF component's virtual methods, as a C++ operator does."""

import ctypes

Pointer = ctypes.c_void_p


class _Symbol(ctypes.Structure):
    _fields_ = (("file", Pointer), ("base", Pointer), ("name", ctypes.c_char_p), ("at", Pointer))


def _slot(component, index):
    return Pointer.from_address(Pointer.from_address(component).value + 8 * index).value


class Methods:
    """`like` is a stock component of the same class, whose slots still have their names."""

    def __init__(self, component, like):
        self._component, self._like = component, like

    def address(self, ending):
        for index in range(20):
            symbol = _Symbol()
            ctypes.CDLL(None).dladdr(Pointer(_slot(self._like, index)), ctypes.byref(symbol))
            if symbol.name.decode().endswith(ending):
                return _slot(self._component, index)
        raise LookupError(ending)

    def get(self, ending, *argument_types, result=ctypes.c_int):
        return ctypes.CFUNCTYPE(result, Pointer, *argument_types)(self.address(ending))
