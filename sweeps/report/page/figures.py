"""Chooses the plots that suit a grid, and embeds them. matplotlib is imported only once there is one."""

import base64
from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING

from sweeps.report.folders import Folders
from sweeps.report.thinned_rows import MOST_RUNS, logged_keys, read_logged
from sweeps.stats.design import metric_names
from sweeps.stats.design.data import Data, Metric
from sweeps.stats.design.grid_columns import group_ids
from sweeps.stats.intervals import MIN_SAMPLES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_RUNGS = 16
MOST_CURVES = 2
MOST_TASKS = 6  # panels of one curve


def embed(draw: Callable[[], "Figure"]) -> dict[str, str]:
    """Draw the plot, and return an `<img>`'s `alt` and `src`: an inline SVG, in which nothing in a label can run."""
    from sweeps.report.plots.drawing import as_svg

    title, image = as_svg(draw)
    return {"alt": title, "src": f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}"}


def suitable_plots(data: Data, metric: Metric) -> list[Callable[[], "Figure"]]:
    """Return up to two functions that draw the metric: a ladder, lines, a heat map or a profile, as suits the grid."""
    # Against seeds alone, a process's time shows nothing that the timeline does not.
    by_seed = not data.grid.tuned and metric.name != "wall_seconds"
    if not data.varying(data.grid.keys if by_seed else data.grid.factors):
        return []
    from sweeps.report.plots import drawing, heatmap, ladder, lines, means, profile

    name, axes = metric.column, means.drawn_axes(data)
    kinds = {axis.kind for key in axes if (axis := data.grid.axis_of(key))}
    points, labelled = data.count(axes), kinds & {"ladder", "cases"}
    if tasks := data.varying(data.grid.tasks):
        methods = data.count([key for key in data.grid.factors if key not in data.grid.tasks])
        has_profile = metric.goal and data.count(tasks) >= MIN_SAMPLES and 1 < methods <= drawing.MOST_ENTRIES
        by_task = [lambda: lines.line_plot(data, name, tasks[0], None)]
        if has_profile and not (metric.values <= 0).any():
            by_task.append(lambda: profile.profile(data, name, None, None))
        return by_task
    if points <= MOST_RUNGS and ("ladder" in kinds or (labelled and len(axes) <= 2)):
        return [lambda: ladder.ladder(data, name, None)]
    if len(axes) == 1 or "one_at_a_time" in kinds:
        return [lambda: lines.line_plot(data, name, None, None)]
    sizes = sorted(axes, key=lambda key: -data.count([key]))
    x = sizes[0] if len(axes) == 2 and data.count(sizes[1:]) <= len(drawing.COLOURS) else None
    suited = [lambda: lines.line_plot(data, name, x, None)]
    if points > 8 and data.count(sizes[:1]) * data.count(sizes[1:2]) <= heatmap.MOST_CELLS:
        suited.append(lambda: heatmap.heatmap(data, name, None, None))
    return suited


def curves(folders: Folders, data: Data) -> list[dict[str, str]]:
    """Return up to two embedded learning curves with a `note`: the declared metrics', else a loss and a score."""
    if not logged_keys(folders.snapshots):
        return []
    declared = [
        (one["stage"], one["key"]) for one in data.grid.intent.declared.values() if not one.get("expr")
    ]
    tasks = data.varying(data.grid.tasks)
    left_out = max(data.count(tasks) - MOST_TASKS, 0)
    data = data.subset(group_ids(data.runs, tasks) < MOST_TASKS) if left_out else data
    logged = read_logged(
        folders.snapshots,
        data,
        lambda keys: [k for _, k in declared if k in keys] + _varied(keys),
        panels=tasks,
        most=MOST_RUNS // (2 if tasks else 1),
    )
    found = [name for name in logged.curves() if not metric_names.is_counter(data.split(name)[1])]
    if not found:
        return []
    from sweeps.report.plots.curves import curves

    quality = [name for name in found if metric_names.kind_of(data.split(name)[1]) == "quality"]
    # A loss and a score say more than two losses; and a `train` stage more than its traced twin.
    ranked = sorted(
        quality, key=lambda name: (not name.startswith("train."), not metric_names.is_held_out(name))
    )
    firsts = {metric_names.better(data.split(name)[1]): name for name in reversed(ranked)}
    named = [name for name in dict.fromkeys(map(".".join, declared)) if name in found]
    chosen = named or sorted(firsts.values(), key=ranked.index) or found
    by = [key for key in data.grid.arms if key not in tasks] if data.grid.intent.search else None
    note = f"Only the first {MOST_TASKS} of {MOST_TASKS + left_out:,} tasks are drawn." * bool(left_out)
    drawn = (partial(curves, logged.curve(name), by, None, tasks) for name in chosen[:MOST_CURVES])
    return [embed(draw) | {"note": note} for draw in drawn]


def _varied(keys: list[str]) -> list[str]:
    """Return a key of each sort in turn, so that a thousand layers' losses do not crowd out the one accuracy."""
    sorts: dict[object, list[str]] = {}
    for key in keys:
        if not metric_names.is_counter(key):
            sort = metric_names.kind_of(key), metric_names.better(key), metric_names.is_held_out(key)
            sorts.setdefault(sort, []).append(key)
    return [key for turn in zip_longest(*sorts.values()) for key in turn if key is not None]


def timeline(folders: Folders, data: Data) -> dict[str, str] | None:
    if len(data.runs) < 2 or folders.stages["seconds"].isna().all():
        return None
    from sweeps.report.plots.timeline import timeline

    return embed(lambda: timeline(folders.stages))
