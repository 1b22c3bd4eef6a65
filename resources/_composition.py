"""Completes a pool's identity: its fragment, and the operators and conditions that are given it."""

import functools
import pkgutil
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any

import wrapt

from holopool._config.identity import Identity
from holopool._memory import supervision
from holopool._memory.allocator import Allocator
from holopool._memory.info import numbers_with_no_app

from holoscan import operators as stock_operators
from holoscan.core import Application, Condition, Fragment, Operator

_ATTRIBUTE = "_holopool_composition"
_GIVEN_TO = "_holopool_given_to"
_NUMBERED_BY_HOLOSCAN = re.compile(r"unnamed_operator_\d+$")


class NoApp(Fragment):
    """Holoscan's constructors need a fragment, even for a resource that no app will run."""


@dataclass
class _Composition:
    pools: list[Allocator] = field(default_factory=list)
    numbers: Counter[tuple[str, ...]] = field(default_factory=Counter)


def name_of(fragment: Any) -> str:
    return "" if isinstance(fragment, Application) else str(fragment.name)


def note_pool(pool: Any, fragment: Any) -> None:
    composition = vars(fragment).setdefault(_ATTRIBUTE, _Composition())
    numbers = numbers_with_no_app if isinstance(fragment, NoApp) else composition.numbers
    identity = pool._info.identity
    key = identity.class_name, pool.name, identity.variable  # a Subgraph gives the name a prefix
    numbers[key] += 1
    pool._info.identity = replace(
        identity, name=pool.name, fragment=name_of(fragment), number=numbers[key]
    )
    if supervision.current and not isinstance(fragment, NoApp):
        composition.pools.append(pool)
    if supervision.current:
        setattr(pool, _GIVEN_TO, set())  # its shares have the same set
        _watch_constructors()


def finish_composition(fragment: Any) -> list[Allocator]:
    """The pools that it has made since it was last composed."""
    pools: list[Allocator] = vars(fragment).pop(_ATTRIBUTE, _Composition()).pools
    operators = {operator.name: operator for operator in fragment.graph.get_nodes()}
    users: dict[int, set[str]] = defaultdict(set)
    for name, operator in operators.items():
        for pool in pools_of(operator):
            users[id(pool._info)].add(name)
        for condition in operator.conditions.values():  # one in Python that asks a pool itself
            for pool in _pools_among(getattr(condition, "__dict__", {}).values()):
                note_awaited(pool, [] if pool._info.awaited else [None])
    numbers: Counter[Identity] = Counter()
    for pool in pools:
        names = users[id(pool._info)] | (getattr(pool, _GIVEN_TO) & operators.keys())
        lasting = {_NUMBERED_BY_HOLOSCAN.sub(type(operators[n]).__name__, n) for n in names}
        identity = replace(pool._info.identity, operators=tuple(sorted(lasting)))
        numbers[alike := replace(identity, made_at="", number=1)] += 1
        pool._info.identity = replace(identity, number=numbers[alike])
    return pools


def pools_of(operator: Any) -> list[Allocator]:
    """Those that Python can find on it. A C++ operator does not show its arguments."""
    return _pools_among([*operator.resources.values(), *getattr(operator, "__dict__", {}).values()])


def _pools_among(values: Iterable[object]) -> list[Allocator]:
    return [each for each in values if isinstance(each, Allocator)]


def _watch_constructors() -> None:
    """Of every operator and condition class that C++ has defined so far."""
    _watch_later_imports()
    for base, note in ((Operator.__base__, _given_to), (Condition.__base__, _named_by)):
        for kind in _family_of(base):
            make = vars(kind).get("__init__")
            if make is not None and not isinstance(make, FunctionType):
                kind.__init__ = _noting(kind.__init__, note)


@functools.cache
def _watch_later_imports() -> None:
    """Holoscan loads each of its operators when it is first named."""
    modules = pkgutil.iter_modules(stock_operators.__path__, "holoscan.operators.")
    for name in {module.name for module in modules} - sys.modules.keys():
        wrapt.register_post_import_hook(lambda _: _watch_constructors(), name)


def _family_of(kind: Any) -> Iterator[Any]:
    yield kind
    for each in kind.__subclasses__():
        yield from _family_of(each)


def _noting(make: Any, note: Any) -> Any:
    @functools.wraps(make)
    def noting_init(self: Any, /, *arguments: Any, **options: Any) -> None:
        make(self, *arguments, **options)
        for pool in _pools_among([*arguments, *options.values()]):
            note(self, pool)

    return noting_init


def _given_to(operator: Any, pool: Allocator) -> None:
    getattr(pool, _GIVEN_TO, set()).add(operator.name)


def _named_by(_: Any, pool: Allocator) -> None:
    note_awaited(pool, [None])


def note_awaited(pool: Allocator, sizes: Iterable[int | None]) -> None:
    """A condition paces its operator by the pool's limit, so a budget must not take that away."""
    pool._info.awaited += tuple(sizes)
    if supervision.current and supervision.current.budget:
        pool._reconfigure({}, even_in_use=True)
    pool._announce()
