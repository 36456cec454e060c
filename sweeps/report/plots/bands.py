"""Learning curves as a mean over seeds, with a band for its interval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sweeps.report.plots.curves import default_series, finish_panels
from sweeps.report.plots.drawing import colour, dashes, scale_values, spans_decades
from sweeps.report.plots.means import averaged_over
from sweeps.report.plots.panels import new_panels
from sweeps.report.thinned_rows import ThinnedCurve
from sweeps.stats.design.data import numbers
from sweeps.stats.design.grid_columns import Names, describe, group_ids, row_of
from sweeps.stats.design.samples import shown_points, with_tasks
from sweeps.stats.inference.mean_curves import Band, Line, mean_curves
from sweeps.stats.intervals import MIN_SAMPLES, Floats
from sweeps.status import Status
from sweeps.wording import counted


def bands(
    curve: ThinnedCurve, by: Names | None, ax: Axes | None = None, panels: Sequence[str] = ()
) -> Figure:
    data, lines = curve.data, _lines(curve)
    series = default_series(data, panels) if by is None else data.grid.resolve(by, "by")
    keys = with_tasks(data, [*dict.fromkeys([*panels, *series])])
    series = [key for key in keys if key in series or key not in panels]
    samples, counts, members, found = mean_curves(data, curve.stage, curve.key, lines, keys, curve.broken)
    group, over = samples.run_group, averaged_over(samples)
    tails = [
        (i, tail) for i, own in members.items() for line in own.values() for tail in _tails(line, found[i])
    ]
    has_band = any(np.isfinite(band.low).any() for band in found.values())
    stopped = int((counts & data.runs["status"].isin([Status.STOPPED]).to_numpy()).sum())
    caption = [
        f"Means over {over}" + (", with the 95% interval at each step." if has_band else "."),
        f"A band takes {MIN_SAMPLES} independent runs of one point." * (not has_band),
        data.choice_sentence,
        "Runs that logged at different steps are interpolated." * any(b.interpolated for b in found.values()),
        "A mean ends where its shortest run does; thin lines are single runs." * bool(tails),
        curve.smoothing,
        "Long curves are thinned." * curve.thinned,
    ]
    doubts = [
        f"Left out: {counted(int((~counts).sum()), 'run')} not ok or without a finite value."
        * (not counts.all()),
        f"Counts {counted(stopped, 'run')} stopped early." * bool(stopped),
        "Some runs are stale." * bool(data.runs["stale"].any()),
    ]
    made = new_panels(data, panels, curve.label, caption, doubts, ax)
    place, line = group_ids(samples.points, panels), group_ids(samples.points, series)
    scale = place * bool(set(panels) & set(data.grid.tasks))  # tasks have a scale each
    values = {
        own: np.concatenate(
            [np.empty(0), *(band.mean for index, band in found.items() if scale[index] == own)]
        )
        for own in set(scale)
    }
    handles = {}
    for index, band in found.items():
        panel, own = made.axes[place[index]], line[index]
        style: dict[str, Any] = {"color": colour(own), "linestyle": dashes(own)}
        (handles[own],) = panel.plot(
            band.steps, band.mean, lw=1.8, marker="o" * (len(band.steps) == 1), **style
        )
        if np.isfinite(band.low).any():
            low, high = _edges(band, spans_decades(values[scale[index]]))
            panel.fill_between(band.steps, low, high, color=colour(own), alpha=0.2, lw=0)
    for index, tail in tails:
        style = {"color": colour(line[index]), "linestyle": dashes(line[index])}
        made.axes[place[index]].plot(*tail, lw=0.6, alpha=0.7, **style)
    if series:
        points, had, of = (
            shown_points(data, series),
            np.bincount(line[group], counts),
            np.bincount(line[group]),
        )
        titles = [
            describe(row_of(points, own)) + f" ({had[own]:.0f} of {of[own]} runs)" * bool(had[own] < of[own])
            for own in handles
        ]
        made.add_legend(list(handles.values()), titles)
    finish_panels(made, curve)
    for index, panel in enumerate(made.axes):
        scale_values(panel, values[scale[place == index][0]])
    return made.figure


def _lines(curve: ThinnedCurve) -> dict[int, Line]:
    """Return each run's line. Values at one step are averaged."""
    rows = curve.rows
    points = rows[["row"]].assign(x=numbers(rows[curve.x]), y=numbers(rows[curve.key]))
    points = points[np.isfinite(points["x"]) & np.isfinite(points["y"])]
    averaged = points.groupby(["row", "x"], as_index=False)[["y"]].mean()
    return {
        own["row"].iloc[0]: (own["x"].to_numpy(), own["y"].to_numpy()) for _, own in averaged.groupby("row")
    }


def _edges(band: Band, logarithmic: bool) -> tuple[Floats, Floats]:
    """Return the band's edges. On a logarithmic axis the interval is of the mean's logarithm, to stay above zero."""
    if not logarithmic:
        return band.low, band.high
    factor = np.exp((band.high - band.mean) / band.mean)
    return band.mean / factor, band.mean * factor


def _tails(line: Line, band: Band) -> list[Line]:
    """Return the parts of a line before and after the mean, each joined to its value there."""
    x, y = line
    if not len(band.steps):
        return [line]
    parts = np.append(x[x < band.steps[0]], band.steps[0]), np.append(band.steps[-1], x[x > band.steps[-1]])
    return [(steps, np.interp(steps, x, y)) for steps in parts if len(steps) > 1]
