"""A search's progress against its budget, and its metric against each parameter."""

import math
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from sweeps.report.plots.drawing import (
    DENSE,
    FAILED,
    MUTED,
    add_legend,
    colour,
    dashes,
    label,
    marker,
    new_plot,
    scale_values,
)
from sweeps.report.plots.lines import MOST_PANELS, place, plot_on_floor
from sweeps.stats.inference.trial_history import Trials
from sweeps.wording import counted


def progress(trials: Trials) -> Figure:
    caption = [
        "The best trial so far, in the order drawn. Stopped and failed trials use up budget, and cannot be the best.",
        "A line a search." * trials.data.has_searches,
        "These values are flattered by selection.",
    ]
    figure, panels = new_plot(f"{trials.metric.label}: the best against the budget", caption, 3.4, 1, 2)
    handles: dict[int, Artist] = {}
    sign, shown = (1 if trials.metric.goal == "min" else -1), []
    for search in range(trials.search.max() + 1):
        own = np.flatnonzero(trials.search == search)
        arm = int(trials.arm[own[0]])
        own = own[np.argsort(trials.number[own])]
        own = own[~trials.standing.waiting[own]]
        best = sign * np.fmin.accumulate(np.where(trials.standing.whole, trials.standing.scores, np.nan)[own])
        gains = np.flatnonzero(np.isfinite(best) & (np.diff(best, prepend=np.nan) != 0))
        shown.append(best)
        budgets = np.arange(1, len(own) + 1), trials.seconds[own].cumsum()
        for panel, spent in zip(panels, budgets, strict=True):
            (line,) = panel.plot(spent, best, drawstyle="steps-post", color=colour(arm), ls=dashes(arm))
            line.set(marker=marker(arm), markersize=4, markevery=gains.tolist())
        handles[arm] = line
    for panel, unit in zip(panels, ("trials", "seconds in stages"), strict=True):
        panel.set_xlabel(unit)
        scale_values(panel, np.concatenate(shown))
    panels[0].xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(handles) > 1:
        add_legend(panels[1], [*handles.values()], [trials.arms[arm] for arm in handles])
    return figure


def parameters(trials: Trials) -> Figure:
    keys, found = trials.space[:MOST_PANELS], trials.standing
    rows = math.ceil(len(keys) / 3)
    caption = [
        "A mark a trial. A stopped trial has the value that it had then, and one without a value lies on the axis.",
        f"Only the first {counted(len(keys), 'parameter')} are drawn." * (len(keys) < len(trials.space)),
    ]
    title = f"{trials.metric.label} against each parameter"
    figure, panels = new_plot(title, caption, 1 + 2.5 * rows, rows, math.ceil(len(keys) / rows))
    for panel, key in zip(panels, keys, strict=False):
        x, joined = place(panel, trials.data, trials.points[key])
        x = x if joined else x + (trials.arm - (len(trials.arms) - 1) / 2) * 0.4 / len(trials.arms)
        for arm in range(len(trials.arms)):
            own = trials.arm == arm
            style: dict[str, Any] = {"marker": marker(arm), "color": colour(arm), "ls": "", "ms": 4.5}
            style["rasterized"] = len(x) > DENSE
            done, stopped = own & found.whole, own & found.stopped & ~found.spoiled
            panel.plot(x[done], trials.reached[done], **style)
            style |= {"mfc": "none", "alpha": 0.6}
            panel.plot(x[stopped], trials.reached[stopped], **style)
            plot_on_floor(panel, x[stopped & np.isnan(trials.reached)], **style)
        plot_on_floor(panel, x[found.spoiled], marker="x", ls="", color=FAILED)
        panel.plot(x[trials.winners], trials.reached[trials.winners], "o", ms=12, mfc="none", color="black")
        panel.set_xlabel(label(key, 30))
        scale_values(panel, trials.reached[found.whole | found.stopped])
    for panel in panels[len(keys) :]:
        panel.remove()
    marks = {
        name: Line2D([], [], marker=marker(arm), ls="", color=colour(arm))
        for arm, name in enumerate(trials.arms)
        if name
    }
    marks["winner"] = Line2D([], [], marker="o", ls="", ms=11, mfc="none", color="black")
    if found.stopped.any():
        marks["stopped early"] = Line2D([], [], marker="o", ls="", ms=4.5, mfc="none", color=MUTED)
    if found.spoiled.any():
        marks["failed or diverged"] = Line2D([], [], marker="x", ls="", color=FAILED)
    add_legend(panels[math.ceil(len(keys) / rows) - 1], list(marks.values()), list(marks))
    return figure
