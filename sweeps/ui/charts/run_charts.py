"""Charts with a mark for each run or trial: a metric against a parameter, and a search's progress."""

from typing import Any

import numpy as np
import pandas as pd

from sweeps.stats.design.data import numbers
from sweeps.stats.design.grid_columns import SWEEP, first_rows, is_number, joint_ids, word
from sweeps.stats.inference.trial_history import trials_of
from sweeps.stats.intervals import Floats, Ints, Mask
from sweeps.status import Status
from sweeps.study import PHASE, SEARCH
from sweeps.ui.charts.chart import (
    FAILED,
    MOST_SERIES,
    Chart,
    Trace,
    axis,
    colour_of,
    is_wide,
    label,
    listed,
    series_of,
    usual_colours,
)
from sweeps.ui.run_filter import NONE, values_of
from sweeps.ui.selection import Selection, address
from sweeps.wording import counted

MOST_MARKS = 500

_CROSS = {"symbol": "x", "color": FAILED, "size": 7}


def apart(rows: Ints, *places: Floats) -> Ints:
    """Return those of many marks that do not hide each other, so that outliers stay. `places` are their coordinates."""
    for cells in (60, 40, 25, 15, 8):
        if len(rows) <= MOST_MARKS:
            break
        scaled = (np.nan_to_num(each[rows], nan=0, posinf=0, neginf=0) for each in places)
        cell = [((each - each.min()) / (np.ptp(each) or 1) * cells).astype(np.intp) for each in scaled]
        rows = rows[np.sort(first_rows(joint_ids(np.zeros(len(rows), np.intp), *cell)))]
    return rows


def _on_screen(values: Floats) -> Floats:
    return np.log(values) if is_wide(values) else values


def _with_strip(chart: Chart, x: list[Any], more: Trace) -> None:
    """Mark runs without a value in a strip of their own, above the others."""
    if x:
        marks = {"x": x, "y": [0] * len(x), "yaxis": "y2", "mode": "markers", "marker": _CROSS}
        chart.data.append(marks | {"name": "failed or diverged"} | more)
        chart.layout["yaxis"]["domain"] = [0, 0.9]
        chart.layout["yaxis2"] = {"domain": [0.92, 1], "visible": False, "fixedrange": True}


def scatter(seen: Selection, parameter: str) -> Chart:
    data, metric = seen.data, seen.data.metric(seen.metric)
    column, y = data.runs[parameter], values_of(data, metric.column)
    codes, levels = pd.factorize(column, use_na_sentinel=False)
    x = numbers(column) if is_number(column) else codes.astype(float)
    is_placed = seen.chosen & np.isfinite(x)
    ticks = {
        "tickvals": [*range(len(levels))],
        "ticktext": [label(_level(each), 20) for each in levels[:200]],
    }
    x_axis = axis(parameter, is_wide(x)) if is_number(column) else axis(parameter) | ticks
    chart = Chart(layout={"xaxis": x_axis, "yaxis": axis(metric.label, is_wide(y[is_placed]))})
    series, names = series_of(data, by := usual_colours(data, [parameter]))
    if not is_number(column):
        x = x + (series - series.max() / 2) * 0.4 / (series.max() + 1)
    is_stopped = (data.runs["status"] == Status.STOPPED).to_numpy()
    has_value = is_placed & np.isfinite(y) & (metric.counted | is_stopped)
    drawn = apart(np.flatnonzero(has_value), _on_screen(x), _on_screen(np.where(has_value, y, np.nan)))
    for index in np.unique(series[drawn]).tolist():
        rows = drawn[series[drawn] == index]
        marker = {
            "color": colour_of(index),
            "size": 7,
            "opacity": 0.8,
            "symbol": (is_stopped[rows] * 100).tolist(),
        }
        marks = {"x": listed(x[rows]), "y": listed(y[rows]), "mode": "markers", "marker": marker}
        chart.data.append(marks | {"name": names[index], "showlegend": bool(by)} | _links(seen, rows))
    failed = apart(np.flatnonzero(is_placed & metric.failed), _on_screen(x))
    _with_strip(chart, listed(x[failed]), _links(seen, failed))
    lacking = int((seen.chosen & ~np.isfinite(x)).sum())
    chart.notes = [
        "A ring is a run that was stopped early." * bool(is_stopped[drawn].any()),
        f"Of {has_value.sum():,} runs, those that others would hide are left out."
        * bool(len(drawn) < has_value.sum()),
        f"Not drawn: {counted(lacking, 'run')} without {parameter}." * bool(lacking),
    ]
    return chart


