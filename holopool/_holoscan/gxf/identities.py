"""Completes a pool's identity with its fragment, and the operators and conditions that use it.

`--config` finds a pool by that identity. A Python operator's pools are among its attributes and
resources. A C++ operator or condition does not show its arguments, so we wrap their constructors.
"""

import functools
import pkgutil
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import wrapt

from holopool._config.identity import Identity
from holopool._holoscan.gxf.fragment_pools import FragmentPools
from holopool._memory.allocator import Allocator
from holopool._memory.identify import pools_with_no_app
from holopool._memory.messages import is_a
from holopool._supervisor import patches
from holopool._supervisor.supervisor import supervisor

from holoscan import operators as stock_operators
from holoscan.core import Application, Condition, Operator

_NUMBERED_BY_HOLOSCAN = re.compile(r"unnamed_operator_\d+$")


def name_of(fragment: Any) -> str:
    return "" if isinstance(fragment, Application) else str(fragment.name)


def note_new_pool(pool: Any, fragment: Any) -> None:
    """A Subgraph has by now put its prefix on the pool's name."""
    identity = replace(pool._info.identity, name=pool.name, fragment=name_of(fragment))
    pools = FragmentPools.find(fragment)
    pool._info.identity = (pools.numbering if pools else pools_with_no_app).numbered(identity)
    if pools and supervisor.options.is_whole_app:
        pools.new.append(pool)
        _wrap_constructors_after_imports(len(sys.modules))


def complete_identities(fragment: Any, pools: Sequence[Allocator]) -> None:
    """For a fragment's new pools, once it has been composed."""
    operators = {operator.name: operator for operator in fragment.graph.get_nodes()}
    users: dict[int, set[str]] = defaultdict(set)
    for name, operator in operators.items():
        for pool in pools_of(operator):
            users[id(pool._info)].add(name)
        for condition in operator.conditions.values():  # one in Python may ask a pool itself
            for pool in _pools_among(getattr(condition, "__dict__", {}).values()):
                pool._note_awaited([] if pool._info.condition_sizes else [None])
    numbers: Counter[Identity] = Counter()
    for info in (pool._info for pool in pools):
        names = users[id(info)] | (info.given_to & operators.keys())
        # Holoscan's numbers change as an app is edited, so such an operator goes by its class.
        lasting = {_NUMBERED_BY_HOLOSCAN.sub(type(operators[n]).__name__, n) for n in names}
        identity = replace(info.identity, operators=tuple(sorted(lasting)))
        numbers[alike := replace(identity, made_at="", number=1)] += 1
        info.identity = replace(identity, number=numbers[alike])


def pools_of(operator: Any) -> list[Allocator]:
    """The pools among an operator's resources and attributes."""
    return _pools_among([*operator.resources.values(), *getattr(operator, "__dict__", {}).values()])


def _pools_among(values: Iterable[Any]) -> list[Allocator]:
    return [each for each in values if is_a(each, Allocator)]


@functools.lru_cache(1)
def _wrap_constructors_after_imports(module_count: int) -> None:
    """Only a new module can bring a new class, so the cache skips this until the count changes."""
    _wrap_constructors()


def _wrap_constructors() -> None:
    """Of every operator and condition class that C++ has defined so far."""
    _wrap_later_imports()
    for base, note in ((Operator.__base__, _given_to), (Condition.__base__, _awaited_by)):
        for kind in _family_of(base):
            construct = vars(kind).get("__init__")
            if construct is not None and not isinstance(construct, FunctionType):
                patches.POOL_USERS.wrap(kind, "__init__", functools.partial(_construct, note))


@functools.cache
def _wrap_later_imports() -> None:
    """Holoscan loads each of its operators when it is first named."""
    modules = pkgutil.iter_modules(stock_operators.__path__, "holoscan.operators.")
    for name in {module.name for module in modules} - sys.modules.keys():
        wrapt.register_post_import_hook(lambda _: _wrap_constructors(), name)


def _family_of(kind: Any) -> Iterator[Any]:
    yield kind
    for each in kind.__subclasses__():
        yield from _family_of(each)


def _construct(
    note: Callable[[Any, Allocator], None],
    call: Callable[..., None],
    component: Any,
    /,
    *arguments: Any,
    **options: Any,
) -> None:
    call(component, *arguments, **options)
    for pool in _pools_among([*arguments, *options.values()]):
        note(component, pool)


def _given_to(operator: Any, pool: Allocator) -> None:
    pool._info.given_to.add(operator.name)


def _awaited_by(condition: Any, pool: Allocator) -> None:
    pool._note_awaited([None])
