"""What the adapter knows of a fragment beyond GXF's graph.

This class is for a fragment that was built in C++, of which little more can be known. For one that
was built in Python, `fragments.py` has a subclass.
"""

from collections.abc import Sequence

from holopool import _core
from holopool._holoscan.gxf.entities import Entities, OperatorEntity
from holopool._holoscan.gxf.fragment_pools import FragmentPools
from holopool._holoscan.gxf.traits import traits_of_cpp_class
from holopool._memory.allocator import Allocator
from holopool._supervisor.graph import OperatorNode, OperatorTraits

_LOGGER = "15add_data_loggerE{}St10shared_ptrINS_10DataLoggerEE"
_WAYS_TO_ADD_A_LOGGER = [
    f"_ZN8holoscan{owner}{_LOGGER.format(passed)}"
    for owner in ("8Fragment", "11Application", "8Subgraph")
    for passed in ("RK", "")
]


class FragmentView:
    python_object: object = None
    framework_types: tuple[type, ...] = ()
    tensor_types: tuple[type, ...] = ()
    # Whether an UnboundedAllocator in the graph that is not ours can be one of the app's own pools.
    is_built_in_cpp = True

    def __init__(self, entities: Entities) -> None:
        self.entities = entities

    @property
    def name(self) -> str:
        return self.entities.fragment_name

    @property
    def pools(self) -> FragmentPools | None:
        """Those that the app made from our classes."""
        return None

    def complete_identities(self, pools: Sequence[Allocator]) -> None:
        """Of new pools among those."""

    def operators(self) -> list[OperatorEntity]:
        return self.entities.operators

    def describe(self, node: OperatorNode) -> OperatorNode:
        return node

    def class_name_of(self, operator: OperatorEntity) -> str:
        return self._cpp_class_of(operator)

    def traits_of(self, operator: OperatorEntity) -> OperatorTraits:
        return traits_of_cpp_class(self._cpp_class_of(operator))

    def _cpp_class_of(self, operator: OperatorEntity) -> str:
        cpp_object = self.entities.cpp_object_of(operator)
        return _core.class_name_of(cpp_object) if cpp_object else ""

    def may_have_data_loggers(self) -> bool:
        return any(map(_core.is_imported_outside_holoscan, _WAYS_TO_ADD_A_LOGGER))

    def watch_messages(self) -> None:
        """Called before each watched run. We cannot see what a C++ operator keeps."""
