"""Learning curves."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sweeps.report.plots.drawing import (
    FAILED,
    MOST_ENTRIES,
    colour,
    dashes,
    scale_values,
    spans_decades,
)
from sweeps.report.plots.panels import Panels, new_panels
from sweeps.report.thinned_rows import ThinnedCurve
from sweeps.stats.design.data import Data, numbers
from sweeps.stats.design.grid_columns import Names, describe, group_ids, row_of
from sweeps.stats.design.undrawn import marked
from sweeps.wording import counted


def curves(
    curve: ThinnedCurve, by: Names | None = None, ax: Axes | None = None, panels: Sequence[str] = ()
) -> Figure:
    data, rows, key, x = curve.data, curve.rows, curve.key, curve.x
    series = default_series(data, panels) if by is None else data.grid.resolve(by, "by")
    line, names = group_ids(data.runs, series), marked(data, series)
    drawn = np.unique(rows["row"])
    place = group_ids(data.runs, panels)[rows["row"]]
    parts = [rows[place == index] for index in range(data.count(panels))]
    is_shared = not set(panels) & set(data.grid.tasks)
    ceilings = [_ceiling(part, key) for part in ([rows] if is_shared else parts)]
    absent, cut = len(data.runs) - len(drawn), sum(beyond for _, beyond in ceilings)
    caption = [
        "A line a run." * (len(data.runs) == curve.out_of),
        data.choice_sentence,
        "Some lines lie on top of each other." * bool(rows.groupby("row")[key].agg(tuple).duplicated().any()),
        curve.smoothing,
        "Long curves are thinned." * curve.thinned,
        "A cross ends a run that failed, or whose last value is not finite."
        * bool(curve.broken[drawn].any()),
    ]
    doubts = [
        f"{len(drawn)} of {curve.out_of:,} runs, at random." * (len(data.runs) < curve.out_of),
        f"Left out: {counted(absent, 'run')} without a value." * bool(absent),
        f"Cut off at the top: {counted(cut, 'run')}." * bool(cut),
    ]
    made, handles = new_panels(data, panels, curve.label, caption, doubts, ax), {}
    for index, (panel, part) in enumerate(zip(made.axes, parts, strict=True)):
        for _, own in part.groupby("row", sort=False):
            row = own["row"].iloc[0]
            style = {"color": colour(line[row]), "linestyle": dashes(line[row]), "lw": 1.3, "alpha": 0.8}
            (handle,) = panel.plot(numbers(own[x]), numbers(own[key]), **style)
            handles[describe(row_of(names, row))] = handle
        ends = part.drop_duplicates("row", keep="last")
        crossed = ends[curve.broken[ends["row"]]]
        panel.plot(numbers(crossed[x]), numbers(crossed[key]), "x", color=FAILED)
        values, (ceiling, beyond) = (
            numbers((rows if is_shared else part)[key]),
            ceilings[0 if is_shared else index],
        )
        scale_values(panel, shown := values[values <= ceiling])
        if beyond:
            low = shown[np.isfinite(shown)].min()
            room = (ceiling - low) / 10 or ceiling / 10
            panel.set_ylim((low / 1.5, ceiling * 3) if spans_decades(shown) else (low - room, ceiling + room))
    if series:
        made.add_legend(list(handles.values()), list(handles))
    finish_panels(made, curve)
    return made.figure


def finish_panels(panels: Panels, curve: ThinnedCurve) -> None:
    if (numbers(curve.rows[curve.x]) % 1 == 0).all():
        for panel in panels.axes:
            panel.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    panels.name_axes(curve.x, curve.label)


def _ceiling(rows: pd.DataFrame, key: str) -> tuple[float, int]:
    """Return the highest value to show, and how many runs pass it. One that blows up would flatten all the others."""
    values = pd.Series(numbers(rows[key]), index=rows["row"])
    peaks = np.sort(values[np.isfinite(values)].groupby(level=0).max().to_numpy())
    usual = peaks[(len(peaks) - 1) // 2] if len(peaks) else 0
    kept = peaks[peaks <= 1e4 * usual]
    return (float(kept[-1]), len(peaks) - len(kept)) if usual > 0 else (np.inf, 0)


def default_series(data: Data, panels: Sequence[str] = ()) -> list[str]:
    """Return the axes that colour the lines: as many as a legend has room for."""
    chosen: list[str] = []
    for key in data.grid.factors:
        if data.splitting([*panels, *chosen], [key]) and data.count([*chosen, key]) <= MOST_ENTRIES:
            chosen.append(key)
    return chosen
