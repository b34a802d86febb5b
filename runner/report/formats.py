"""A table as Markdown, CSV or LaTeX. The user's names stay text in each."""

import csv
import io
import re

from runner.report.table import TextTable

_LATEX = str.maketrans(
    {
        **{each: f"\\{each}" for each in "#$%&_{}"},
        **{each: f"{{{each}}}" for each in "[]*"},  # \\ would take one that starts the next row
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)


def as_markdown(table: TextTable) -> str:
    """Return the table and its notes as Markdown."""
    rule = ["--:" if column in table.numeric else "---" for column in range(len(table.headings))]
    rows = [
        [cell if column in table.numeric else _plain(cell) for column, cell in enumerate(row)]
        for row in table.rows
    ]
    lines = [f"| {' | '.join(row)} |" for row in (map(_plain, table.headings), rule, *rows)]
    return "\n\n".join(["\n".join(lines), *map(_plain, [table.caption, *table.notes])]) + "\n"


def as_csv(table: TextTable) -> str:
    """Return the table as CSV, with every digit."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_no_formula, row) for row in table.records)
    return text.getvalue()


def as_latex(table: TextTable, maker: str) -> str:
    """Return a `tabular` for booktabs. The caption and the notes are comments above it."""
    comments = [f"Written by {maker}. It needs \\usepackage{{booktabs}}.", table.caption]
    columns = "".join("r" if n in table.numeric else "l" for n in range(len(table.headings)))
    lines = [f"% {_printable(text)}" for text in [*comments, *table.notes]]
    lines += [f"\\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines.append(" & ".join(map(_latex_text, table.headings)) + r" \\")
    env = None
    for row in table.rows:
        lines += [r"\midrule"] * (row[0] != env)
        cells = [
            _latex_number(cell) if column in table.numeric else _latex_text(cell)
            for column, cell in enumerate(row)
        ]
        lines.append(" & ".join(["" if row[0] == env else cells[0], *cells[1:]]) + r" \\")
        env = row[0]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _latex_text(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", _printable(text).translate(_LATEX))  # -- would be a dash


def _latex_number(text: str) -> str:
    return "--" if text == "-" else text.replace("-", "$-$").replace("*", "$^*$")


def _printable(text: str) -> str:
    """A line break would end a comment."""
    return "".join(each if each.isprintable() else " " for each in text)


def _plain(text: str) -> str:
    """Markdown would take these characters for markup."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _no_formula(cell: object) -> object:
    """A spreadsheet runs a text that starts with one of these, unless a quote comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@")) else cell
