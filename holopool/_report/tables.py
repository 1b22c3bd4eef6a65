"""Tables for the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def print_table(
    title: str,
    columns: Sequence[str] | None,
    rows: Iterable[Sequence[object]],
    *,
    stderr: bool = False,
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_header=columns is not None)
    for name in columns or ("", ""):
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*(plain(cell) for cell in row))
    console = Console(stderr=stderr)
    if not console.is_terminal:
        console.width = 200
    console.print(plain(title), style="bold")
    console.print(table)


def plain(value: object) -> Text:
    """Users' names are never markup or terminal codes."""
    return Text("".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value)))
