"""Finds the Python fragment whose graph GXF is about to run. An application is a fragment too.

GXF gives us only its context. Python's side of the graph has what GXF does not show, such as which
operators are written in Python, so we keep a weak list of every fragment.

We cannot ask each fragment for its context: that would give an executor to one that has none, and
another thread may be initialising it. So we take an operator from the context, and look for the
fragment whose address that operator holds.
"""

import ctypes
import functools
import gc
import weakref
from collections.abc import Callable
from typing import Any

from holopool._cudart import loaded_path
from holopool._holoscan.gxf.components import Context
from holopool._holoscan.gxf.fragment_pools import FragmentPools
from holopool._memory.messages import is_a
from holopool._supervisor import patches

from holoscan.core import Application, Fragment

_WORDS_OF_AN_OPERATOR = 16  # holoscan::Operator has its fragment's address among its first fields
_fragments: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by id


def list_fragments(may_exist_already: bool) -> None:
    for kind in (Application, Fragment):
        patches.FRAGMENTS.wrap(kind, "__init__", _construct)
    for each in gc.get_objects() if may_exist_already else ():
        if is_a(each, (Application, Fragment)):
            _fragments[id(each)] = each


def _construct(
    call: Callable[..., None], fragment: Any, /, *arguments: Any, **options: Any
) -> None:
    call(fragment, *arguments, **options)
    _fragments[id(fragment)] = fragment


def fragment_running_in(context: Context) -> Any:
    """None if no fragment can be found, as for a graph that was built in C++."""
    fragments = [it for each in _fragments.valuerefs() if (it := each()) is not None]
    words = _first_words_of_an_operator(context) - {0}
    likely = [each for each in fragments if _address_in_cpp(each) in words]
    # A graph may have nothing but GXF's own codelets. A fragment with pools has an executor.
    likely += [each for each in fragments if FragmentPools.find(each)]
    return next((each for each in likely if Context.of(each) == context), None)


def _first_words_of_an_operator(context: Context) -> set[int]:
    wrappers = context.components_of_type("holoscan::gxf::GXFWrapper")
    operator = wrappers and _operator_behind()(context.address_of(max(wrappers)))  # the newest
    return set((ctypes.c_size_t * _WORDS_OF_AN_OPERATOR).from_address(operator) if operator else ())


def _address_in_cpp(fragment: Any) -> int:
    """pybind11 keeps it straight after Python's header. It is 0 until the constructor has run."""
    return ctypes.c_size_t.from_address(id(fragment) + object.__basicsize__).value


@functools.cache
def _operator_behind() -> Callable[[int], int]:
    library = ctypes.CDLL(loaded_path("libholoscan_core.so"))
    signature = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)
    return signature(("_ZNK8holoscan3gxf10GXFWrapper2opEv", library))
