"""A metric over the grid: against an axis, or as a heat map."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import FuncFormatter, NullFormatter, NullLocator

from sweeps.errors import SweepError, counted
from sweeps.report.checks import run_conditions
from sweeps.report.data import Data, Samples, numbers, take_samples
from sweeps.report.drawing import (
    COLOURS,
    DENSE,
    FAILED,
    RULE,
    Plot,
    add_legend,
    colour,
    dashes,
    label,
    new_plot,
    scale_values,
    spans_decades,
    tick,
)
from sweeps.report.formats import number
from sweeps.report.grid import (
    Names,
    describe,
    distinct,
    first_rows,
    group_ids,
    is_number,
    row_of,
    word,
)
from sweeps.report.intervals import Floats, Ints
from sweeps.report.summary import estimate_with_bounds

MOST_PANELS = 15
MOST_TICKS = 12
MOST_DOTS = 5000
MOST_CELLS = 1_000_000


def drawn_axes(data: Data) -> list[str]:
    """The axes to draw, less those that only follow an earlier one, as in a `zip`."""
    chosen: list[str] = []
    for key in data.varying(data.grid.factors) or data.varying(data.grid.keys):
        axis = data.grid.axis_of(key)
        if (axis and axis.kind == "one_at_a_time") or data.splitting(chosen, [key]):
            chosen.append(key)
    if not chosen:
        raise SweepError("plot: no parameter varies among these runs, so there is no axis to draw.")
    return chosen


def caption_of(samples: Samples, intervals: bool = True) -> list[str]:
    data, by = samples.data, list(samples.points.columns)
    pooled = data.splitting(by, data.grid.factors)
    missing = int(np.isnan(samples.metric.values).sum())
    most = np.bincount(samples.group).max(initial=0)
    if pooled:
        said = f"Means over {', '.join(pooled)}."
    elif data.count(by) == len(data.runs):
        said = "One run a point, so no intervals." if intervals else "One run a point."
    elif intervals and most < 3:
        said = "Means, with too few independent samples for intervals."
    else:
        said = f"Means over {', '.join(data.splitting(by, data.grid.seeds)) or 'repeats'}"
        said += ", with 95% intervals." if intervals else "."
    return [
        said,
        f"Left out: {counted(missing, 'run')} not ok or without a finite value." * bool(missing),
        "Some runs are stale." * bool(data.runs["stale"].any()),
        "The runs mix hardware." * (run_conditions(samples)["hardware"].nunique() > 1),
    ]


def estimates(samples: Samples) -> tuple[Floats, Floats, Floats]:
    """Across other axes the spread is theirs and not noise, so an interval would mislead."""
    estimate, low, high = estimate_with_bounds(samples)
    if samples.data.splitting(list(samples.points.columns), samples.data.grid.factors):
        low = high = np.full(len(samples), np.nan)
    return estimate.center, low, high


def line_plot(data: Data, metric: str, x: Names | None, by: Names | None) -> Plot:
    series = None if by is None else data.grid.resolve(by, "by")
    if x is not None:
        across = data.grid.resolve(x, "x")
    else:
        across = [key for key in drawn_axes(data) if key not in (series or [])]
    if not across:
        raise SweepError("x: there is no axis left to draw against. Name one with x=.")
    views = []
    for key in across[:MOST_PANELS]:
        held = _hold_still(data, key, series or [])
        others = held.splitting([key], held.grid.factors)
        lines = others if len(across) == 1 and held.count(others) <= len(COLOURS) else []
        views.append(take_samples(held, held.metric(metric), [key, *(lines if series is None else series)]))
    caption = caption_of(views[0])
    if len(views) > 1 and any(
        view.data.splitting(list(view.points.columns), data.grid.factors) for view in views
    ):
        caption[0] = "Each panel has the means over the other axes."
    caption.append(
        f"Only the first {len(views)} of {len(across)} axes are drawn." * (len(across) > len(views))
    )
    rows = math.ceil(len(views) / 5)
    title = views[0].metric.column
    dots = (
        "Dots are runs." if len(data.runs) <= MOST_DOTS else f"Dots are {MOST_DOTS:,} of the runs, at random."
    )
    figure, panels = new_plot(title, [dots, *caption], 1.2 + 2.4 * rows, rows, math.ceil(len(views) / rows))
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
    """On a `one_at_a_time` axis, one parameter varies with the others at their first values."""
    axis = data.grid.axis_of(x)
    if axis is None or axis.kind != "one_at_a_time":
        return data
    chosen = np.ones(len(data.runs), dtype=bool)
    for key in set(axis.keys) - {x, *series}:
        chosen &= group_ids(data.runs, [key]) == 0
    return data.subset(chosen)


def _draw_lines(panel: Axes, samples: Samples) -> tuple[list[Artist], list[str]]:
    x, *series = samples.points.columns
    position, joined = _place(panel, samples.data, samples.points[x])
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
        panel.plot(
            at, values, ".", color=colour(index), alpha=0.1 if dense else 0.35, mew=0, ms=7, rasterized=dense
        )
        if 0 < len(barred := rows[~np.isnan(low[rows])]) <= MOST_DOTS:
            panel.vlines(
                position[barred], low[barred], high[barred], colour(index), rasterized=len(barred) > DENSE
            )
        # A line through thousands of noisy points is a slow way to draw a smear.
        linked = joined and len(rows) <= DENSE
        marker = "," if len(rows) > DENSE else "" if linked and len(rows) > 60 else "o"
        style: dict[str, Any] = {
            "marker": marker,
            "linestyle": dashes(index) if linked else "",
            "ms": 5,
            "rasterized": len(rows) > DENSE,
        }
        handles += panel.plot(position[rows], mean[rows], color=colour(index), **style)
    if len(empty := np.unique(position[np.isnan(mean)])):
        floor = panel.get_xaxis_transform()
        panel.plot(
            empty,
            np.full(len(empty), 0.03),
            "x",
            color=FAILED,
            transform=floor,
            rasterized=len(empty) > DENSE,
        )
    panel.set_xlabel(label(x, 30), fontsize=9.5)
    return handles, [describe(row_of(samples.points[series], row)) for row in first_rows(line)]


def _place(panel: Axes, data: Data, column: "pd.Series") -> tuple[Floats, bool]:
    """Where each point goes along the axis, and whether a line between them means anything."""
    if not is_number(column) or not np.isfinite(numbers(column)).all():
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        _name_ticks(panel, "x", [word(level) for level in levels])
        panel.set_xlim(-0.5, len(levels) - 0.5)
        return codes.astype(float), False
    position = numbers(column)
    values = np.unique(position)
    axis = data.grid.axis_of(str(column.name))
    if values[0] > 0 and ((axis and axis.kind == "logspace") or _multiplies(values)):
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter(FuncFormatter(tick))
        panel.xaxis.set_minor_formatter(NullFormatter())
    if len(values) <= MOST_TICKS * panel.get_position().width * 1.3 + 2:
        panel.set_xticks(values, [f"{value:g}" for value in values])
        panel.xaxis.set_minor_locator(NullLocator())
    panel.margins(x=0.15 if len(values) == 2 else 0.05)
    return position, True


def _multiplies(values: Floats) -> bool:
    """Whether the values are more evenly spaced in logarithms, as 32, 64, 128 are."""
    if len(values) < 3 or values[-1] < 4 * values[0]:
        return False
    linear, log = (np.std(gaps) / np.mean(gaps) for gaps in (np.diff(values), np.diff(np.log(values))))
    return bool(log < linear / 2)


def _name_ticks(panel: Axes, side: str, names: Sequence[str]) -> None:
    step = math.ceil(len(names) / (24 if side == "x" else 32))
    shown = [label(name, 30) for name in names[::step]]
    if side == "y":
        panel.set_yticks(range(0, len(names), step), shown)
    elif max(map(len, shown)) * len(shown) > 95 * panel.get_position().width:
        panel.set_xticks(range(0, len(names), step), shown, rotation=35, ha="right", rotation_mode="anchor")
    else:
        panel.set_xticks(range(0, len(names), step), shown)


def heatmap(data: Data, metric: str, x: Names | None, y: Names | None) -> Plot:
    across, down = _sides(data, x, y)
    samples = take_samples(data, data.metric(metric), [*down, *across])
    mean = estimates(samples)[0]
    (column, column_names), (row, row_names) = (_ranks(samples.points, side) for side in (across, down))
    if len(row_names) * len(column_names) > MOST_CELLS:
        raise SweepError(
            f"plot_heatmap: {len(row_names):,} by {len(column_names):,} cells are too many. Name x and y."
        )
    cells = np.full((len(row_names), len(column_names)), np.nan)
    cells[row, column] = mean
    short = samples.count(np.isnan(samples.metric.values)) > 0
    written = len(row_names) <= 24 and len(column_names) <= 12
    caption = [
        *caption_of(samples, intervals=False),
        "A star marks a cell that lacks runs." * bool(short.any() and written),
    ]
    figure, (panel,) = new_plot(samples.metric.column, caption, min(1.7 + 0.32 * len(row_names), 7))
    norm = LogNorm() if spans_decades(mean) else Normalize()
    shades = colormaps["viridis"].with_extremes(bad=RULE)
    image = panel.imshow(cells, shades, norm, aspect="auto", interpolation="none")
    if written:
        for r, c, value, starred in zip(row, column, mean, short, strict=True):
            ink = FAILED if np.isnan(value) else "white" if norm(value) < 0.6 else "black"
            text = (number(value) if np.isfinite(value) else "none") + "*" * int(starred)
            panel.text(c, r, text, ha="center", va="center", fontsize=8.5, color=ink)
    else:
        bar = figure.colorbar(image, format=FuncFormatter(lambda value, _: number(value)), pad=0.02)
        bar.minorticks_off()
        bar.ax.tick_params(labelsize=8.5)
    _name_ticks(panel, "x", column_names)
    _name_ticks(panel, "y", row_names)
    panel.set_xlabel(label(", ".join(across), 80), fontsize=9.5)
    panel.set_ylabel(label(", ".join(down)), fontsize=9.5)
    panel.spines[:].set_visible(False)
    panel.tick_params(length=0)
    return figure


def _sides(data: Data, x: Names | None, y: Names | None) -> tuple[list[str], list[str]]:
    """Unless told, every axis goes on one side or the other; the two longest alone if that is too much."""
    across, down = (
        [] if side is None else data.grid.resolve(side, name) for side, name in ((x, "x"), (y, "y"))
    )
    rest = [key for key in drawn_axes(data) if key not in across + down]
    if not across and not down and len(rest) > 1:
        cut = min(range(1, len(rest)), key=lambda n: max(data.count(rest[:n]) / 2, data.count(rest[n:])))
        down, across = rest[:cut], rest[cut:]
        if len(rest) > 2 and (data.count(down) > 24 or data.count(across) > 12):
            longest = sorted(rest, key=lambda key: -data.count([key]))
            down, across = longest[:1], longest[1:2]
    across, down = across or rest, down or rest
    if not across or not down or set(across) & set(down):
        raise SweepError("plot_heatmap: it takes two different axes. For one, use plot().")
    return across, down


def _ranks(points: pd.DataFrame, columns: list[str]) -> tuple[Ints, list[str]]:
    """Each point's place along one side, numbers in order and labels as listed; and the places' names."""
    places = distinct(points, columns)
    order = np.lexsort(
        [numbers(places[c]) if is_number(places[c]) else group_ids(places, [c]) for c in columns[::-1]]
    )
    names = [
        ", ".join(map(word, values)) for values in zip(*(places[c].iloc[order] for c in columns), strict=True)
    ]
    return np.argsort(order)[group_ids(points, columns)], names
