"""The page's plots, as Plotly's plain data. Its own classes would take seconds to check them."""

import html
import textwrap
from typing import Any

import numpy as np

from runner.report import curves
from runner.report.comparison import Comparison
from runner.report.grouping import Task
from runner.report.statistics import Estimate
from runner.report.table import with_interval

Plot = dict[str, Any]

_DASHES = {"all": "solid", "fewer": "dash", "unfinished": "dot"}
_GRID = "#e8e8e8"


def learning_curves(task: Task, axis: str, usual: dict[str, str]) -> Plot:
    """Return the plot of one task's curves."""
    colours = curves.plot_colours([group.method for group in task.groups], usual)
    traces, opacity = [], curves.band_opacity(task.groups)
    for rank, (group, colour) in enumerate(zip(task.groups, colours, strict=True)):
        lines = curves.lines_of(group, task.metric, axis)
        shown = {"visible": True if rank < curves.MOST_SHOWN else "legendonly"}
        traces += [trace | shown for trace in _traces(group.legend, lines, colour, opacity)]
    layout, (low, high) = _layout(task.x_title(axis), task.y_title), curves.widest_view(task)
    layout["yaxis"]["autorangeoptions"] = {"clipmin": low, "clipmax": high}
    return {"data": traces, "layout": layout}


def kinds(plot: Plot) -> set[str]:
    """Return the kinds of line that a plot has."""
    dashes = {trace.get("line", {}).get("dash") for trace in plot["data"]}
    return {kind for kind, dash in _DASHES.items() if dash in dashes}


def profiles(comparison: Comparison, usual: dict[str, str]) -> Plot:
    """Return the plot of the methods' performance profiles."""
    colours, traces = curves.plot_colours(list(comparison.profiles), usual), []
    for (label, shares), colour in zip(comparison.profiles.items(), colours, strict=True):
        traces += _traces(label, [curves.Line("all", comparison.thresholds, shares)], colour)
    return {"data": traces, "layout": _layout("scaled final return", "share of runs above it")}


def interquartile_means(comparison: Comparison, usual: dict[str, str]) -> Plot:
    """Return the plot of the methods' interquartile means."""
    rows = {_text(label): estimate for label, estimate in comparison.means.items()}
    colours = curves.plot_colours(list(comparison.means), usual)
    return _intervals(rows, colours, "interquartile mean of the scaled final returns")


def improvements(comparison: Comparison) -> Plot:
    """Return the plot of how likely each method is to beat another."""
    rows = {}
    for (first, second), estimate in comparison.improvements.items():
        gap = "<br>" if len(first + second) > 40 else " "
        rows[f"{_text(first)}{gap}<i>beats</i> {_text(second)}"] = estimate
    plot = _intervals(rows, ["#555555"] * len(rows), "probability")
    even = {"type": "line", "x0": 0.5, "x1": 0.5, "y0": 0, "y1": 1, "yref": "paper"}
    plot["layout"]["shapes"] = [even | {"line": {"dash": "dot", "width": 1}}]
    return plot


def _traces(name: str, lines: list[curves.Line], colour: str, opacity: float = 0.18) -> list[Plot]:
    """They share one entry in the legend, which toggles them all."""
    traces = []
    for place, line in enumerate(lines):
        x, shared = _numbers(line.x), {"legendgroup": name, "name": _text(name)}
        if line.y.low is not None:
            outline = {"x": x + x[::-1], "y": _numbers([*line.y.high, *line.y.low[::-1]])}
            faint = f"{colour}{round(255 * opacity):02x}"
            band = {"fill": "toself", "fillcolor": faint, "mode": "none"}
            traces.append(shared | outline | band | {"showlegend": False, "hoverinfo": "skip"})
        style = {
            "mode": "lines" if len(x) > 1 else "markers",
            "line": {"color": colour, "dash": _DASHES[line.kind]},
            "marker": {"color": colour},
            "showlegend": place == 0,
            "hovertemplate": "%{fullData.name}<br>%{y:,.4~r} at %{x:,}<extra></extra>",
        }
        traces.append(shared | style | {"x": x, "y": _numbers(line.y.value)})
    return traces


def _intervals(rows: dict[str, Estimate], colours: list[str], title: str) -> Plot:
    traces = []
    for place, (estimate, colour) in enumerate(zip(rows.values(), colours, strict=True)):
        shared = {"marker": {"color": colour, "size": 11}, "line": {"color": colour, "width": 4}}
        shared_hover = {"hoverinfo": "text", "hovertext": with_interval(estimate), **shared}
        if estimate.low is not None:
            bar = {"x": _numbers(estimate[1:]), "y": [place] * 2, "mode": "lines"}
            traces.append(shared_hover | bar)
        traces.append(shared_hover | {"x": _numbers(estimate[:1]), "y": [place], "mode": "markers"})
    layout = _layout(title, "")
    places, edge = list(range(len(rows))), [len(rows) - 0.5, -0.5]
    ends = [0, 1, *(end for estimate in rows.values() for end in estimate if end is not None)]
    margin = 0.02 * (max(ends) - min(ends))
    layout["xaxis"] |= {"range": _numbers([min(ends) - margin, max(ends) + margin])}
    layout["yaxis"] |= {"tickvals": places, "ticktext": list(rows), "range": edge}
    # The numbers stand at the right, so that nobody has to read them off the axis.
    beside = {"xref": "paper", "x": 1, "xanchor": "left", "showarrow": False}
    layout["annotations"] = [
        beside | {"y": place, "text": with_interval(estimate)}
        for place, estimate in enumerate(rows.values())
    ]
    layout["margin"]["r"] = 170
    height = 90 + sum(32 + 16 * name.count("<br>") for name in rows)
    return {"data": traces, "layout": layout | {"showlegend": False, "height": height}}


def _layout(x_title: str, y_title: str) -> Plot:
    axis = {"gridcolor": _GRID, "zerolinecolor": _GRID, "automargin": True}
    return {
        "xaxis": axis | {"title": {"text": _text(x_title)}},
        "yaxis": axis | {"title": {"text": _text(y_title)}},
        "height": 380,
        "margin": {"t": 30, "r": 10, "b": 50, "l": 60},
        "font": {"family": "system-ui, sans-serif", "size": 13},
        "showlegend": True,
        "legend": {"tracegroupgap": 0},
        "hovermode": "closest",
    }


def _text(text: str) -> str:
    """Plotly reads some HTML in any text, links included."""
    return "<br>".join(html.escape(line, quote=False) for line in textwrap.wrap(text, 48))


def _numbers(values: Any) -> list[float | None]:
    return [
        float(f"{value:.8g}") if value == value else None for value in np.ravel(values).tolist()
    ]
