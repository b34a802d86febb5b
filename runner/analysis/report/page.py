"""A study as one page, which holds all that it needs."""

from importlib import resources

import jinja2
from plotly.offline import get_plotlyjs

from runner.analysis.report import curves, labels, plots, table
from runner.analysis.report.comparison import Comparison
from runner.analysis.report.study import Study, count


def as_page(study: Study, maker: str) -> str:
    comparison, colours = Comparison(study), curves.colours(study)
    drawn = {
        f"curves-{place}": {
            axis: plots.learning_curves(task, axis, colours) for axis in ("steps", "time")
        }
        for place, task in enumerate(study.tasks)
    }
    if comparison.means:
        drawn["means"] = {"only": plots.interquartile_means(comparison, colours)}
        drawn["profiles"] = {"only": plots.profiles(comparison, colours)}
    if comparison.improvements:
        drawn["improvements"] = {"only": plots.improvements(comparison)}
    unfinished = any(group.unfinished for group in study.groups)
    source = resources.files("runner.analysis.report").joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(source).render(
        maker=maker,
        study=study,
        comparison=comparison,
        methods=len(colours),
        count=count,
        table=table,
        curves=curves,
        unfinished=unfinished,
        differing=labels.differing([group.settings for group in study.groups]),
        plots=drawn,
        plotly=get_plotlyjs(),
    )
