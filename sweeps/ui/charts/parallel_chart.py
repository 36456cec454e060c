"""Parallel coordinates: a line a run, through its parameters to its metric. A brushed box becomes a filter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sweeps.report.formats import number
from sweeps.stats.design.data import numbers
from sweeps.stats.design.grid_columns import is_number, word
from sweeps.stats.intervals import Floats, Ints
from sweeps.status import Status
from sweeps.ui.charts.chart import FAILED, FAINT, Chart, Trace, is_wide, label, listed
from sweeps.ui.run_filter import NONE, values_of, with_term
from sweeps.ui.selection import Selection

MOST_AXES = 8
MOST_RUNS = 250

_LACKING, _NO_VALUE = (
    -0.14,
    1.14,
)  # the places, off an axis's ends, of a parameter and of a metric that are missing
_RAMP = [
    *(f"rgba(135,148,161,{alpha})" for alpha in (0.4, 0.55, 0.7, 0.9)),
    "#8b5cf6",
]  # by fifths, to the best
_MOST_TICKS = 8


@dataclass(frozen=True)
class Scale:
    """One axis. It spans all runs, so that a filter moves no line."""

    name: str
    places: Floats  # by run, from 0 to 1
    ticks: dict[float, str]
    values: "pd.Series"
    is_range: bool  # whether a brush means the numbers in between too


def _numeric(name: str, values: Floats, missing: float, is_metric: bool) -> Scale:
    finite = np.sort(values[np.isfinite(values)])
    if not len(finite):
        return Scale(name, np.full(len(values), missing), {}, pd.Series(values), True)
    is_log, low, high = is_wide(finite), finite[0], finite[-1]
    if is_metric and not is_log:  # a few runs that blew up must not flatten the others
        first, third = np.quantile(finite, [0.25, 0.75])
        near = finite[np.abs(finite - np.median(finite)) <= 20 * (third - first)] if third > first else finite
        low, high = near[0], near[-1]
    forth, back = (np.log, np.exp) if is_log else (np.asarray, np.asarray)

    def place(some: Floats) -> Floats:
        span = forth(high) - forth(low)
        return np.asarray(np.clip((forth(some) - forth(low)) / span, 0, 1) if span else some * 0 + 0.5)

    few = np.unique(finite)
    marks = few if len(few) <= 5 else back(np.linspace(forth(low), forth(high), 5))
    ticks = dict(zip(place(marks).tolist(), (number(mark, 3) for mark in marks), strict=True))
    ticks |= {1.0: f"≥ {number(high, 3)}"} if high < finite[-1] else {}
    ticks |= {0.0: f"≤ {number(low, 3)}"} if low > finite[0] else {}
    return Scale(name, np.where(np.isfinite(values), place(values), missing), ticks, pd.Series(values), True)


def _of_levels(name: str, column: "pd.Series") -> Scale:
    codes, levels = pd.factorize(column)
    at = np.linspace(0, 1, len(levels)) if len(levels) > 1 else np.full(len(levels), 0.5)
    step = -(-len(levels) // _MOST_TICKS) or 1
    ticks = dict(zip(at[::step].tolist(), map(word, levels[::step]), strict=True))
    return Scale(name, np.append(at, _LACKING)[codes], ticks, column, False)


def _scales(seen: Selection) -> list[Scale]:
    data, metric = seen.data, seen.metric
    names = [
        name for name in seen.joined.parameters if name not in data.grid.random
    ] or seen.joined.parameters
    scales = [
        _numeric(name, numbers(column), _LACKING, False) if is_number(column) else _of_levels(name, column)
        for name, column in ((name, data.runs[name]) for name in names[:MOST_AXES])
    ]
    return [*scales, _numeric(metric, values_of(data, metric), _NO_VALUE, True)]


def _ended(seen: Selection) -> np.ndarray:
    """Return the runs that have a value or have failed to give one. One that is pending is neither."""
    metric = seen.data.metric(seen.metric)
    is_stopped = (seen.data.runs["status"] == Status.STOPPED).to_numpy()
    return np.asarray(
        metric.failed | (np.isfinite(values_of(seen.data, seen.metric)) & (metric.counted | is_stopped))
    )


def parallel(seen: Selection) -> Chart:
    scales, ended, metric = _scales(seen), _ended(seen), seen.data.metric(seen.metric)
    score = values_of(seen.data, seen.metric) * (1 if metric.goal == "max" else -1)
    rows = np.flatnonzero(ended & seen.chosen)
    best = rows[np.argsort(-score[rows])[: MOST_RUNS // 5]]
    drawn = np.union1d(best, _some(rows, MOST_RUNS - len(best))) if len(rows) > MOST_RUNS else rows
    fifth = np.ceil(pd.Series(score[rows], rows).rank(pct=True)[drawn].to_numpy() * len(_RAMP)) - 1
    chart = Chart([_lines(scales, _some(np.flatnonzero(ended & ~seen.chosen), 100), FAINT, 1)])
    chart.data.append(_lines(scales, drawn[np.isnan(fifth)], FAILED, 1) | {"opacity": 0.5})
    chart.data += [
        _lines(scales, drawn[fifth == i], shade, 1.3) | {"opacity": 0.8} for i, shade in enumerate(_RAMP)
    ]
    chart.data += _axes(scales, ended)
    names = {"tickvals": [*range(len(scales))], "ticktext": [label(scale.name, 18) for scale in scales]}
    chart.layout = {
        "xaxis": {"range": [-0.45, len(scales) - 0.55], "side": "top", "showgrid": False, "fixedrange": True}
        | names,
        "yaxis": {"range": [_LACKING - 0.07, _NO_VALUE + 0.07], "visible": False, "fixedrange": True},
        "dragmode": "select",
        "selectdirection": "d",
        "margin": {"t": 22, "r": 8, "b": 0, "l": 8},
        "hovermode": False,
    }
    others = len([name for name in seen.joined.parameters if name not in seen.data.grid.random]) - MOST_AXES
    chart.notes = [
        "Drag a box over an axis to filter by it.",
        f"The {'lowest' if metric.goal != 'max' else 'highest'} fifth is violet.",
        f"{len(drawn)} of {len(rows):,} runs: the best, and others at random." * (len(drawn) < len(rows)),
        f"{others} more parameters are not drawn." * (others > 0),
    ]
    return chart if ended.any() else Chart()


def _some(rows: Ints, most: int) -> Ints:
    return rows[np.argsort(rows * 2654435761 % 2**32)[:most]]  # as good as random, and the same at each look


def _lines(scales: Sequence[Scale], rows: Ints, colour: str, width: float) -> Trace:
    y = np.column_stack([*(scale.places[rows] for scale in scales), np.full(len(rows), np.nan)])
    x = [*range(len(scales)), None] * len(rows)
    return {
        "x": x,
        "y": listed(y.ravel().round(3)),
        "mode": "lines",
        "line": {"color": colour, "width": width},
    }


def _axes(scales: Sequence[Scale], ended: np.ndarray) -> list[Trace]:
    ticks = [(x, y, text) for x, scale in enumerate(scales) for y, text in scale.ticks.items()]
    for x, scale in enumerate(scales):
        off_the_ends = {_LACKING: NONE, _NO_VALUE: "failed or diverged"}
        ticks += [(x, y, text) for y, text in off_the_ends.items() if (scale.places[ended] == y).any()]
    ends = [place for x in range(len(scales)) for place in (x, x, None)]
    return [
        {
            "x": ends,
            "y": [0, 1, None] * len(scales),
            "mode": "lines",
            "line": {"color": "#8794a1", "width": 1.5},
        },
        {
            "x": [x for x, _, _ in ticks],
            "y": [y for _, y, _ in ticks],
            "text": [label(text, 18) for _, _, text in ticks],
            "mode": "markers+text",
            "marker": {"color": "#8794a1", "size": 4},
            "textposition": [
                "middle right" if x == len(scales) - 1 and y <= 1 else "middle left" for x, y, _ in ticks
            ],
            "cliponaxis": False,
        },
    ]


def brushed(seen: Selection, left: float, right: float, bottom: float, top: float) -> str:
    """Return the filter, narrowed to the lines that pass through a box on the axes that it covers or is nearest to."""
    scales, text, ended = _scales(seen), seen.query.get("filter"), _ended(seen)
    nearest = min(range(len(scales)), key=lambda x: abs(x - (left + right) / 2))
    for scale in (scale for x, scale in enumerate(scales) if left <= x <= right or x == nearest):
        values = scale.values[ended & (scale.places >= bottom) & (scale.places <= top)]
        present = values.dropna()
        if scale.is_range and present.nunique() > 1:
            words = [f"{_short(present.min(), -1)}..{_short(present.max(), 1)}"]
        else:
            words = [*map(word, present.unique())]
        if words := words + [NONE] * (len(present) < len(values)):
            text = with_term(text, scale.name, words)
    return text


def _short(value: float, way: int) -> str:
    """Round a bound outwards to five digits, or leave a short one as it is."""
    return short if float(short := f"{value:.5g}") == value else f"{value + way * abs(value) * 1e-4:.5g}"
