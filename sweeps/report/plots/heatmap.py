"""A metric's mean over two axes, or two lists of axes."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from sweeps.errors import SweepError
from sweeps.report.formats import number
from sweeps.report.plots.drawing import FAILED, RULE, label, name_ticks, new_plot, spans_decades
from sweeps.report.plots.means import caption_of, doubts_of, drawn_axes, estimates
from sweeps.stats.design.data import Data, numbers
from sweeps.stats.design.grid_columns import Names, distinct, first_rows, group_ids, is_number, word
from sweeps.stats.design.samples import take_samples
from sweeps.stats.design.undrawn import having, marked_points
from sweeps.stats.intervals import Ints

MOST_CELLS = 1_000_000


def heatmap(data: Data, metric: str, x: Names | None, y: Names | None, ax: Axes | None = None) -> Figure:
    across, down = _sides(data, x, y)
    data = having(data, [*(across if x else ()), *(down if y else ())])
    down += data.splitting([*down, *across], data.grid.tasks)  # tasks are never averaged
    samples = take_samples(data, data.metric(metric), [*down, *across])
    mean = estimates(samples)[0]
    shown = marked_points(data, [*down, *across])
    (column, column_names), (row, row_names) = (
        _ranks(samples.points, shown, side) for side in (across, down)
    )
    if len(row_names) * len(column_names) > MOST_CELLS:
        raise SweepError(
            f"plot_heatmap: {len(row_names):,} by {len(column_names):,} cells are too many. Name x and y."
        )
    cells = np.full((len(row_names), len(column_names)), np.nan)
    cells[row, column] = mean
    short = samples.count(np.isnan(samples.metric.values)) > 0
    written = len(row_names) <= 24 and len(column_names) <= 12
    caption = caption_of(samples, intervals=False)
    caption.append("A star marks a cell that lacks runs." * bool(short.any() and written))
    height = min(1.7 + 0.32 * len(row_names), 7)
    figure, (panel,) = new_plot(samples.metric.label, caption, height, doubts=doubts_of(samples), ax=ax)
    norm = LogNorm() if spans_decades(mean) else Normalize()
    shades = colormaps["viridis"].with_extremes(bad=RULE)
    image = panel.imshow(cells, shades, norm, aspect="auto", interpolation="none")
    if written:
        failed = samples.count(samples.metric.failed) > 0
        for r, c, value, starred, has_failed in zip(row, column, mean, short, failed, strict=True):
            ink = "white" if np.isfinite(value) and norm(value) < 0.6 else "black"
            ink = FAILED if np.isnan(value) and has_failed else ink
            text = (number(value) if np.isfinite(value) else "none") + "*" * int(starred)
            panel.text(c, r, text, ha="center", va="center", fontsize=8.5, color=ink)
    else:
        bar = figure.colorbar(image, ax=panel, format=FuncFormatter(lambda value, _: number(value)), pad=0.02)
        bar.minorticks_off()
        bar.ax.tick_params(labelsize=8.5)
    name_ticks(panel, "x", column_names)
    name_ticks(panel, "y", row_names)
    panel.set_xlabel(label(", ".join(across), 80))
    panel.set_ylabel(label(", ".join(down)))
    panel.spines[:].set_visible(False)
    panel.tick_params(length=0)
    return figure


def _sides(data: Data, x: Names | None, y: Names | None) -> tuple[list[str], list[str]]:
    """Return the columns that go across and down: by default all axes, or the two longest if all are too many."""
    across = [] if x is None else data.grid.resolve(x, "x")
    down = [] if y is None else data.grid.resolve(y, "y")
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


def _ranks(points: pd.DataFrame, shown: pd.DataFrame, columns: list[str]) -> tuple[Ints, list[str]]:
    """Return each point's place along one side, numbers in order and labels as listed; and the places' names."""
    places = distinct(points, columns)
    ranks = [numbers(places[c]) if is_number(places[c]) else group_ids(places, [c]) for c in columns]
    order = np.lexsort(ranks[::-1])
    firsts = first_rows(group_ids(points, columns))
    ordered = zip(*(shown[column].iloc[firsts[order]] for column in columns), strict=True)
    names = [", ".join(map(word, values)) for values in ordered]
    return np.argsort(order)[group_ids(points, columns)], names
