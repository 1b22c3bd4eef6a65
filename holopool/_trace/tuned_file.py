"""The YAML that `tune` and `report` give. `run --config` applies it, and it can be pasted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import yaml

from holopool._config.identity import Identity, display_names_of
from holopool._config.matching import TUNED_BEGINNING, TUNED_FORMAT, SectionPath
from holopool._config.schemas import APPLIES_TO, Settings
from holopool._trace.sizing import BudgetSizing, Sizing

BEGINNING = TUNED_BEGINNING.encode()
_HEADER = (
    f"{TUNED_BEGINNING}{TUNED_FORMAT} Apply them with `holopool run --config THIS_FILE`.\n"
    "# Or paste a section over the one of its name, if the app has holopool's allocators.\n"
)


def as_yaml(sizings: Sequence[Sizing], budget: BudgetSizing | None) -> str:
    tree: dict[str, Any] = {}
    for path, values in _entries([each for each in sizings if not each.library]):
        node = tree
        for key in path:
            node = node.setdefault(key, {})
        node.update(values)
    sections = yaml.safe_dump(tree, sort_keys=False, width=200) if tree else ""
    ending = (
        f"# One cap over all of the app would be: holopool run {budget.option}\n" if budget else ""
    )
    return _HEADER + sections + ending


def _entries(sizings: Sequence[Sizing]) -> Iterator[tuple[SectionPath, Settings]]:
    """A section has the largest sizes of the pools that read it. Others get their own entries."""
    runs: dict[Identity, list[Sizing]] = defaultdict(list)
    for sizing in sizings:
        runs[replace(sizing.identity, made_later=False)].append(sizing)
    pools = [_largest(each) for each in runs.values()]
    readers: dict[SectionPath, list[Sizing]] = defaultdict(list)
    left_alone = [pool for pool in pools if not pool.parameters]
    spared = {
        ".".join(name) for it in left_alone for name in (it.section or (), [it.identity.name])
    }
    for pool in pools:
        if pool.section and pool.parameters and ".".join(pool.section) not in spared:
            readers[pool.section].append(pool)

    covered = set()
    for path, group in readers.items():
        alike = [each for each in group if each.identity.class_name == group[0].identity.class_name]
        largest = _largest(alike)
        covered |= {each.identity for each in alike if each.parameters == largest.parameters}
        yield path, largest.values()
    taken = {pool.section[0] for pool in pools if pool.section}
    for pool, display_name in zip(
        pools, display_names_of([each.shown_as for each in pools]), strict=True
    ):
        if pool.parameters and pool.identity not in covered:
            while display_name in taken:
                display_name += f" ({pool.shown_as.users or pool.identity.made_at})"
            taken.add(display_name)
            sizes = replace(pool, unchanged={}).values()
            yield (display_name,), {APPLIES_TO: pool.identity.as_data()} | sizes


def _largest(sizings: Sequence[Sizing]) -> Sizing:
    values: dict[str, list[Any]] = defaultdict(list)
    for sizing in sizings:
        for key, value in sizing.parameters.items():
            values[key].append(value)
    parameters = {key: max(each) for key, each in values.items()}
    if "max_memory" in parameters:
        initial = sum(size for key, size in parameters.items() if key.endswith("initial_size"))
        parameters["max_memory"] = max(parameters["max_memory"], initial)
    if any(sizing.leaks for sizing in sizings):
        parameters = {}
    return replace(min(sizings, key=lambda each: each.identity.made_later), parameters=parameters)
