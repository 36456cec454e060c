"""An ablation ladder: a row a rung, with what each one changed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from sweeps.errors import SweepError
from sweeps.report.formats import estimate_and_bounds, interval_text, number
from sweeps.report.plots.drawing import DENSE, MUTED, RULE, colour, label, new_plot, tick
from sweeps.report.plots.means import caption_of, doubts_of, drawn_axes, estimates
from sweeps.stats.design.data import Data
from sweeps.stats.design.grid_columns import describe, equals, group_ids, row_of, word
from sweeps.stats.design.samples import Samples, take_samples
from sweeps.stats.inference.judging import judge
from sweeps.stats.inference.verdicts import NO_BASELINE
from sweeps.stats.intervals import Floats, Ints

MOST_RUNGS = 48


def ladder(data: Data, metric: str, name: str | None, ax: Axes | None = None) -> Figure:
    key = data.grid.column(name, "axis") if name else _default_axis(data)
    if key in data.grid.tasks:
        raise SweepError(f"axis: '{key}' holds tasks, which are not compared with each other. Name another.")
    others = data.splitting([key], data.grid.factors)
    samples = take_samples(data, data.metric(metric), [*others, key])
    if len(samples) > MOST_RUNGS:
        raise SweepError(f"plot_ladder: {len(samples):,} rows are too many. Fix other axes with `where`.")
    family = group_ids(samples.points, others)
    order = np.lexsort([group_ids(samples.points, [key]), family])
    bases, against = _rung_baselines(samples, key, order, family[order])
    caption = [
        *caption_of(samples),
        "Dots are runs." * (len(data.runs) > len(samples)),
        f"{samples.metric.scale.capitalize()}s are to {against}.",
    ]
    height = 1.5 + 0.33 * len(samples)
    figure, (panel,) = new_plot(samples.metric.label, caption, height, doubts=doubts_of(samples), ax=ax)
    panel.set_xlabel(label(samples.metric.label))
    place = np.argsort(order) + 0.5 * family
    _draw_rungs(panel, samples, place, family)

    settings = [describe(row_of(samples.points[others], row)) for row in range(len(samples))]
    names = zip(settings, map(word, samples.points[key]), strict=True)
    panel.set_yticks(place, [label(f"{setting}: {rung}" if setting else rung) for setting, rung in names])
    judged = order[bases != NO_BASELINE]
    ratios = pd.DataFrame(judge(samples, judged, bases[bases != NO_BASELINE]).columns).to_dict("records")
    for at, row in zip(place[judged], ratios, strict=True):
        _write_ratio(panel, at, row)
    return figure


def _default_axis(data: Data) -> str:
    axes = [axis for kind in ("ladder", "cases") for axis in data.grid.axes if axis.kind == kind]
    keys = [*data.varying([axis.keys[0] for axis in axes]), *drawn_axes(data)]
    return min(keys, key=lambda key: key in data.grid.tasks)


def _rung_baselines(samples: Samples, key: str, order: Ints, family: Ints) -> tuple[Ints, str]:
    """Return each row's baseline, and their name: for a rung the one before, for a case the reference or the first."""
    grid, column = samples.data.grid, samples.points[key]
    if (axis := grid.axis_of(key)) and axis.kind == "ladder":
        return np.where(np.diff(family, prepend=-1) == 0, np.roll(order, 1), NO_BASELINE), "the row above"
    is_base = (group_ids(samples.points, [key]) == 0)[order]
    for name, value in (grid.reference or {}).items():
        if grid.columns.get(name) == key and equals(column, value).any():
            is_base = equals(column, value)[order]
    base_of = np.full(family.max() + 1, NO_BASELINE)
    base_of[family[is_base]] = order[is_base]
    return np.where(is_base, NO_BASELINE, base_of[family]), word(column.iloc[order[is_base][0]])


def _draw_rungs(panel: Axes, samples: Samples, place: Floats, family: Ints) -> None:
    mean, low, high = estimates(samples)
    values, dense = samples.metric.values, len(samples.run_group) > DENSE
    # A bar starts at zero, which suits a cost and would hide the differences in an accuracy.
    if samples.metric.kind in ("time", "memory"):
        panel.barh(place, mean, 0.7, color=[colour(index) for index in family], alpha=0.4)
    else:
        panel.plot(mean, place, "o", color=colour(0))
    if len(values) > len(samples):
        below = place[samples.run_group] + 0.2
        panel.plot(values, below, ".", color=MUTED, alpha=0.5, mew=0, rasterized=dense)
    panel.hlines(place, low, high, "black", lw=1.2)
    panel.set_ylim(place.max() + 0.6, -0.6)
    panel.xaxis.set_major_formatter(FuncFormatter(tick))
    panel.locator_params(axis="x", nbins=5)
    panel.grid(axis="x", color=RULE)
    for at, value in zip(place, mean, strict=True):
        _write_beside(panel, at, number(value) or "none", "right", "black")


def _write_ratio(panel: Axes, at: float, row: Mapping[Any, Any]) -> None:
    text, span = estimate_and_bounds(row)[0], interval_text(row)
    if text and row["scale"] == "ratio":
        text += "\N{MULTIPLICATION SIGN}"
    elif row["difference"] > 0:
        text = f"+{text}"
    if row["difference_low"] < row["difference_high"]:
        text = f"{text}  {span}  {row['verdict']}".strip()
    ink = MUTED if row["difference"] == 0 or (span and row["verdict"] == "unclear") else "black"
    _write_beside(panel, at, text, "left", ink)


def _write_beside(panel: Axes, at: float, text: str, align: str, ink: str) -> None:
    """Write to the right of a row, at a distance in points, so that the layout can make room."""
    place: dict[str, Any] = {"xycoords": panel.get_yaxis_transform(), "textcoords": "offset points"}
    offset = 58 if align == "right" else 72
    panel.annotate(text, (1, at), (offset, 0), ha=align, va="center", size=8.5, color=ink, **place)
