"""What the charts share. The browser adds the colours of its theme."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sweeps.stats.design.data import Data
from sweeps.stats.design.grid_columns import describe, first_rows, group_ids, row_of
from sweeps.stats.design.undrawn import marked
from sweeps.stats.intervals import Floats, Ints
from sweeps.values import printable

# These stand out on light and on dark.
SERIES = ["#3b82d6", "#e69f00", "#12a37f", "#cc79a7", "#d55e00", "#9a72d0", "#a9803a", "#8794a1"]
FAILED, FAINT = "#e5484d", "rgba(135,148,161,0.12)"
MOST_SERIES = 12

Trace = dict[str, Any]


@dataclass
class Chart:
    data: list[Trace] = field(default_factory=list)
    layout: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # for the caption; some may be empty

    @property
    def legend(self) -> dict[str, tuple[str, str]]:
        """Return each named series with its colour and its kind of mark."""
        found = {}
        for trace in (trace for trace in self.data if trace.get("name") and trace.get("showlegend", True)):
            style = trace.get("line") or trace["marker"]
            kind = (
                "cross"
                if style.get("symbol") == "x"
                else style.get("dash", "solid" if "line" in trace else "point")
            )
            found[html.unescape(trace["name"])] = style["color"], kind
        return found


def label(text: str, most: int = 60) -> str:
    """Return a text as Plotly must get it to show just that: it would follow tags."""
    text = printable(text)
    return html.escape(text if len(text) <= most else text[: most - 1] + "…", quote=False)


def listed(values: Floats | Sequence[float]) -> list[float | None]:
    """Return numbers for JSON, to seven digits. None is a gap."""
    return [
        float(f"{value:.7g}") if value - value == 0 else None for value in np.asarray(values, float).tolist()
    ]


def colour_of(index: int) -> str:
    return SERIES[index % len(SERIES)]


def dash_of(index: int) -> str:
    return ("solid", "dash", "dot")[index // len(SERIES) % 3]


def axis(title: str, is_log: bool = False) -> dict[str, Any]:
    return {"title": {"text": label(title)}, "type": "log" if is_log else "linear"}


def is_wide(values: Floats) -> bool:
    """Tell whether values are positive, and span so much that they call for a logarithmic axis."""
    finite = values[np.isfinite(values)]
    return bool(len(finite) and finite.min() > 0 and finite.max() > 50 * finite.min())


def usual_colours(data: Data, without: Sequence[str] = ()) -> list[str]:
    """Return the axes to colour by: as many of those that tell arms apart as there are colours for."""
    chosen: list[str] = []
    for key in (key for key in data.grid.arms if key not in without):
        if data.splitting(chosen, [key]) and data.count([*chosen, key]) <= len(SERIES):
            chosen.append(key)
    return chosen


def series_of(data: Data, by: Sequence[str]) -> tuple[Ints, list[str]]:
    """Return each run's series, and the series' names. Made from all runs, a filter changes no colour."""
    ids, values = group_ids(data.runs, by), marked(data, list(by))
    return ids, [label(describe(row_of(values, row))) for row in first_rows(ids)[:200]]
