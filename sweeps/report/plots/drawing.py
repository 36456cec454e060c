"""What all plots share: the figure, colours, and labels that stay text."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from sweeps.stats.intervals import Floats
from sweeps.values import printable

# Told apart with the common kinds of colour blindness. Red is kept for failures.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#7a5195", "#8c6d31", "#555555"]
FAILED, MUTED, RULE = "#c62828", "#5f6b76", "#e3e7eb"
MOST_ENTRIES = 12  # of a legend
WIDTH = 8.6  # inches
DENSE = 500  # more marks than this are drawn as pixels, which keeps a vector image small


class Plot(Figure):
    """A figure that pyplot does not keep alive, and that shows itself in a notebook all the same."""

    def _repr_png_(self) -> bytes:
        return self.render("png")

    def render(self, format: str, **options: Any) -> bytes:
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(buffer, format=format, **options)
        return buffer.getvalue()


def new_plot(
    title: str, caption: Sequence[str], height: float, rows: int = 1, columns: int = 1
) -> tuple[Plot, list[Axes]]:
    """A figure and its panels. The caption is drawn into it, so that it goes wherever the picture goes."""
    figure = Plot(figsize=(WIDTH, height), layout="constrained")
    figure.suptitle(label(title, 90), x=0.01, ha="left", fontsize=11, fontweight="bold")
    lines = textwrap.wrap(printable(" ".join(filter(None, caption))), 135, max_lines=4)
    figure.supxlabel("\n".join(lines).replace("$", r"\$"), x=0.01, ha="left", fontsize=8, color=MUTED)
    panels = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[["left", "bottom"]].set_color(MUTED)
        panel.tick_params(which="both", labelsize=8.5, color=MUTED)
        panel.set_axisbelow(True)
    return figure, panels


def label(text: str, most: int = 44) -> str:
    """A user's text, shortened and escaped: matplotlib reads what lies between dollar signs as a formula."""
    text = printable(text)
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"
    return text.replace("$", r"\$")


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def dashes(index: int) -> str:
    """The line style, which tells lines apart once the colours have run out."""
    return ["-", "--", ":"][index // len(COLOURS) % 3]


def add_legend(panel: Axes, handles: Sequence[Artist], names: Sequence[str]) -> None:
    more = f"{MOST_ENTRIES} of {len(names):,}" if len(names) > MOST_ENTRIES else None
    shown = handles[:MOST_ENTRIES], [label(name) for name in names[:MOST_ENTRIES]]
    panel.legend(*shown, title=more, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=8.5)


def name_ticks(panel: Axes, side: str, names: Sequence[str]) -> None:
    step = math.ceil(len(names) / (24 if side == "x" else 32))
    shown = [label(name, 30) for name in names[::step]]
    if side == "y":
        panel.set_yticks(range(0, len(names), step), shown)
    elif max(map(len, shown)) * len(shown) > 95 * panel.get_position().width:
        panel.set_xticks(range(0, len(names), step), shown, rotation=35, ha="right", rotation_mode="anchor")
    else:
        panel.set_xticks(range(0, len(names), step), shown)


def spans_decades(values: Floats) -> bool:
    finite = values[np.isfinite(values)]
    return bool(len(finite) and finite.min() > 0 and finite.max() > 200 * finite.min())


def scale_values(panel: Axes, values: Floats) -> None:
    panel.grid(axis="y", color=RULE)
    if spans_decades(values):
        panel.set_yscale("log")
        panel.yaxis.set_minor_formatter(NullFormatter())
    panel.yaxis.set_major_formatter(FuncFormatter(tick))


def tick(value: float, _position: int) -> str:
    """A tick's label, written out: an offset or a factor in the axis's corner is easily overlooked."""
    return f"{value:,.10g}"
