"""Curves of one logged key: a line a run, or means over seeds with their bands."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from sweeps.metrics.steps import TIME
from sweeps.stats.design.conditions import FAILURES
from sweeps.stats.design.data import Data
from sweeps.stats.design.grid_columns import describe, group_ids, row_of
from sweeps.stats.design.samples import shown_points
from sweeps.stats.inference.mean_curves import Line, mean_curves
from sweeps.stats.inference.tuning import is_confirmation, reported
from sweeps.stats.intervals import MIN_SAMPLES, Ints
from sweeps.status import Status
from sweeps.ui.charts.chart import (
    FAILED,
    MOST_SERIES,
    SERIES,
    Chart,
    Trace,
    axis,
    colour_of,
    dash_of,
    label,
    listed,
    series_of,
    usual_colours,
)
from sweeps.ui.reading.curve_store import Wanted
from sweeps.ui.reading.thinning import DrawnCurve
from sweeps.ui.run_filter import values_of
from sweeps.ui.selection import Selection, address
from sweeps.wording import counted

MOST_LINES = 32
MOST_AVERAGED = 400

_BEST = 8


def runs_to_draw(seen: Selection) -> tuple[Ints, int]:
    """Return the runs to draw, and of how many: those that run, the best few, and the same others each time."""
    runs = seen.data.runs
    rows = np.flatnonzero(seen.chosen & (runs["status"] != Status.PENDING).to_numpy())
    if len(rows) <= MOST_LINES:
        return rows, len(rows)
    first = (runs["status"].iloc[rows] == Status.RUNNING).to_numpy() * 2
    if seen.metric:
        sign = -1 if seen.data.metric(seen.metric).goal == "max" else 1
        first[np.argsort(sign * values_of(seen.data, seen.metric)[rows])[:_BEST]] += 1
    by_id = (
        runs["run_id"].iloc[rows].to_numpy(dtype=str)
    )  # an id is a digest, and so as good as a random number
    return np.sort(rows[np.lexsort([by_id, -first])[:MOST_LINES]]), len(rows)


def _curves(seen: Selection, data: Data, wanted: Wanted) -> dict[int, DrawnCurve]:
    """Return the curves of some runs, by their place among those."""
    jobs, found = defaultdict(list), dict[int, DrawnCurve]()
    for place, (opened, row) in enumerate(seen.homes(data)):
        jobs[opened].append((place, row.key(wanted.stage)))
    for opened, own in jobs.items():
        curves = opened.curves.curves([*dict.fromkeys(job for _, job in own)], wanted)
        found |= {place: curves[job] for place, job in own if job in curves}
    return dict(sorted(found.items()))


def single_curves(seen: Selection, wanted: Wanted, colour: str, logs: Sequence[str]) -> Chart:
    rows, out_of = runs_to_draw(seen)
    data, by = seen.data.subset(rows), [colour] if colour else usual_colours(seen.data)
    curves, homes = _curves(seen, data, wanted), seen.homes(data)
    is_each = not colour and (len(rows) <= len(SERIES) or not by)
    ids, names = series_of(seen.data, by)
    chart, named, ends = Chart(layout=_layout(wanted, logs)), set[int](), list[tuple[float, float]]()
    for place, curve in curves.items():
        (opened, row), status = homes[place], data.runs["status"].iloc[place]
        title = label(f"{opened.sweep.name}: " * (len(seen.opened) > 1) + row.name)
        series = place if is_each else int(ids[rows[place]])
        width = 2.4 if status == Status.RUNNING or len(rows) <= 2 else 1.3
        chart.data.append(
            _line(curve.x, curve.y, series, width)
            | {"name": title if is_each else names[series % len(names)], "legendgroup": str(series)}
            | {
                "showlegend": series not in named
                and len(named) < MOST_SERIES
                and (not is_each or len(rows) <= len(SERIES))
            }
            | {"hovertext": f"{title} ({status})", "hoverinfo": "x+y+text"}
            | {"meta": address(screen="run", sweep=opened.sweep.name, run=row.id)}
        )
        named.add(series)
        if (status in FAILURES or np.isnan(curve.y[-1])) and len(
            finite := np.flatnonzero(np.isfinite(curve.y))
        ):
            ends.append((curve.x[finite[-1]], curve.y[finite[-1]]))
    if ends:
        x, y = map(listed, zip(*ends, strict=True))
        marker = {"symbol": "x", "color": FAILED, "size": 8}
        chart.data.append({"x": x, "y": y, "mode": "markers", "marker": marker, "name": "failed or diverged"})
    chart.notes = [
        f"{len(rows)} of {out_of:,} runs: those that run, the best few, and others at random."
        * (len(rows) < out_of),
        "Long curves are thinned, keeping their highs and lows." * any(c.is_thinned for c in curves.values()),
        "" if "y" in logs else _cut_off_top(chart, [curve.y for curve in curves.values()]),
    ]
    return chart


def grouped_curves(seen: Selection, wanted: Wanted, logs: Sequence[str]) -> Chart:
    """Draw each point's mean over its seeds. In a search these are the arms' confirmations, once there are any."""
    data = seen.data.subset(seen.chosen & (seen.data.runs["status"] != Status.PENDING).to_numpy())
    chart = Chart(layout=_layout(wanted, logs))
    if data.runs.empty:
        return chart
    data = reported(data, []) if is_confirmation(data).any() else data
    by = data.varying(data.grid.factors)
    point = group_ids(data.runs, by)
    points, fits = int(point.max()) + 1, np.cumsum(np.bincount(point)) <= MOST_AVERAGED
    data = data.subset(point < (shown := min(MOST_SERIES, max(int(fits.sum()), 1))))
    curves = _curves(seen, data, wanted._replace(is_even=True))
    lines = {place: line for place, curve in curves.items() if len((line := _rising(curve))[0])}
    broken = np.array(data.runs["status"].isin(FAILURES))
    broken[[place for place, curve in curves.items() if np.isnan(curve.y[-1])]] = True
    # A seed that has only begun would cut short a mean that others have finished.
    is_running, point = (data.runs["status"] == Status.RUNNING).to_numpy(), group_ids(data.runs, by)
    is_late = is_running & (np.bincount(point, ~is_running & ~broken)[point] >= MIN_SAMPLES)
    means = mean_curves(data, wanted.stage, wanted.key, lines, by, broken | is_late)
    names, sizes = (
        shown_points(data, list(means.samples.points.columns)),
        np.bincount(means.samples.run_group).tolist(),
    )
    for index, band in means.bands.items():
        count = len(means.members[index])
        name = label(describe(row_of(names, index)) or "all") + f" ({count} of {sizes[index]} runs)" * (
            count < sizes[index]
        )
        group = {"legendgroup": str(index), "showlegend": False, "hoverinfo": "skip"}
        for x, y in means.members[index].values():  # they go on where the mean ends with its shortest run
            past = x >= band.steps[-1] if len(band.steps) else x == x
            chart.data += [_line(x[past], y[past], index, 0.8) | group] if past.sum() > 1 else []
        late = np.flatnonzero(is_late & (means.samples.run_group == index)).tolist()
        chart.data += [_line(*lines[run], index, 0.8) | group for run in late if run in lines]
        if (has := np.isfinite(band.low) & ((band.low > 0) | ("y" not in logs))).any():
            edge = (
                np.append(band.steps[has], band.steps[has][::-1]),
                np.append(band.high[has], band.low[has][::-1]),
            )
            fill = {"fill": "toself", "fillcolor": colour_of(index), "opacity": 0.18, "mode": "lines"}
            chart.data.append(_line(*edge, index, 0) | group | fill)
        chart.data.append(
            _line(band.steps, band.mean, index, 2.2) | {"name": name, "legendgroup": str(index)}
        )
    has_band, left_out = (
        any(np.isfinite(b.low).any() for b in means.bands.values()),
        int((~means.counts & ~is_late).sum()),
    )
    chart.notes = [
        "Means, with the 95% interval at each step."
        if has_band
        else f"A band takes {MIN_SAMPLES} seeds of one point.",
        "A mean ends where its shortest run does; thin lines are single runs.",
        data.choice_sentence,
        f"The first {shown} of {points:,} points; the filter picks others." * (shown < points),
        f"Left out: {counted(left_out, 'run')} not ok or without a finite value." * bool(left_out),
    ]
    return chart


def _rising(curve: DrawnCurve) -> Line:
    """Return the finite values by rising step, with those at one step averaged."""
    finite = np.isfinite(curve.y)
    steps, where = np.unique(curve.x[finite], return_inverse=True)
    return steps, np.bincount(where, curve.y[finite]) / np.bincount(where)


def _line(x: np.ndarray, y: np.ndarray, series: int, width: float) -> Trace:
    line = {"color": colour_of(series), "dash": dash_of(series), "width": width}
    return {"x": listed(x), "y": listed(y), "mode": "lines" if len(x) > 1 else "markers", "line": line}


def _layout(wanted: Wanted, logs: Sequence[str]) -> dict[str, object]:
    x = "seconds of work" if wanted.x == TIME else wanted.x
    return {
        "xaxis": axis(x, "x" in logs),
        "yaxis": axis(f"{wanted.stage}.{wanted.key}", "y" in logs),
        "uirevision": repr((wanted[:3], logs)),  # a zoom outlasts new rows
    }


def _cut_off_top(chart: Chart, curves: list[np.ndarray]) -> str:
    """Keep a few runs that blow up from flattening the others. Return the note that says so, if any do."""
    finite = [values for each in curves if len(values := each[np.isfinite(each)])]
    lows, highs = (np.array([pick(values) for values in finite]) for pick in (np.min, np.max))
    if len(finite) < 3 or not (beyond := highs > np.median(highs) + 20 * np.median(highs - lows)).any():
        return ""
    low, high = float(lows.min()), float(highs[~beyond].max())
    if high - low < (highs.max() - low) / 20 and np.median(highs - lows) > 0:
        chart.layout["yaxis"]["range"] = [low - (high - low) / 20, high + (high - low) / 10]
        return f"Cut off at the top: {counted(int(beyond.sum()), 'run')}. Double-click to see all."
    return ""
