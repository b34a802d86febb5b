"""A saved view of MLflow's table of runs, which shows the returns and every job of a sweep.

The UI takes its columns from no address. It does load a view that an experiment's tag holds.
"""

import json
import time
from collections.abc import Sequence
from typing import Any

from runner.tracking import mlflow_store as store

_KEY = "runner"
_NEWEST_RUNS, _MOST_SETTINGS, _MOST_METRICS = 100, 4, 4
_IN_NAME = ("env", "env.id", "policy", "seed")
_NAME_COLUMN = "attributes.`Run Name`"
# An older UI takes the tag for its whole state, and fills in none of these defaults.
_DEFAULTS = {
    **dict.fromkeys(("datasetsFilter", "runsPinned", "runsHidden"), ()),
    **{key: {} for key in ("runsExpanded", "runsVisibilityMap", "groupsExpanded")},
    "searchFilter": "",
    "startTime": "ALL",
    "lifecycleFilter": "Active",
    "modelVersionFilter": "All Runs",
    "runsHiddenMode": "FIRST_10_RUNS",
    "autoRefreshEnabled": True,
}


def has_named_views() -> bool:
    """Return whether MLflow's UI is known to list saved views by name."""
    major, minor = store.import_mlflow().__version__.split(".")[:2]
    return (int(major), int(minor)) >= (3, 18)


def returns_page(client: Any) -> str:
    """Save the view in the experiment of the newest run, and return the path that opens it."""
    experiments = client.search_experiments(order_by=["creation_time DESC"])
    if not experiments:
        return "/"
    ids = [each.experiment_id for each in experiments]
    newest = client.search_runs(ids, f"tags.`{store.ID_TAG}` != ''", max_results=1)
    experiment = newest[0].info.experiment_id if newest else ids[0]
    state = _view_of(client.search_runs([experiment], max_results=_NEWEST_RUNS))
    view = {"name": "Returns", "createdAt": int(time.time() * 1000), "state": json.dumps(state)}
    view = view if has_named_views() else _DEFAULTS | state
    try:
        client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{_KEY}", json.dumps(view))
    except store.import_mlflow().MlflowException:  # a store that is read-only
        return store.runs_page(experiment)
    return f"{store.runs_page(experiment)}&viewStateShareKey={_KEY}"


def _view_of(runs: Sequence[Any]) -> dict[str, Any]:
    chosen = (run.data.params.get("trainer.best_metric") for run in runs)
    success = ("test/success_rate" for run in runs if "test/success_rate" in run.data.metrics)
    names = ["test/return", *filter(None, chosen), *success]
    names = [*list(dict.fromkeys(names))[:_MOST_METRICS], "train/return"]
    metrics = list(map(store.legal_key, names))
    columns = [f"metrics.`{key}`" for key in metrics]
    columns += [f"params.`{key}`" for key in _typed_and_varied(runs)[:_MOST_SETTINGS]]
    longest = max((len(run.info.run_name or "") for run in runs), default=0)
    widths = {_NAME_COLUMN: min(max(_width(longest), 300), 520)}
    widths |= {column: _width(len(column.split("`")[1])) for column in columns}
    return {
        "selectedColumns": columns,
        "columnOrder": [_NAME_COLUMN, *columns],
        "columnWidths": widths,
        # The UI folds jobs under their sweep only when it sorts by `start_time`. This is its alias.
        "orderByKey": "attributes.`Created`",
        "orderByAsc": False,
        # The UI adds a chart for each other metric. By the alphabet, the losses would be on top.
        "compareRunSections": [{"uuid": _KEY, "name": "Returns", "display": True, "columns": 2}],
        "compareRunCharts": list(map(_chart, metrics)),
        "isAccordionReordered": True,
    }


def _width(characters: int) -> int:
    """Return the pixels that a column needs for a text of this length."""
    return 60 + 7 * characters


def _chart(metric: str) -> dict[str, Any]:
    axes = {"xAxisKey": "step", "xAxisScaleType": "linear", "scaleType": "linear", "range": {}}
    shared = {"useGlobalXaxisKey": True, "useGlobalLineSmoothing": True, "lineSmoothness": 0}
    place = {"uuid": f"{_KEY}-{metric}", "metricSectionId": _KEY}
    return {"type": "LINE", "metricKey": metric} | place | axes | shared


def _typed_and_varied(runs: Sequence[Any]) -> list[str]:
    """Return the settings that were typed for some run, and in which the runs differ."""
    words = (word for run in runs for word in run.data.tags.get("runner.overrides", "").split())
    typed = dict.fromkeys(store.legal_key(word.partition("=")[0].lstrip("+")) for word in words)
    params = [run.data.params for run in runs if run.data.params]
    return [
        key for key in typed if key not in _IN_NAME and len({each.get(key) for each in params}) > 1
    ]
