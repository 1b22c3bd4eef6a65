"""What tells one pool from another, whatever its name: where it was made, and who uses it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from holopool._config import parameters as read
from holopool._config.schemas import SCHEMAS
from holopool._errors import ConfigError, bad_parameter

_MOST_OPERATORS_SHOWN = 4


@dataclass(frozen=True)
class Identity:
    class_name: str
    name: str
    made_at: str = ""  # such as "app.py:12", or the name of a C++ program
    variable: str = ""  # the variable or keyword argument that it is assigned to on that line
    operators: tuple[str, ...] = ()
    fragment: str = ""
    number: int = 1  # among its fragment's pools that are otherwise alike
    made_later: bool = False  # after its fragment's first `compose`, or in a child process

    @property
    def users(self) -> str:
        shown, rest = self.operators[:_MOST_OPERATORS_SHOWN], self.operators[_MOST_OPERATORS_SHOWN:]
        return ", ".join(shown) + (f" and {len(rest)} more" if rest else "")

    @property
    def origin(self) -> str:
        """Such as "made at app.py:12, used by convert"."""
        parts = (("made at", self.made_at), ("in", self.fragment), ("used by", self.users))
        return ", ".join(f"{words} {value}" for words, value in parts if value)

    def __str__(self) -> str:
        return f"{self.class_name} {self.name!r}" + (f" ({self.origin})" if self.origin else "")

    def as_json(self, display_name: str) -> dict[str, object]:
        """What the commands add to a pool's name and class."""
        place = {"made_at": self.made_at or None, "fragment": self.fragment or None}
        return {"id": display_name, "operators": self.operators, **place}

    def as_data(self) -> dict[str, Any]:
        """As it is stored, in tuned files and traces."""
        blank = Identity(self.class_name, SCHEMAS[self.class_name].default_name)
        fields = {key: value for key, value in vars(self).items() if value != vars(blank)[key]}
        lists = {"operators": list(self.operators)} if self.operators else {}
        return {"class": self.class_name} | fields | lists

    @classmethod
    def from_data(cls, data: object) -> "Identity":
        if not isinstance(data, Mapping) or "class" not in data:
            raise bad_parameter("class", "write a mapping, with the pool's `class` in it")
        fields = {key: read.read_parameter(key, value, _READERS) for key, value in data.items()}
        schema = SCHEMAS[fields.pop("class")]
        return cls(schema.name, fields.pop("name", schema.default_name), **fields)

    @property
    def has_no_line(self) -> bool:
        """As a pool that was made in C++. Of its operators, we know only the first."""
        return bool(self.made_at) and not self.made_at.rpartition(":")[2].isdigit()

    def likeness(
        self, pool: "Identity", knows_operators: bool, has_a_unique_name: bool
    ) -> tuple[float, ...] | None:
        """How well this stored identity fits a pool, if at all. Lines move, so they count last."""
        if (self.class_name, self.fragment) != (pool.class_name, pool.fragment):
            return None
        ours, theirs = set(self.operators), set(pool.operators)
        same_name, same_variable = self.name == pool.name, self.variable == pool.variable
        same_number, same_line = self.number == pool.number, self.made_at == pool.made_at
        if self.has_no_line and pool.has_no_line and same_name and has_a_unique_name:
            return (2,)  # an edit of the graph may change a pool's first operator
        if ours and knows_operators:
            shared = len(ours & theirs) / len(ours | theirs)
            return (shared, same_variable, same_name, same_number, same_line) if shared else None
        is_named = self.name != SCHEMAS[self.class_name].default_name
        alike = same_name and (same_variable or is_named) and (same_number or ours)
        return (0, same_variable, same_line, same_number) if alike else None


def display_names_of(pools: Sequence[Identity]) -> list[str]:
    """One for each pool, and no two alike. A name that no other has is its own display name."""
    by_name: dict[str, list[int]] = defaultdict(list)
    for place, pool in enumerate(pools):
        by_name[pool.name].append(place)
    display_names = [""] * len(pools)
    for name, places in by_name.items():
        for tell in _WAYS_TO_TELL:
            details = [tell(pools[place]) for place in places]
            if (name or details[0]) and len(set(details)) == len(places):
                break
        else:
            details = [f"{detail} #{count}".strip() for count, detail in enumerate(details, 1)]
        for place, detail in zip(places, details, strict=True):
            display_names[place] = f"{name} ({detail})".strip() if detail else name
    return display_names


# Operators come before lines, so that a metric keeps its display name when the app is edited.
_WAYS_TO_TELL: tuple[Callable[[Identity], str], ...] = (
    lambda pool: "",
    lambda pool: pool.users or pool.made_at,
    lambda pool: pool.fragment or pool.made_at,
    lambda pool: ", ".join(filter(None, (pool.fragment, pool.made_at, pool.users))),
)


def _class_name(value: object) -> str:
    if not isinstance(value, str) or value not in SCHEMAS:
        raise ConfigError(f"write one of: {', '.join(SCHEMAS)}")
    return value


_READERS: dict[str, read.Reader] = {
    "class": _class_name,
    **dict.fromkeys(("name", "made_at", "variable", "fragment"), read.text),
    "operators": lambda value: tuple(read.names(value)),
    "number": read.integer(1),
    "made_later": read.flag,
}
