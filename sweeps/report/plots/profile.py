"""A performance profile: for each method, the share of tasks on which it is within a factor of the best."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from sweeps.errors import SweepError
from sweeps.report.plots.drawing import RULE, add_legend, colour, dashes, new_plot, tick
from sweeps.report.plots.means import averaged_over, doubts_of
from sweeps.stats.design.data import Data
from sweeps.stats.design.grid_columns import Names, describe, row_of
from sweeps.stats.design.undrawn import marked_points
from sweeps.stats.inference.overall import methods_by_tasks
from sweeps.stats.inference.ranking import goal_of
from sweeps.wording import counted


def profile(data: Data, name: str, by: Names | None, mode: str | None, ax: Axes | None = None) -> Figure:
    grid, metric = data.grid, data.metric(name)
    others = data.varying([key for key in grid.factors if key not in grid.tasks])
    methods = others if by is None else grid.resolve(by, "by")
    if tasks := [key for key in methods if key in grid.tasks]:
        raise SweepError(
            f"by: '{tasks[0]}' holds tasks, and a line is a method on all of them. Leave it out."
        )
    found, goal = methods_by_tasks(data, metric, methods, "profile"), goal_of(metric, mode)
    if len(found.across) < 2:
        raise SweepError("profile: it takes two methods or more, and only the tasks vary among these runs.")
    factors = found.factors(goal)
    count, lacking = factors.shape[1], int(np.isinf(factors).sum())
    quotient = "a method's mean over the lowest" if goal == "min" else "the highest mean over a method's"
    caption = [
        f"On each of {count:,} tasks, the factor is {quotient}.",
        f"Means over {averaged_over(found.cells)}; their noise is not shown."
        * (len(found.cells) < len(data.runs)),
        data.choice_sentence,
    ]
    doubts = [
        f"A method is within no factor on a task that it lacks, or has a failed run on: {counted(lacking, 'case')}."
        * bool(lacking),
        *doubts_of(found.cells),
    ]
    figure, (panel,) = new_plot(f"{metric.label}: how near the best", caption, 3.9, doubts=doubts, ax=ax)
    widest = factors[np.isfinite(factors)].max(initial=1)
    end = widest**1.06 if widest > 1 else 1.1
    handles: list[Artist] = []
    for index, own in enumerate(np.sort(factors, axis=1)):
        steps = np.unique([1, *own[np.isfinite(own)], end])
        shares = np.searchsorted(own, steps, side="right") / count
        handles += panel.plot(
            steps, shares, drawstyle="steps-post", color=colour(index), ls=dashes(index), lw=1.8
        )
    if widest > 10:
        panel.set_xscale("log")
        panel.xaxis.set_minor_formatter(NullFormatter())
    panel.xaxis.set_major_formatter(FuncFormatter(tick))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.grid(axis="y", color=RULE)
    panel.set(
        xlim=(1, end), ylim=(-0.02, 1.03), xlabel="within this factor of the best", ylabel="share of tasks"
    )
    points = marked_points(data, methods)
    add_legend(panel, handles, [describe(row_of(points, row)) for row in range(len(points))])
    return figure
