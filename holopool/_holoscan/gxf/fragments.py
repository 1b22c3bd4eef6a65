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
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from holopool import _core
from holopool._backpressure.gate import Gate
from holopool._errors import ConfigError
from holopool._holoscan.gxf import messages, runs
from holopool._holoscan.gxf.components import Context
from holopool._holoscan.gxf.entities import Entities, OperatorEntity
from holopool._holoscan.gxf.fragment_pools import FragmentPools
from holopool._holoscan.gxf.fragment_view import FragmentView
from holopool._holoscan.gxf.identities import complete_identities, name_of, pools_of
from holopool._holoscan.gxf.tensor_releases import release_tensors_promptly
from holopool._holoscan.gxf.traits import traits_of_python_class
from holopool._libraries import made_streams
from holopool._memory.allocator import Allocator
from holopool._memory.messages import is_a
from holopool._supervisor import patches
from holopool._supervisor.graph import OperatorNode, OperatorTraits

from holoscan.core import Application, Fragment, Operator, Tensor

_WORDS_OF_AN_OPERATOR = 16  # holoscan::Operator has its fragment's address among its first fields
_fragments: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by id


class PythonFragmentView(FragmentView):
    tensor_types = (Tensor.__base__,)
    framework_types = (Fragment, Operator)
    is_built_in_cpp = False

    def __init__(self, entities: Entities, fragment: Any) -> None:
        super().__init__(entities)
        self.python_object = self._fragment = fragment

    @functools.cached_property
    def _operators(self) -> dict[str, Any]:
        return {each.name: each for each in self._fragment.graph.get_nodes()}

    @property
    def name(self) -> str:
        return name_of(self._fragment)

    @property
    def pools(self) -> FragmentPools | None:
        return FragmentPools.find(self._fragment)

    def complete_identities(self, pools: Sequence[Allocator]) -> None:
        complete_identities(self._fragment, pools)

    def operators(self) -> list[OperatorEntity]:
        """In the order in which the app added them."""
        places = {name: place for place, name in enumerate(self._operators)}
        return sorted(super().operators(), key=lambda each: places.get(each.name, len(places)))

    def describe(self, node: OperatorNode) -> OperatorNode:
        if (operator := self._operators.get(node.name)) is None:
            return node
        gates = (
            getattr(each, "__dict__", {}).get("_gate") for each in operator.conditions.values()
        )
        return replace(
            node,
            python_object=operator if isinstance(operator, Operator) else None,
            pools=[pool._info for pool in pools_of(operator)],
            conditions=[gate for gate in gates if is_a(gate, Gate)],
        )

    def class_name_of(self, operator: OperatorEntity) -> str:
        found = self._operators.get(operator.name)
        is_in_python = isinstance(found, Operator)
        return type(found).__name__ if is_in_python else super().class_name_of(operator)

    def traits_of(self, operator: OperatorEntity) -> OperatorTraits:
        kind = type(self._operators.get(operator.name))
        if kind is Operator.__base__ or operator.name not in self._operators:
            return super().traits_of(operator)  # C++ made it
        return traits_of_python_class(kind, Operator)

    def may_have_data_loggers(self) -> bool:
        return bool(self._fragment.data_loggers)

    def watch_messages(self) -> None:
        release_tensors_promptly()
        messages.watch_receipts()
        if _core.is_sanitizing():
            messages.show_to_the_sanitizer()


def install(fragments_may_exist: bool) -> None:
    for kind in (Application, Fragment):
        patches.FRAGMENTS.wrap(kind, "__init__", _construct)
    for each in gc.get_objects() if fragments_may_exist else ():
        if is_a(each, (Application, Fragment)):
            _fragments[id(each)] = each
    made_streams.operator_classes.append(Operator)
    runs.install(_view_of)


def _construct(
    call: Callable[..., None], fragment: Any, /, *arguments: Any, **options: Any
) -> None:
    call(fragment, *arguments, **options)
    _fragments[id(fragment)] = fragment


def _view_of(entities: Entities) -> FragmentView:
    """Even in a Python app, a graph may have been built in C++."""
    fragments = [it for each in _fragments.valuerefs() if (it := each()) is not None]
    words = _first_words_of_an_operator(entities) - {0}
    likely = [each for each in fragments if _address_in_cpp(each) in words]
    # A graph may have nothing but GXF's own codelets. A fragment with pools has an executor.
    likely += [each for each in fragments if FragmentPools.find(each)]
    fragment = next((each for each in likely if Context.of(each) == entities.context), None)
    if fragment is not None:
        return PythonFragmentView(entities, fragment)
    objects = filter(None, map(entities.cpp_object_of, entities.operators))
    if any(_core.class_name_of(each).endswith("::PyOperator") for each in objects):
        raise ConfigError("it has Python operators, and no Python fragment was found for it")
    return FragmentView(entities)


def _first_words_of_an_operator(entities: Entities) -> set[int]:
    native = [each for each in entities.operators if each.is_native]
    operator = entities.cpp_object_of(native[-1]) if native else 0  # the newest
    return set((ctypes.c_size_t * _WORDS_OF_AN_OPERATOR).from_address(operator) if operator else ())


def _address_in_cpp(fragment: Any) -> int:
    """pybind11 keeps it straight after Python's header. It is 0 until the constructor has run."""
    return ctypes.c_size_t.from_address(id(fragment) + object.__basicsize__).value
