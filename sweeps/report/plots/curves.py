"""Learning curves."""

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from sweeps.errors import SweepError
from sweeps.report.logged import Logged, counter
from sweeps.report.plots.drawing import (
    FAILED,
    MOST_ENTRIES,
    Plot,
    add_legend,
    colour,
    dashes,
    label,
    new_plot,
    scale_values,
    spans_decades,
)
from sweeps.stats.conditions import FAILURES
from sweeps.stats.data import Data, numbers
from sweeps.stats.grid import Names, describe, group_ids, row_of
from sweeps.wording import counted, suggest


def curves(logged: Logged, metric: str, x: str | None, by: Names | None) -> Plot:
    data = logged.data
    stage, key = logged.resolve(metric)
    rows = logged.rows[(logged.rows["stage"] == stage) & logged.rows[key].notna()]
    x = x or counter(rows, key)
    if x not in rows or rows[x].isna().all():
        beside = [column for column in rows.columns[rows.notna().any()] if column not in ("row", x)]
        raise SweepError(f"x: '{x}' was not logged in the same rows as '{key}'. {suggest(x, beside)}")
    series = _series(data) if by is None else data.grid.resolve(by, "by")
    line = group_ids(data.runs, series)
    drawn = np.unique(rows["row"])
    broken = data.runs["status"].isin(FAILURES).to_numpy()
    ceiling, beyond = _ceiling(rows, key)
    absent = len(data.runs) - len(drawn)
    caption = [
        "A line a run."
        if len(data.runs) == logged.out_of
        else f"{len(drawn)} of {logged.out_of:,} runs, at random.",
        f"Left out: {counted(absent, 'run')} without a value." * bool(absent),
        f"Cut off at the top: {counted(beyond, 'run')}." * bool(beyond),
        "Some lines lie on top of each other." * bool(rows.groupby("row")[key].agg(tuple).duplicated().any()),
        "Long curves are thinned." * logged.thinned,
        "A cross ends a run that failed, or whose last value is not finite.",
    ]
    ends = rows.drop_duplicates("row", keep="last")
    # pandas reads a logged NaN as no value, so the last value is taken from the table of runs.
    final = numbers(data.runs[f"{stage}.{key}"]) if f"{stage}.{key}" in data.runs else np.zeros(len(line))
    crossed = ends[(broken | (data.counted[stage] & ~np.isfinite(final)))[ends["row"]]]
    figure, (panel,) = new_plot(f"{stage}.{key}", caption if len(crossed) else caption[:-1], 3.7)
    handles = {}
    for _, own in rows.groupby(["row", "attempt"], sort=False):
        row = own["row"].iloc[0]
        style = {"color": colour(line[row]), "linestyle": dashes(line[row]), "lw": 1.3, "alpha": 0.8}
        (handle,) = panel.plot(numbers(own[x]), numbers(own[key]), **style)  # type: ignore[arg-type]
        handles[describe(row_of(data.runs[series], row))] = handle
    panel.plot(numbers(crossed[x]), numbers(crossed[key]), "x", color=FAILED)
    if series:
        add_legend(panel, list(handles.values()), list(handles))
    if (numbers(rows[x]) % 1 == 0).all():
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.set_xlabel(label(x), fontsize=9.5)
    values = numbers(rows[key])
    scale_values(panel, shown := values[values <= ceiling])
    if beyond:
        low = shown[np.isfinite(shown)].min()
        room = (ceiling - low) / 10 or ceiling / 10
        panel.set_ylim((low / 1.5, ceiling * 3) if spans_decades(shown) else (low - room, ceiling + room))
    return figure


def _ceiling(rows: pd.DataFrame, key: str) -> tuple[float, int]:
    """The highest value to show, and how many runs pass it. One that blows up would flatten all the others."""
    values = pd.Series(numbers(rows[key]), index=rows["row"])
    peaks = np.sort(values[np.isfinite(values)].groupby(level=0).max().to_numpy())
    usual = peaks[(len(peaks) - 1) // 2] if len(peaks) else 0
    kept = peaks[peaks <= 1e4 * usual]
    return (float(kept[-1]), len(peaks) - len(kept)) if usual > 0 else (np.inf, 0)


def _series(data: Data) -> list[str]:
    """The axes that colour the lines: as many as a legend has room for."""
    chosen: list[str] = []
    for key in data.grid.factors:
        if data.splitting(chosen, [key]) and data.count([*chosen, key]) <= MOST_ENTRIES:
            chosen.append(key)
    return chosen
