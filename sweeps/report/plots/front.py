"""Two metrics against each other, with the points that none beats in both."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from sweeps.errors import SweepError
from sweeps.report.plots.drawing import (
    COLOURS,
    DENSE,
    MUTED,
    colour,
    label,
    marker,
    scale_values,
    spans_decades,
    tick,
)
from sweeps.report.plots.means import caption_of, doubts_of, estimates
from sweeps.report.plots.panels import new_panels
from sweeps.stats.design.data import Data, Metric
from sweeps.stats.design.grid_columns import Names, describe, first_rows, group_ids, row_of
from sweeps.stats.design.samples import take_samples
from sweeps.stats.design.undrawn import marked_points
from sweeps.stats.inference.overall import unbeaten
from sweeps.stats.inference.ranking import standing
from sweeps.wording import counted

MOST_NAMED = 8  # points of the front


def front(
    data: Data,
    x: str,
    y: str,
    by: Names | None,
    x_mode: str | None,
    y_mode: str | None,
    ax: Axes | None = None,
) -> Figure:
    grid, metrics = data.grid, (data.metric(x, "x"), data.metric(y, "y"))
    if metrics[0].column == metrics[1].column:
        raise SweepError(f"y: '{y}' is also `x`. Name two metrics.")
    goals = _goal(metrics[0], x_mode, "x_mode"), _goal(metrics[1], y_mode, "y_mode")
    tasks = data.varying(grid.tasks)
    factors = data.varying([key for key in grid.factors if key not in grid.tasks])
    arms = [key for key in factors if key in grid.arms and data.count([key]) <= len(COLOURS)]
    series = arms[:1] if by is None else grid.resolve(by, "by")
    views = [take_samples(data, metric, [*dict.fromkeys([*tasks, *factors, *series])]) for metric in metrics]
    (across, left, right), (up, bottom, top) = map(estimates, views)
    standings = [standing(view, goal) for view, goal in zip(views, goals, strict=True)]
    whole, drawn = standings[0].whole & standings[1].whole, ~np.isnan(across + up)
    scores = [np.where(whole, found.scores, np.nan) for found in standings]
    better = [f"{'lower' if g == 'min' else 'higher'} {m.label}" for m, g in zip(metrics, goals, strict=True)]
    caption = [
        f"Ringed: the points that none beats in both, by their means. Better is {' and '.join(better)}.",
        *caption_of(views[1]),
        "These are a search's trials, so the front is flattered by selection."
        * bool(grid.intent.search and not data.choice),
    ]
    partial = int((drawn & ~whole).sum())
    doubts = [
        *dict.fromkeys(doubt for view in views for doubt in doubts_of(view)),
        f"Hollow, and never on the front: {counted(partial, 'point')} with a failed, stopped or ineligible run."
        * bool(partial),
    ]
    panels = new_panels(data, tasks, f"{metrics[1].label} against {metrics[0].label}", caption, doubts, ax)
    firsts = first_rows(views[0].run_group)
    place, kind = panels.of_run[firsts], group_ids(data.runs, series)[firsts]
    names = marked_points(data, list(views[0].points.columns))[[key for key in factors if key not in series]]
    for index, panel in enumerate(panels.axes):
        here = drawn & (place == index)
        size = 4.5 if here.sum() * len(panels.axes) <= DENSE else 1.8
        for each in np.unique(kind[here]).tolist():
            own = here & (kind == each)
            style: dict[str, Any] = {"color": colour(each), "rasterized": bool(drawn.sum() > DENSE)}
            for rows, face in ((own & whole, colour(each)), (own & ~whole, "none")):
                if rows.any():
                    panel.plot(across[rows], up[rows], ls="", marker=marker(each), ms=size, mfc=face, **style)
            if np.isfinite([left[own], bottom[own]]).any():
                panel.hlines(up[own], left[own], right[own], lw=0.8, alpha=0.6, **style)
                panel.vlines(across[own], bottom[own], top[own], lw=0.8, alpha=0.6, **style)
        best = np.flatnonzero(here)[unbeaten(scores[0][here], scores[1][here])]
        best = best[np.argsort(scores[0][best], kind="stable")]
        ring: dict[str, Any] = {
            "marker": "o",
            "ms": 11,
            "mfc": "none",
            "mec": "black",
            "color": MUTED,
            "lw": 0.9,
        }
        panel.plot(across[best], up[best], drawstyle="steps-post", label="front", **ring)
        if len(panels.axes) == 1 and len(best) <= MOST_NAMED and not grid.intent.search:
            for row in best:
                text, at = label(describe(row_of(names, row))), (across[row], up[row])
                panel.annotate(text, at, (8, 6), textcoords="offset points", fontsize=7.5)
        scale_values(panel, up[here])
        if spans_decades(across[here]):
            panel.set_xscale("log")
            panel.xaxis.set_minor_formatter(NullFormatter())
        elif len(panels.axes) > 1:
            panel.xaxis.set_major_locator(MaxNLocator(3))
        panel.xaxis.set_major_formatter(FuncFormatter(tick))
        panel.margins(0.1)
    panels.name_axes(metrics[0].label, metrics[1].label)
    if series:
        kinds = marked_points(data, series)
        marks: list[Artist] = [
            Line2D([], [], ls="", marker=marker(k), color=colour(k)) for k in range(len(kinds))
        ]
        panels.add_legend(marks, [describe(row_of(kinds, row)) for row in range(len(kinds))])
    return panels.figure


def _goal(metric: Metric, mode: str | None, argument: str) -> str:
    if (goal := mode or metric.goal) not in ("min", "max"):
        raise SweepError(
            f"{argument}: say which is better for '{metric.column}', with {argument}='min' or {argument}='max', "
            "or with a `goal` under `metrics` in the spec."
        )
    return goal
