"""The terminal. Results go to stdout and remarks to stderr; nothing that a user or a peer wrote is markup."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

remarks = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """One line, with no control characters."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def say(*lines: str) -> None:
    for line in lines:
        remarks.print(printable(line))


def print_wrapped(text: str, indent: str = "") -> None:
    wrapper = textwrap.TextWrapper(_width(), indent, indent + "  ", break_on_hyphens=False)
    print(wrapper.fill(printable(text)))


def print_table(
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    text: Sequence[int] = (0,),
    notes: Sequence[str] = (),
) -> None:
    """Columns are aligned as numbers, except those in `text`. A cell that is None shows a dash."""
    table = Table(
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        collapse_padding=True,
    )
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index in text else "right", overflow="fold")
    for row in rows:
        table.add_row(*("-" if cell is None else printable(str(cell)) for cell in row))
    console = Console(markup=False, highlight=False, emoji=False, width=_width())
    console.print(printable(title), style="bold")
    console.print(table)
    for note in notes:
        console.print(printable(note))
    console.print()


def _width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 200
