"""Learning curves."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sweeps.report.plots.drawing import (
    FAILED,
    MOST_ENTRIES,
    add_legend,
    colour,
    dashes,
    label,
    new_plot,
    scale_values,
    spans_decades,
)
from sweeps.report.thinned_rows import ThinnedCurve
from sweeps.stats.design.data import Data, numbers
from sweeps.stats.design.grid_columns import Names, describe, group_ids, row_of
from sweeps.wording import counted


def curves(curve: ThinnedCurve, by: Names | None = None, ax: Axes | None = None) -> Figure:
    data, rows, key, x = curve.data, curve.rows, curve.key, curve.x
    series = default_series(data) if by is None else data.grid.resolve(by, "by")
    line = group_ids(data.runs, series)
    drawn = np.unique(rows["row"])
    ceiling, beyond = _ceiling(rows, key)
    absent = len(data.runs) - len(drawn)
    ends = rows.drop_duplicates("row", keep="last")
    crossed = ends[curve.broken[ends["row"]]]
    caption = [
        "A line a run." * (len(data.runs) == curve.out_of),
        data.choice_sentence,
        "Some lines lie on top of each other." * bool(rows.groupby("row")[key].agg(tuple).duplicated().any()),
        "Long curves are thinned." * curve.thinned,
        "A cross ends a run that failed, or whose last value is not finite." * bool(len(crossed)),
    ]
    doubts = [
        f"{len(drawn)} of {curve.out_of:,} runs, at random." * (len(data.runs) < curve.out_of),
        f"Left out: {counted(absent, 'run')} without a value." * bool(absent),
        f"Cut off at the top: {counted(beyond, 'run')}." * bool(beyond),
    ]
    figure, (panel,) = new_plot(curve.label, caption, 3.7, doubts=doubts, ax=ax)
    handles = {}
    for _, own in rows.groupby("row", sort=False):
        row = own["row"].iloc[0]
        style = {"color": colour(line[row]), "linestyle": dashes(line[row]), "lw": 1.3, "alpha": 0.8}
        (handle,) = panel.plot(numbers(own[x]), numbers(own[key]), **style)
        handles[describe(row_of(data.runs[series], row))] = handle
    panel.plot(numbers(crossed[x]), numbers(crossed[key]), "x", color=FAILED)
    if series:
        add_legend(panel, list(handles.values()), list(handles))
    finish_panel(panel, curve)
    values = numbers(rows[key])
    scale_values(panel, shown := values[values <= ceiling])
    if beyond:
        low = shown[np.isfinite(shown)].min()
        room = (ceiling - low) / 10 or ceiling / 10
        panel.set_ylim((low / 1.5, ceiling * 3) if spans_decades(shown) else (low - room, ceiling + room))
    return figure


def finish_panel(panel: Axes, curve: ThinnedCurve) -> None:
    if (numbers(curve.rows[curve.x]) % 1 == 0).all():
        panel.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    panel.set(xlabel=label(curve.x), ylabel=label(curve.label))


def _ceiling(rows: pd.DataFrame, key: str) -> tuple[float, int]:
    """Return the highest value to show, and how many runs pass it. One that blows up would flatten all the others."""
    values = pd.Series(numbers(rows[key]), index=rows["row"])
    peaks = np.sort(values[np.isfinite(values)].groupby(level=0).max().to_numpy())
    usual = peaks[(len(peaks) - 1) // 2] if len(peaks) else 0
    kept = peaks[peaks <= 1e4 * usual]
    return (float(kept[-1]), len(peaks) - len(kept)) if usual > 0 else (np.inf, 0)


def default_series(data: Data) -> list[str]:
    """Return the axes that colour the lines: as many as a legend has room for."""
    chosen: list[str] = []
    for key in data.grid.factors:
        if data.splitting(chosen, [key]) and data.count([*chosen, key]) <= MOST_ENTRIES:
            chosen.append(key)
    return chosen
