"""Learning curves as a mean over seeds, with a band for its interval."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sweeps.report.logged import MOST_ROWS, Curve
from sweeps.report.plots.curves import default_series, finish_panel
from sweeps.report.plots.drawing import add_legend, colour, dashes, new_plot, scale_values, spans_decades
from sweeps.stats import names
from sweeps.stats.data import numbers
from sweeps.stats.grid import Names, describe, group_ids, row_of
from sweeps.stats.intervals import MIN_SAMPLES, Floats, Ints, interval, means
from sweeps.stats.samples import chances_of, shown_points
from sweeps.status import Status
from sweeps.wording import counted

Line = tuple[Floats, Floats]  # a run's steps, rising, and its values


@dataclass(frozen=True)
class Band:
    steps: Floats
    mean: Floats
    low: Floats
    high: Floats
    interpolated: bool


def band_of(lines: list[Line], sample: Ints, chances: float = 1) -> Band:
    """The mean where all the lines have values: one over fewer would jump, and speak only for the survivors.

    Lines with the same `sample` are averaged first.
    """
    steps = np.unique(np.concatenate([x for x, _ in lines]))
    steps = steps[(steps >= max(x[0] for x, _ in lines)) & (steps <= min(x[-1] for x, _ in lines))]
    interpolated = not all(np.isin(steps, x).all() for x, _ in lines)
    if len(steps) > 2 * MOST_ROWS:
        steps = steps[np.linspace(0, len(steps) - 1, 2 * MOST_ROWS).astype(int)]
    values = (
        pd.DataFrame([np.interp(steps, x, y) for x, y in lines]).groupby(sample).mean().to_numpy(dtype=float)
    )
    estimate = means(values.ravel(), np.tile(np.arange(len(steps)), len(values)), len(steps))
    return Band(steps, estimate.center, *interval(estimate, np.full(len(steps), chances)), interpolated)


def bands(curve: Curve, by: Names | None, ax: Axes | None = None) -> Figure:
    data = curve.data
    series = default_series(data) if by is None else data.grid.resolve(by, "by")
    group, lines = group_ids(data.runs, series), _lines(curve)
    going = data.runs["status"].isin([Status.RUNNING, Status.STOPPED]).to_numpy()
    counts = (going | data.counted[curve.stage]) & ~curve.broken & np.isin(np.arange(len(group)), list(lines))
    sample, over = _samples(curve, series, bool(counts.all()))
    chances = chances_of(data, group)
    members = {
        index: np.flatnonzero(counts & (group == index)).tolist()
        for index in np.unique(group[counts]).tolist()
    }
    found = {
        index: band_of([lines[run] for run in runs], sample[runs], chances[index])
        for index, runs in members.items()
    }
    tails = [
        (index, tail)
        for index, runs in members.items()
        for run in runs
        for tail in _tails(lines[run], found[index])
    ]
    values = np.concatenate([np.empty(0), *(band.mean for band in found.values())])
    has_band = any(np.isfinite(band.low).any() for band in found.values())
    stopped = int((counts & data.runs["status"].isin([Status.STOPPED]).to_numpy()).sum())
    caption = [
        f"Means over {over}" + (", with the 95% interval at each step." if has_band else "."),
        f"A band takes {MIN_SAMPLES} independent runs of one point." * (not has_band),
        data.choice_sentence,
        "Runs that logged at different steps are interpolated." * any(b.interpolated for b in found.values()),
        "A mean ends where its shortest run does; thin lines are single runs." * bool(tails),
        "Long curves are thinned." * curve.thinned,
    ]
    doubts = [
        f"Left out: {counted(int((~counts).sum()), 'run')} not ok or without a finite value."
        * (not counts.all()),
        f"Counts {counted(stopped, 'run')} stopped early." * bool(stopped),
        "Some runs are stale." * bool(data.runs["stale"].any()),
    ]
    figure, (panel,) = new_plot(curve.label, caption, 3.7, doubts=doubts, ax=ax)
    handles, titles, points = [], [], shown_points(data, series)
    for index, band in found.items():
        style: dict[str, Any] = {"color": colour(index), "linestyle": dashes(index)}
        handles += panel.plot(band.steps, band.mean, lw=1.8, marker="o" * (len(band.steps) == 1), **style)
        if np.isfinite(band.low).any():
            panel.fill_between(
                band.steps, *_edges(band, spans_decades(values)), color=colour(index), alpha=0.2, lw=0
            )
        had, of = len(members[index]), int((group == index).sum())
        point = describe(row_of(points, index))
        titles.append(point + f" ({had} of {of} runs)" * (had < of))
    for index, tail in tails:
        panel.plot(*tail, color=colour(index), linestyle=dashes(index), lw=0.6, alpha=0.7)
    if series:
        add_legend(panel, handles, titles)
    finish_panel(panel, curve)
    scale_values(panel, values)
    return figure


def _lines(curve: Curve) -> dict[int, Line]:
    """Each run's line. Where attempts overlap the later one counts, and values at one step are averaged."""
    rows = curve.rows
    steps = rows[curve.x]
    if curve.x == "index":  # it starts again in each attempt
        lengths = rows.groupby(["row", "attempt"])["index"].max() + 1
        before = (lengths.groupby("row").cumsum() - lengths).rename("before")
        steps = steps + rows[["row", "attempt"]].join(before, on=["row", "attempt"])["before"]
    points = rows[["row", "attempt"]].assign(x=numbers(steps), y=numbers(rows[curve.key]))
    points = points[np.isfinite(points["x"]) & np.isfinite(points["y"])]
    points = points[points["attempt"] == points.groupby(["row", "x"])["attempt"].transform("max")]
    averaged = points.groupby(["row", "x"], as_index=False)[["y"]].mean()
    return {
        own["row"].iloc[0]: (own["x"].to_numpy(), own["y"].to_numpy()) for _, own in averaged.groupby("row")
    }


def _samples(curve: Curve, series: list[str], all_count: bool) -> tuple[Ints, str]:
    """Which runs are one sample, and what a mean is over.

    The spread over other axes is not noise, so they are averaged within each seed, if every seed has them all.
    """
    data, one = curve.data, np.zeros(len(curve.data.runs), dtype=np.intp)
    seeds, pooled = (data.splitting(series, keys) for keys in (data.grid.seeds, data.grid.factors))
    over = " and ".join([*pooled, *seeds]) or "repeats"
    crossed = data.count([*series, *pooled, *seeds]) == data.count([*series, *pooled]) * data.count(seeds)
    if pooled and not (seeds and crossed and all_count):
        return one, over
    if seeds:
        return group_ids(data.runs, seeds), over
    return one if data.grid.seeded and names.kind_of(curve.key) == "quality" else np.arange(len(one)), over


def _edges(band: Band, logarithmic: bool) -> tuple[Floats, Floats]:
    """On a logarithmic axis, the same interval taken of the mean's logarithm, which keeps it above zero."""
    if not logarithmic:
        return band.low, band.high
    factor = np.exp((band.high - band.mean) / band.mean)
    return band.mean / factor, band.mean * factor


def _tails(line: Line, band: Band) -> list[Line]:
    """The parts of a line before and after the mean, each joined to its value there."""
    x, y = line
    if not len(band.steps):
        return [line]
    parts = np.append(x[x < band.steps[0]], band.steps[0]), np.append(band.steps[-1], x[x > band.steps[-1]])
    return [(steps, np.interp(steps, x, y)) for steps in parts if len(steps) > 1]
