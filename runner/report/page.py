"""A report as one page, which holds all that it needs."""

import re
from importlib import resources

import jinja2

from runner.core.errors import import_extra
from runner.report import curves, diagnostics, labels, plots, table
from runner.report.comparison import Comparison
from runner.report.evaluated import Scores
from runner.report.grouping import Report, count


def as_page(report: Report, scores: Scores, maker: str) -> str:
    """Return the report as one HTML page."""
    comparison, colours = Comparison(report), curves.colours(report)
    drawn = {
        f"curves-{place}": {
            axis: plots.learning_curves(task, axis, colours) for axis in ("steps", "time")
        }
        for place, task in enumerate(report.tasks)
    }
    if comparison.means:
        drawn["means"] = {"only": plots.interquartile_means(comparison, colours)}
        drawn["profiles"] = {"only": plots.profiles(comparison, colours)}
    if comparison.improvements:
        drawn["improvements"] = {"only": plots.improvements(comparison)}
    meanings = {}
    for axis in ("steps", "time"):
        kinds = set().union(*(plots.kinds(each[axis]) for each in drawn.values() if axis in each))
        meanings[axis] = [text for kind, text in curves.LINE_KINDS.items() if kind in kinds]
    source = resources.files("runner.report").joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(source).render(
        maker=maker,
        report=report,
        comparison=comparison,
        methods=len(colours),
        count=count,
        tests=table.of_tests(report),
        scores=table.of_scores(scores) if scores.names else None,
        diagnostics=diagnostics.for_page(report),
        colours=curves.COLOURS,
        curves=curves,
        meanings=meanings,
        differing=labels.differing([group.settings for group in report.groups]),
        plots=drawn,
        plotly=_plotly_script(),
    )


def _plotly_script() -> str:
    """Return plotly.js. That of Plotly 5 would fetch a stylesheet for maps as it starts."""
    script = import_extra("plotly.offline", "report", "A report as a page").get_plotlyjs()
    return re.sub(r'"https://[^"]*/maplibre-gl\.css"', '"data:text/css,"', script)
