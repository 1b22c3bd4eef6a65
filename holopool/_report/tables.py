"""Tables for the terminal."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

_Item = TypeVar("_Item")


def print_table(
    title: str,
    columns: Sequence[str] | None,
    rows: Iterable[Sequence[object]],
    *,
    footer: str = "",
    stderr: bool = False,
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_header=columns is not None, show_edge=False)
    cells = [[plain(cell) for cell in row] for row in rows]
    headings = list(enumerate(columns or ("", "")))
    filled = [(at, name) for at, name in headings if not cells or any(row[at] for row in cells)]
    for _, name in filled:
        table.add_column(name, overflow="fold")
    for row in cells:
        table.add_row(*(row[at] for at, _ in filled))
    console = Console(stderr=stderr)
    if not console.is_terminal:
        console.width = 200
    console.print(plain(title), style="bold")
    console.print(Padding.indent(table, 1))
    if footer:
        console.print(plain(f"  {footer}"))
    console.print()


def with_the_rest_left_out(
    items: Sequence[_Item], most: int, weight: Callable[[_Item], Any], noun: str
) -> tuple[list[_Item], str]:
    """The weightiest items, in their own order, and a footer that counts the others."""
    if len(items) <= most + 1:
        return list(items), ""
    places = sorted(range(len(items)), key=lambda place: weight(items[place]), reverse=True)
    footer = f"{len(items) - most:,} smaller {noun} are left out. `--json` has them all."
    return [items[place] for place in sorted(places[:most])], footer


def plain(value: object) -> Text:
    """Users' names are never markup or terminal codes."""
    return Text("".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value)))
