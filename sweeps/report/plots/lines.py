"""A metric against an axis, with a panel for each axis or a line for each value of the others."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, NullLocator

from sweeps.errors import SweepError
from sweeps.report.plots.drawing import (
    COLOURS,
    DENSE,
    FAILED,
    add_legend,
    colour,
    dashes,
    label,
    marker,
    name_ticks,
    new_plot,
    scale_values,
    tick,
)
from sweeps.report.plots.means import caption_of, doubts_of, drawn_axes, estimates
from sweeps.stats.design.data import Data, numbers
from sweeps.stats.design.grid_columns import Names, describe, first_rows, group_ids, is_number, row_of, word
from sweeps.stats.design.samples import Samples, take_samples
from sweeps.stats.design.undrawn import having, marked_points, undrawn
from sweeps.stats.intervals import Floats

MOST_PANELS = 15
MOST_TICKS = 12
MOST_DOTS = 5000


def line_plot(data: Data, metric: str, x: Names | None, by: Names | None, ax: Axes | None = None) -> Figure:
    series = None if by is None else data.grid.resolve(by, "by")
    if x is not None:
        across = data.grid.resolve(x, "x")
    else:
        across = [key for key in drawn_axes(data) if key not in (series or [])]
    if not across:
        raise SweepError("x: there is no axis left to draw against. Name one with x=.")
    if lacked := [key for key in across if undrawn(data, key).all()]:
        raise SweepError(f"x: the search drew no '{lacked[0]}' for any of these runs. Name another.")
    views = []
    for key in across[:MOST_PANELS]:
        held = having(_hold_still(data, key, series or []), [key])
        others = held.splitting([key], held.grid.factors)
        lines = others if len(across) == 1 and held.count(others) <= len(COLOURS) else []
        views.append(take_samples(held, held.metric(metric), [key, *(lines if series is None else series)]))
    caption = caption_of(views[0])
    if len(views) > 1 and any(view.design.pooled for view in views):
        caption[0] = "Each panel has the means over the other axes."
    if len(across) > len(views):
        caption.append(f"Only the first {len(views)} of {len(across)} axes are drawn.")
    rows = math.ceil(len(views) / 5)
    title = views[0].metric.label
    dots = (
        "Dots are runs." if len(data.runs) <= MOST_DOTS else f"Dots are {MOST_DOTS:,} of the runs, at random."
    )
    shape = 1.2 + 2.4 * rows, rows, math.ceil(len(views) / rows)
    figure, panels = new_plot(title, [dots, *caption], *shape, doubts=doubts_of(views[0]), ax=ax)
    panels[0].set_ylabel(label(title))
    for panel, view in zip(panels, views, strict=False):
        handles, names = _draw_lines(panel, view)
    for panel in panels[len(views) :]:
        panel.remove()
    if len(names) > 1:
        add_legend(panels[len(views) - 1], handles, names)
    for panel in panels[: len(views)]:
        scale_values(panel, data.metric(metric).values)
    return figure


def _hold_still(data: Data, x: str, series: Sequence[str]) -> Data:
    """Return the runs to draw against `x`. On a `one_at_a_time` axis, those with the others at their first values."""
    axis = data.grid.axis_of(x)
    if axis is None or axis.kind != "one_at_a_time":
        return data
    chosen = np.ones(len(data.runs), dtype=bool)
    for key in set(axis.keys) - {x, *series}:
        chosen &= group_ids(data.runs, [key]) == 0
    return data.subset(chosen)


def _draw_lines(panel: Axes, samples: Samples) -> tuple[list[Artist], list[str]]:
    x, *series = samples.points.columns
    position, joined = place(panel, samples.data, samples.points[x])
    mean, low, high = estimates(samples)
    line = group_ids(samples.points, series)
    lines = int(line.max()) + 1
    if not joined:
        position = position + (line - (lines - 1) / 2) * 0.5 / lines
    dots = np.random.default_rng(0).permutation(len(samples.run_group))[:MOST_DOTS]
    dense = len(dots) > DENSE
    handles: list[Artist] = []
    for index in range(lines):
        rows = np.flatnonzero(line == index)
        rows = rows[np.argsort(position[rows])]
        own = dots[line[samples.run_group[dots]] == index]
        at, values = position[samples.run_group[own]], samples.metric.values[own]
        alpha = 0.1 if dense else 0.35
        panel.plot(at, values, ".", color=colour(index), alpha=alpha, mew=0, ms=7, rasterized=dense)
        if 0 < len(barred := rows[~np.isnan(low[rows])]) <= MOST_DOTS:
            panel.vlines(
                position[barred], low[barred], high[barred], colour(index), rasterized=len(barred) > DENSE
            )
        # A line through thousands of noisy points is a slow way to draw a smear.
        crowded = len(rows) > DENSE
        linked = joined and not crowded
        mark = "," if crowded else "" if linked and len(rows) > 60 else marker(index)
        style: dict[str, Any] = {"marker": mark, "linestyle": dashes(index) if linked else "", "ms": 5}
        handles += panel.plot(position[rows], mean[rows], color=colour(index), rasterized=crowded, **style)
    if len(empty := np.unique(position[np.isnan(mean) & (samples.count(samples.metric.failed) > 0)])):
        plot_on_floor(panel, empty, marker="x", ls="", color=FAILED, rasterized=len(empty) > DENSE)
    panel.set_xlabel(label(x, 30))
    names = marked_points(samples.data, [x, *series])[series]
    return handles, [describe(row_of(names, row)) for row in first_rows(line)]


def plot_on_floor(panel: Axes, x: Floats, **style: Any) -> None:
    """Draw marks just above the axis, for points that have no value."""
    panel.plot(x, np.full(len(x), 0.03), transform=panel.get_xaxis_transform(), **style)


def place(panel: Axes, data: Data, column: "pd.Series") -> tuple[Floats, bool]:
    """Set the panel's x scale and ticks. Return each point's position, and whether a line may join them."""
    if not is_number(column) or not np.isfinite(numbers(column)).all():
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        name_ticks(panel, "x", [word(level) for level in levels])
        panel.set_xlim(-0.5, len(levels) - 0.5)
        return codes.astype(float), False
    position = numbers(column)
    values = np.unique(position)
    axis, search = data.grid.axis_of(str(column.name)), data.grid.intent.search
    span = search.space.get(str(column.name), {}) if search else {}
    by_spec = span.get("log") or (axis and axis.kind == "logspace")
    if values[0] > 0 and (by_spec or ("from" not in span and _multiplies(values))):
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter(FuncFormatter(tick))
        panel.xaxis.set_minor_formatter(NullFormatter())
    is_discrete = "from" not in span or "step" in span
    if is_discrete and len(values) <= MOST_TICKS * panel.get_position().width * 1.3 + 2:
        panel.set_xticks(values, [f"{value:g}" for value in values])
        panel.xaxis.set_minor_locator(NullLocator())
    panel.margins(x=0.15 if len(values) == 2 else 0.05)
    return position, True


def _multiplies(values: Floats) -> bool:
    """Tell whether the values are more evenly spaced in logarithms, as 32, 64, 128 are."""
    if values[-1] > 100 * np.median(values):
        return True
    if len(values) < 3 or values[-1] < 4 * values[0]:
        return False
    linear, log = (np.std(gaps) / np.mean(gaps) for gaps in (np.diff(values), np.diff(np.log(values))))
    return bool(log < linear / (1 if values[-1] >= 20 * values[0] else 2))
