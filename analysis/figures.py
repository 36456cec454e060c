"""The look that the studies' figures share."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sweeps import Results

BLUE, ORANGE, GREY = "#2a6fb0", "#dd8427", "#9a9a9a"


def panels(title: str, count: int, rows: int = 7) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(5.5 * count, max(3.8, 1.4 + 0.36 * rows)), layout="constrained")
    figure.suptitle(title, parse_math=False)
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def bars(panel: Axes, layers: Mapping[str, Sequence[float]], names: Sequence[str], axis: str) -> list[float]:
    """Stacked horizontal bars, the first on top. Returns where each ends."""
    ends = [0.0] * len(names)
    for (label, values), colour in zip(layers.items(), (BLUE, ORANGE, GREY), strict=False):
        panel.barh(range(len(names)), values, left=ends, color=colour, label=label, height=0.65)
        ends = [end + value for end, value in zip(ends, values, strict=True)]
    panel.set_yticks(range(len(names)), names)
    panel.invert_yaxis()
    panel.set_xlabel(axis)
    if len(layers) > 1:
        panel.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 1), fontsize="small")
    return ends


def captions(panel: Axes, ends: Sequence[float], texts: Sequence[str]) -> None:
    for row, (end, text) in enumerate(zip(ends, texts, strict=True)):
        panel.annotate(text, (end, row), xytext=(5, 0), textcoords="offset points", va="center", size="small")
    panel.set_xlim(0, 1.35 * max(ends) or 1)


def time_bars(
    panel: Axes, spreads: Sequence[Mapping[str, Any]], names: Sequence[str], texts: Sequence[str]
) -> None:
    bars(panel, {"": [s["median"] for s in spreads]}, names, "seconds of training (median; line: min to max)")
    panel.hlines(range(len(names)), [s["min"] for s in spreads], [s["max"] for s in spreads], color="black")
    captions(panel, [s["max"] for s in spreads], texts)


def save(figure: Figure, results: Results) -> None:
    figure.savefig(results.dir / "summary.png", dpi=130)


def discard(results: Results) -> None:
    """With no run to draw, an earlier launch's figure must not stand beside this summary."""
    (results.dir / "summary.png").unlink(missing_ok=True)