def _level(value: Any) -> str:
    return NONE if pd.isna(value) else word(value)


def _links(seen: Selection, rows: Ints) -> Trace:
    runs = seen.data.runs.iloc[rows]
    names = dict(zip(seen.joined.folders.snapshots, seen.names, strict=True))
    sweeps = map(names.get, runs[SWEEP]) if len(names) > 1 else seen.names * len(rows)
    links = [address(screen="run", sweep=s, run=run) for s, run in zip(sweeps, runs["run_id"], strict=True)]
    return {"customdata": links, "hovertext": [*map(label, runs["run"])], "hoverinfo": "y+text"}


def search_progress(seen: Selection, name: str) -> Chart:
    """Draw each trial's value, and the best so far in each search."""
    is_trial: Mask = seen.chosen & (seen.data.runs[PHASE] == SEARCH).to_numpy(dtype=bool, na_value=False)
    if not is_trial.any():
        return Chart()
    trials = trials_of(seen.data.subset(is_trial), name)
    found, sign, x = trials.standing, -1 if trials.metric.goal == "max" else 1, trials.number.astype(float)
    y = np.where(found.whole | found.stopped, trials.reached, np.nan)
    chart = Chart(layout={"xaxis": axis("trial"), "yaxis": axis(trials.metric.label, is_wide(y))})
    drawn = apart(np.flatnonzero(np.isfinite(y)), x, _on_screen(y))
    for arm, title in enumerate(trials.arms[:MOST_SERIES]):
        rows, shared = (
            drawn[trials.arm[drawn] == arm],
            {"legendgroup": str(arm), "name": label(title or "best so far")},
        )
        marker = {
            "color": colour_of(arm),
            "size": 6,
            "opacity": 0.6,
            "symbol": (found.stopped[rows] * 100).tolist(),
        }
        marks = {"x": listed(x[rows]), "y": listed(y[rows]), "mode": "markers", "marker": marker}
        best_x, best_y = list[float](), list[float]()
        for search in np.unique(trials.search[trials.arm == arm]):
            own = np.flatnonzero((trials.search == search) & ~found.waiting)
            own = own[np.argsort(x[own])]
            best = sign * np.fmin.accumulate(np.where(found.whole[own], found.scores[own], np.nan))
            turns = np.append(np.diff(best, prepend=np.nan)[:-1] != 0, [True] * bool(len(own))).astype(bool)
            best_x, best_y = [*best_x, *x[own][turns], np.nan], [*best_y, *best[turns], np.nan]
        line: Trace = {"x": listed(best_x), "y": listed(best_y), "mode": "lines"}
        line_style = {"line": {"color": colour_of(arm), "shape": "hv", "width": 1.8}}
        chart.data += [marks | shared | {"showlegend": False}, line | line_style | shared]
    _with_strip(chart, listed(np.unique(x[found.spoiled])[:MOST_MARKS]), {})
    stopped = int((found.stopped & ~found.spoiled).sum())
    chart.notes = [
        "A line is one search's best so far, which selection flatters.",
        f"Rings are the {counted(stopped, 'trial')} of {len(x):,} stopped early or unable to win."
        * bool(stopped),
    ]
    return chart
