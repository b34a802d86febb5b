"""Printing a report's table."""

from rich.table import Table
from rich.text import Text

from runner.report.table import TextTable
from runner.terminal import console


def show(table: TextTable) -> None:
    """Print the table, its caption and its notes."""
    shown, out = Table(box=None, pad_edge=False), console.out
    for column, heading in enumerate(table.headings):
        is_number = column in table.numeric
        shown.add_column(Text(heading), justify="right" if is_number else "left", overflow="fold")
    for row in table.rows:
        shown.add_row(*map(Text, row))
    if not out.is_terminal:
        out.width = 10_000  # a file or a pipe gets each row on one line
    if table.rows:
        out.print(shown, soft_wrap=False)
        out.print("", table.caption, sep="\n")
    for note in table.notes:
        out.print(note)
