"""The learning curves as a figure for print."""

import io
import math
import textwrap
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from runner.report import curves
from runner.report.grouping import Report, Task

_STYLE: Any = {
    "text.parse_math": False,  # a name with two dollar signs stays text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # many publishers refuse the default, Type 3
}
_DASHES = {"all": "-", "fewer": "--", "unfinished": ":"}
_MOST_COLUMNS = 3
_TITLE_WIDTH = 44  # characters, which fit over one panel


def as_figure(report: Report, kind: str, maker: str, *, caption: bool = True) -> bytes:
    """Return the learning curves as a PNG, SVG or PDF file."""
    rows = math.ceil(len(report.tasks) / _MOST_COLUMNS)
    columns = math.ceil(len(report.tasks) / rows)
    legend_rows = min(curves.MOST_SHOWN, max(len(task.groups) for task in report.tasks))
    with matplotlib.rc_context(_STYLE):
        size = max(5, 4 * columns), (2.9 + 0.17 * legend_rows) * rows
        figure, usual, kinds = Figure(size, layout="constrained"), curves.colours(report), set()
        for place, task in enumerate(report.tasks, 1):
            kinds |= _draw(figure.add_subplot(rows, columns, place), task, report.axis, usual)
        meanings = [text for name, text in curves.LINE_KINDS.items() if name in kinds]
        if caption:
            text = "\n".join(["Means over seeds, with 95% confidence bands", *meanings])
            figure.supxlabel(text, fontsize="small", color="#555555")
        file = io.BytesIO()
        metadata = {"Software" if kind == "png" else "Creator": maker}
        figure.savefig(file, format=kind, dpi=150, metadata=metadata, bbox_inches="tight")
    return file.getvalue()


def _draw(axes: Any, task: Task, axis: str, usual: dict[str, str]) -> set[str]:
    """Return the kinds of line that it drew."""
    groups, kinds = task.groups[: curves.MOST_SHOWN], set[str]()
    colours = curves.plot_colours([group.method for group in groups], usual)
    alpha = curves.band_opacity(groups)
    for group, colour in zip(groups, colours, strict=True):
        for line in curves.lines_of(group, task.metric, axis):
            marker = "o" if len(line.x) == 1 else None
            axes.plot(line.x, line.y.value, color=colour, ls=_DASHES[line.kind], marker=marker)
            if line.y.low is not None:
                axes.fill_between(line.x, line.y.low, line.y.high, color=colour, alpha=alpha, lw=0)
            kinds.add(line.kind)
    axes.set(
        title=textwrap.fill(task.name, _TITLE_WIDTH, break_on_hyphens=False),
        xlabel=task.x_title(axis),
        ylabel=task.y_title,
    )
    axes.set_ylim(*np.clip(axes.get_ylim(), *curves.widest_view(task)))
    if axis == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
    axes.legend(
        [Line2D([], [], color=colour) for colour in colours],
        [group.legend for group in groups],
        title=f"The first {len(groups)} of {len(task.groups)}"
        if task.groups[len(groups) :]
        else None,
        loc="upper center",
        bbox_to_anchor=(0.5, -0.2),
        frameon=False,
    )
    return kinds
