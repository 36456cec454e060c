"""Figures with a panel for each task, or for each value of another axis."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sweeps.errors import SweepError
from sweeps.report.plots.drawing import add_legend, label, new_plot
from sweeps.stats.design.data import Data
from sweeps.stats.design.grid_columns import describe, group_ids, row_of
from sweeps.stats.design.undrawn import marked_points
from sweeps.stats.intervals import Ints

MOST_SIDE_BY_SIDE = 36


class Panels(NamedTuple):
    figure: Figure
    axes: list[Axes]
    of_run: Ints  # each run's panel
    columns: int

    def name_axes(self, x: str, y: str) -> None:
        """Label the outer panels."""
        for index, panel in enumerate(self.axes):
            most = 44 if len(self.axes) == 1 else 26
            panel.set_xlabel(label(x, most) * (index + self.columns >= len(self.axes)))
            panel.set_ylabel(label(y, most) * (index % self.columns == 0))

    def add_legend(self, handles: Sequence[Artist], names: Sequence[str]) -> None:
        add_legend(self.axes[self.columns - 1], handles, names, is_for_all=len(self.axes) > 1)


def new_panels(
    data: Data,
    keys: Sequence[str],
    title: str,
    caption: Sequence[str],
    doubts: Sequence[str] = (),
    ax: Axes | None = None,
) -> Panels:
    """Return `Panels`, one for each value of these columns; raise for over 36. Tasks do not share their scale."""
    points, named = marked_points(data, keys), ", ".join(keys)
    if (count := len(points)) > MOST_SIDE_BY_SIDE:
        raise SweepError(
            f"{named}: {count:,} panels are too many (the most is {MOST_SIDE_BY_SIDE}). Pick some with `where`."
        )
    if ax is not None and count > 1:
        raise SweepError(
            f"ax: it holds one panel, and this plot has one for each {named}. Pick one with `where`."
        )
    rows = math.ceil(count / (2 if count == 4 else 3 if count <= 9 else 4))
    columns, height = math.ceil(count / rows), 3.7 if count == 1 else 1.3 + (2.1 if rows < 3 else 1.6) * rows
    is_shared = not np.isin(keys, data.grid.tasks).any()
    figure, axes = new_plot(title, caption, height, rows, columns, doubts=doubts, ax=ax, share_y=is_shared)
    for index, panel in enumerate(axes):
        if index >= count:
            panel.remove()
        elif count > 1:
            panel.set_title(label(describe(row_of(points, index)), 96 // columns), fontsize=9, y=1)
    return Panels(figure, axes[:count], group_ids(data.runs, keys), columns)
