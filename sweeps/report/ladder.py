"""An ablation ladder: a row a rung, with what each one changed."""

import numpy as np
import pandas as pd

from sweeps.errors import SweepError
from sweeps.report.comparison import NO_BASELINE, judge
from sweeps.report.data import Data, Samples, take_samples
from sweeps.report.drawing import (
    DENSE,
    MUTED,
    RULE,
    Plot,
    colour,
    label,
    new_plot,
)
from sweeps.report.formats import bounds, number, ratio_digits
from sweeps.report.grid import describe, equals, group_ids, row_of, word
from sweeps.report.intervals import Ints
from sweeps.report.plots import caption_of, drawn_axes, estimates

MOST_RUNGS = 48


def ladder(data: Data, metric: str, name: str | None) -> Plot:
    labelled = [
        a for kind in ("ladder", "cases") for a in data.grid.axes if a.kind == kind and data.varying(a.keys)
    ]
    key = data.grid.column(name, "axis") if name else labelled[0].keys[0] if labelled else drawn_axes(data)[0]
    others = data.splitting([key], data.grid.factors)
    samples = take_samples(data, data.metric(metric), [*others, key])
    if len(samples) > MOST_RUNGS:
        raise SweepError(
            f"plot_ladder: {len(samples):,} bars are too many. Fix other axes with where={{...}}."
        )
    family = group_ids(samples.points, others)
    order = np.lexsort([group_ids(samples.points, [key]), family])
    bases, against = _rung_baselines(samples, key, order, family[order])
    ratios = pd.DataFrame(judge(samples, order[bases != NO_BASELINE], bases[bases != NO_BASELINE]))
    caption = ["Dots are runs.", *caption_of(samples), f"On the right, each one's ratio to {against}."]
    figure, (panel,) = new_plot(samples.metric.column, caption, 1.3 + 0.33 * len(samples))
    place = np.argsort(order) + 0.5 * family
    mean, low, high = estimates(samples)
    values = samples.metric.values
    if samples.metric.kind in ("time", "memory"):
        panel.barh(place, mean, 0.7, color=[colour(index) for index in family], alpha=0.4)
    else:
        panel.plot(mean, place, "o", color=colour(0))
    panel.plot(
        values, place[samples.run_group], ".", color=MUTED, alpha=0.5, mew=0, rasterized=len(values) > DENSE
    )
    panel.hlines(place, low, high, "black", lw=1.2)
    names = [describe(row_of(samples.points[others], row)) for row in range(len(samples))]
    rungs = map(word, samples.points[key])
    panel.set_yticks(
        place, [label(f"{n}: {rung}" if n else rung) for n, rung in zip(names, rungs, strict=True)]
    )
    panel.set_ylim(place.max() + 0.6, -0.6)
    panel.ticklabel_format(axis="x", useOffset=False)
    panel.grid(axis="x", color=RULE)
    beside = panel.get_yaxis_transform()
    for at, value in zip(place, mean, strict=True):
        panel.text(1.14, at, number(value) or "none", transform=beside, ha="right", va="center", fontsize=8.5)
    for at, row in zip(place[order[bases != NO_BASELINE]], ratios.to_dict("records"), strict=True):
        digits = ratio_digits(row["ratio"], row["ci_low"], row["ci_high"])
        ratio = number(row["ratio"], digits) + "\N{MULTIPLICATION SIGN}" if np.isfinite(row["ratio"]) else ""
        text = " ".join(filter(None, [ratio, bounds(row["ci_low"], row["ci_high"], digits), row["verdict"]]))
        ink = MUTED if row["verdict"] == "unclear" else "black"
        panel.text(1.18, at, text, transform=beside, va="center", fontsize=8.5, color=ink)
    return figure


def _rung_baselines(samples: Samples, key: str, order: Ints, family: Ints) -> tuple[Ints, str]:
    """A rung is judged against the one before it; a case against the reference's, else the first."""
    grid, column = samples.data.grid, samples.points[key]
    axis = grid.axis_of(key)
    if axis and axis.kind == "ladder":
        return np.where(np.diff(family, prepend=-1) == 0, np.roll(order, 1), NO_BASELINE), "the one above it"
    named = [
        equals(column, value)
        for name, value in (grid.reference or {}).items()
        if grid.columns.get(name) == key
    ]
    is_base = (named[0] if named and named[0].any() else group_ids(samples.points, [key]) == 0)[order]
    base_of = np.full(family.max() + 1, NO_BASELINE)
    base_of[family[is_base]] = order[is_base]
    return np.where(is_base, NO_BASELINE, base_of[family]), word(column.iloc[order[is_base][0]])
