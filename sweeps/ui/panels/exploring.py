"""The table of runs, and the plots that its filter drives."""

from typing import Any

import numpy as np
import pandas as pd

from sweeps import redaction
from sweeps.metrics.steps import TIME
from sweeps.report.error_gist import gist
from sweeps.report.formats import number
from sweeps.report.page.search_section import searched_metric
from sweeps.stats.design import metric_names
from sweeps.stats.design.data import numbers
from sweeps.stats.design.grid_columns import SWEEP, is_number, word
from sweeps.status import Status
from sweeps.study import INDEX, PHASE, TRIAL
from sweeps.ui.charts import curve_chart, parallel_chart, run_charts
from sweeps.ui.charts.chart import MOST_SERIES, Chart
from sweeps.ui.reading.curve_store import ROW, Wanted
from sweeps.ui.selection import Selection, address

Values = dict[str, Any]

PAGE = 10
_MOST_COLUMNS = 10  # of parameters
_MOST_KEYS = 2000
_WINDOWS = ("1", "5", "20", "100", "1000")


def runs(seen: Selection) -> Values:
    data, query, joined = seen.data, seen.query, seen.joined
    places = [name for name in (INDEX, TRIAL, PHASE) if name in data.runs and data.runs[name].nunique() > 1]
    metrics = [*dict.fromkeys(filter(None, [seen.metric, *joined.main[:3]]))]
    columns = ["run", "status", *metrics, *joined.parameters[:_MOST_COLUMNS], *places]
    sort = query.choice("sort", ["", *columns, *(f"-{name}" for name in columns)])
    rows = _sorted(seen, sort)
    page = min(query.number("page", 0, 10**9), max(len(rows) - 1, 0) // PAGE)
    shown, table = data.subset(rows[page * PAGE : (page + 1) * PAGE]), []
    for place, (opened, row) in enumerate(seen.homes(shown)):
        status, error = (shown.runs[name].iloc[place] for name in ("status", "error"))
        note = redaction.shown(gist(error)) if isinstance(error, str) else ""
        if status == Status.RUNNING and opened.sweep.phase == "running":
            keys = _curve_keys(seen)
            for stage in dict.fromkeys(stage for stage, _ in keys):
                latest = opened.curves.latest(row.key(stage), [key for own, key in keys if own == stage][:2])
                note = ", ".join(f"{key} {number(value) or 'NaN'}" for key, value in latest.items()) or note
        cells = [_cell(shown.runs[name].iloc[place], name in metrics) for name in columns[2:]]
        link = address(screen="run", sweep=opened.sweep.name, run=row.id)
        table.append({"row": row, "link": link, "status": status, "cells": cells, "note": note})
    return {
        "columns": columns,
        "numeric": [is_number(data.runs[name]) for name in columns],
        "table": table,
        "sort": sort,
        "page": page,
        "first": page * PAGE + 1,
        "count": len(rows),
        "total": len(data.runs),
        "problem": seen.filtered[1],
        "picked": query.all("pick")[-2:],
    }


def _sorted(seen: Selection, sort: str) -> np.ndarray:
    """Return the chosen runs in order. By default those that run come first, and then the best."""
    runs, rows = seen.data.runs, np.flatnonzero(seen.chosen)
    if sort:
        name = sort if sort in runs else sort[1:]
        column = runs[name].iloc[rows]
        column = pd.Series(numbers(column), column.index) if name in seen.joined.metrics else column
        return np.asarray(column.sort_values(ascending=name == sort, kind="stable").index)
    status, score = runs["status"].iloc[rows].to_numpy(dtype=str), np.zeros(len(rows))
    if seen.metric and (metric := seen.data.metric(seen.metric)).goal:
        score = metric.values[rows] * (1 if metric.goal == "min" else -1)
    return rows[np.lexsort([status == Status.PENDING.value, score, status != Status.RUNNING.value])]


def _cell(value: Any, is_metric: bool) -> str:
    if pd.isna(value):
        return ""
    return number(float(value)) if is_metric and isinstance(value, float) else word(value)


def _curve_keys(seen: Selection) -> list[tuple[str, str]]:
    """Return each stage and key that has a curve: the declared metrics' first, then losses and scores."""
    declared = [(each["stage"], each["key"]) for each in seen.data.grid.intent.declared.values()]
    keys = dict.fromkeys(pair for opened in seen.opened for pair in opened.curves.keys()[:_MOST_KEYS])

    def rank(pair: tuple[str, str]) -> tuple[int, bool, bool]:
        place = declared.index(pair) if pair in declared else len(declared)
        return place, metric_names.is_counter(pair[1]), metric_names.kind_of(pair[1]) != "quality"

    return sorted(keys, key=rank)


def curves(seen: Selection) -> Values:
    query, known = seen.query, {f"{stage}.{key}": (stage, key) for stage, key in _curve_keys(seen)}
    is_one = bool(query.all("run"))
    names = [name for name in query.all("key") if name in known] or list(known)[: 4 if is_one else 2]
    homes = seen.homes(seen.data.subset(curve_chart.runs_to_draw(seen)[0]))
    colours = [name for name in seen.joined.parameters if seen.data.count([name]) <= MOST_SERIES]
    colour, logs = query.choice("colour", ["", *colours, "status"]), sorted({*query.all("log")} & {"x", "y"})
    smooth, is_grouped = int(query.choice("smooth", _WINDOWS)), query.get("group") == "seeds" and not is_one
    charts, counters = {}, dict[str, None]()
    for name in names[:6] if homes else ():
        stage, key = known[name]
        store = homes[0][0].curves
        jobs = [row.key(stage) for opened, row in homes if opened is homes[0][0]]
        counters |= dict.fromkeys(own := store.counters(jobs))
        x = query.get("x") if query.get("x") in (*own, TIME, ROW) else store.usual_x(jobs, stage, key)
        wanted = Wanted(stage, key, x, smooth, 600 if is_one else 100)
        chart = (
            curve_chart.grouped_curves(seen, wanted, logs)
            if is_grouped
            else curve_chart.single_curves(seen, wanted, colour, logs)
        )
        chart.notes.append(f"Each value is the mean of its run's last {smooth}." * (smooth > 1))
        charts[name] = chart
    return {
        "charts": charts,
        "keys": list(known),
        "xs": {"": "steps", TIME: "time", **{name: name for name in counters}, ROW: "row number"},
        "windows": {each: "off" if each == "1" else f"{each} values" for each in _WINDOWS},
        "colours": {"": "auto", **{name: name for name in (*colours, "status")}},
        "is_one": is_one,
        "is_grouped": is_grouped,
        "is_behind": any(opened.curves.is_behind for opened in seen.opened),
    }


def scatter(seen: Selection) -> Values:
    parameters, search = seen.joined.parameters, seen.data.grid.intent.search
    tuned = [name for name in parameters if search and name in search.space]
    factors = [name for name in parameters if name != SWEEP and name not in seen.data.grid.random]
    usual = tuned[0] if tuned else max(factors, key=lambda name: seen.data.count([name]), default=None)
    against = seen.query.choice("against", parameters, usual)
    chart = run_charts.scatter(seen, against) if against and seen.metric else Chart()
    return {"charts": {"scatter": chart}, "against": against}


def parallel(seen: Selection) -> Values:
    return {
        "charts": {
            "parallel": parallel_chart.parallel(seen) if seen.metric and seen.joined.parameters else Chart()
        }
    }


def search(seen: Selection) -> Values:
    data = seen.data
    name = searched_metric(data, [data.metric(name) for name in seen.joined.main])
    has_goal = name and data.metric(name).goal
    return {"charts": {"search": run_charts.search_progress(seen, name) if name and has_goal else Chart()}}
