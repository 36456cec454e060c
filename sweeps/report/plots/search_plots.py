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
from sweeps.report.plots.panels import new_panels
from sweeps.stats.design.grid_columns import first_rows, group_ids
from sweeps.stats.design.undrawn import undrawn_in
from sweeps.stats.inference.importance import methods_of, places
from sweeps.stats.inference.trial_history import Trials
from sweeps.stats.intervals import Floats, Ints
from sweeps.wording import counted

MOST_TASKS = 9


def _best_so_far(trials: Trials, search: int) -> tuple[Ints, Floats]:
    """Return a search's trials that have ended, in the order drawn, and the best value up to each."""
    found, own = trials.standing, np.flatnonzero(trials.search == search)
    own = own[np.argsort(trials.number[own])]
    own = own[~found.waiting[own]]
    sign = 1 if trials.metric.goal == "min" else -1
    return own, sign * np.fmin.accumulate(np.where(found.whole[own], found.scores[own], np.nan))


def _progress_by_task(trials: Trials, tasks: list[str]) -> Figure:
    data, task, (method, names) = trials.data, group_ids(trials.points, tasks), methods_of(trials)
    caption = [
        "The best trial so far, in the order drawn; a line a search. These values are flattered by selection.",
        f"Only the first {MOST_TASKS} of {task.max() + 1:,} tasks are drawn."
        * bool(task.max() >= MOST_TASKS),
    ]
    shown = data.subset(group_ids(data.runs, tasks) < MOST_TASKS)
    panels = new_panels(shown, tasks, f"{trials.metric.label}: the best against the budget", caption)
    handles: dict[int, Artist] = {}
    firsts = first_rows(trials.search)
    for index, panel in enumerate(panels.axes):
        values = []
        for search in np.flatnonzero(task[firsts] == index).tolist():
            values.append(best := _best_so_far(trials, search)[1])
            own = int(method[firsts[search]])
            style: dict[str, Any] = {
                "drawstyle": "steps-post",
                "color": colour(own),
                "ls": dashes(own),
                "lw": 1,
            }
            (handles[own],) = panel.plot(np.arange(1, len(best) + 1), best, **style)
        scale_values(panel, np.concatenate(values))
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    panels.name_axes("trials", trials.metric.label)
    if len(handles) > 1:
        panels.add_legend([*handles.values()], [names[own] for own in handles])
    return panels.figure


def progress(trials: Trials) -> Figure:
    if tasks := trials.data.varying(trials.data.grid.tasks):
        return _progress_by_task(trials, tasks)
    caption = [
        "The best trial so far, in the order drawn. Stopped and failed trials use up budget, and cannot be the best.",
        "A line a search." * trials.data.has_searches,
        "These values are flattered by selection.",
    ]
    figure, panels = new_plot(f"{trials.metric.label}: the best against the budget", caption, 3.4, 1, 2)
    handles: dict[int, Artist] = {}
    shown = []
    for search, arm in enumerate(trials.arm[first_rows(trials.search)].tolist()):
        own, best = _best_so_far(trials, search)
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
    has = {key: ~undrawn_in(trials.data, trials.points, key) for key in trials.space}
    space = [key for key in trials.space if has[key].any()]
    keys, found, (method, names) = space[:MOST_PANELS], trials.standing, methods_of(trials)
    has_tasks = bool(trials.data.varying(trials.data.grid.tasks))
    reached = places(trials) if has_tasks else trials.reached  # tasks have no scale in common
    rows = math.ceil(len(keys) / 3)
    caption = [
        "A mark a trial, at its place in its own search: from 0 for the best to 1. Stopped trials come last."
        if has_tasks
        else "A mark a trial. A stopped trial has the value that it had then, and one with no value lies on the axis.",
        "A panel has only the trials that drew its parameter." * (not all(has[key].all() for key in keys)),
        f"Only the first {counted(len(keys), 'parameter')} are drawn." * (len(keys) < len(space)),
    ]
    title = f"{trials.metric.label} against each parameter"
    figure, panels = new_plot(title, caption, 1 + 2.5 * rows, rows, math.ceil(len(keys) / rows))
    for panel, key in zip(panels, keys, strict=False):
        x = np.full(len(method), np.nan)
        x[has[key]], joined = place(panel, trials.data, trials.points[key][has[key]])
        x = x if joined else x + (method - (len(names) - 1) / 2) * 0.4 / len(names)
        for arm in range(len(names)):
            own = (method == arm) & has[key]
            style: dict[str, Any] = {"marker": marker(arm), "color": colour(arm), "ls": "", "ms": 4.5}
            style["rasterized"] = len(x) > DENSE
            style |= {"ms": 1.5} if len(x) > 4 * DENSE else {}
            done, stopped = own & found.whole, own & found.stopped & ~found.spoiled
            panel.plot(x[done], reached[done], **style)
            style |= {"mfc": "none", "alpha": 0.6}
            panel.plot(x[stopped], reached[stopped], **style)
            plot_on_floor(panel, x[stopped & np.isnan(reached)], **style)
        plot_on_floor(panel, x[found.spoiled], marker="x", ls="", color=FAILED)
        if not has_tasks:
            panel.plot(x[trials.winners], reached[trials.winners], "o", ms=12, mfc="none", color="black")
        panel.set_xlabel(label(key, 30))
        scale_values(panel, reached[found.whole | found.stopped])
    for panel in panels[len(keys) :]:
        panel.remove()
    marks = {
        name: Line2D([], [], marker=marker(arm), ls="", color=colour(arm))
        for arm, name in enumerate(names)
        if name
    }
    if has_tasks:
        panels[0].set_ylabel("place in its search")
    else:
        marks["winner"] = Line2D([], [], marker="o", ls="", ms=11, mfc="none", color="black")
    if found.stopped.any():
        marks["stopped early"] = Line2D([], [], marker="o", ls="", ms=4.5, mfc="none", color=MUTED)
    if found.spoiled.any():
        marks["failed or diverged"] = Line2D([], [], marker="x", ls="", color=FAILED)
    if marks:
        add_legend(panels[math.ceil(len(keys) / rows) - 1], list(marks.values()), list(marks))
    return figure
