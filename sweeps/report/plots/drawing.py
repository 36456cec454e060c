"""What all plots share: the figure, colours, and labels that stay text."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context, rcParamsDefault
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from sweeps.errors import SweepError
from sweeps.stats.findings import warn
from sweeps.stats.intervals import Floats
from sweeps.values import printable

# Told apart with the common kinds of colour blindness. The first four also differ in lightness, for grey print;
# beyond that, dashes and markers do. Red is kept for failures.
COLOURS = ["#0062a3", "#eeaa22", "#1a1a1a", "#009e73", "#cc79a7", "#56b4e9", "#7a5195", "#8c6d31"]
_DASHES = ["-", "--", ":", "-.", (0, (7, 2)), (0, (4, 1.2, 1, 1.2, 1, 1.2)), (0, (1, 3))]
_MARKERS = "os^DvP<>X"
FAILED, MUTED, RULE = "#c62828", "#5f6b76", "#e3e7eb"
MOST_ENTRIES = 12  # of a legend
WIDTH = 8.6  # inches
DENSE = 500  # more marks than this are drawn as pixels, which keeps a vector image small
_NO_GLYPH = "Glyph .* missing"


class Plot(Figure):
    """A figure that pyplot does not keep alive, and that shows itself in a notebook all the same."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):  # TrueType: publishers refuse Type 3
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _NO_GLYPH)
            self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def as_svg(draw: Callable[[], Figure]) -> tuple[str, bytes]:
    """Return a plot's title and image. It is drawn in the default style: the user's may be dark, or need LaTeX."""
    style: dict[Any, Any] = {k: v for k, v in rcParamsDefault.items() if k not in ("backend", "interactive")}
    with rc_context({**style, "svg.fonttype": "none"}), np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", _NO_GLYPH)
        figure = FigureCanvasSVG(draw()).figure
        if layout := figure.get_layout_engine():  # left in place, it would have everything drawn twice
            layout.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(image := io.BytesIO(), format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    return figure.get_suptitle(), image.getvalue()


def new_plot(
    title: str,
    caption: Sequence[str],
    height: float,
    rows: int = 1,
    columns: int = 1,
    *,
    doubts: Sequence[str] = (),
    ax: Axes | None = None,
    share_y: bool = True,
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its panels. Caption and doubts are drawn into it, so that they go wherever the picture goes.

    The user's own `ax` keeps its style and gets neither, so the doubts become warnings.
    """
    if ax is not None:
        if not isinstance(ax, Axes):
            raise SweepError(f"ax: expected one matplotlib Axes, not {type(ax).__name__}.")
        if rows * columns > 1:
            raise SweepError("ax: it holds one panel, and this plot has one for each axis. Name one with x=.")
        warn((f"{title}: {doubt}" for doubt in doubts if doubt), depth=3)
        return ax.figure.figure, [ax]
    figure = Plot(figsize=(WIDTH, height), layout="constrained")
    figure.suptitle(label(title, 90), x=0.01, ha="left", fontsize=11, fontweight="bold")
    lines = textwrap.wrap(printable(" ".join(filter(None, [*caption, *doubts]))), 135, max_lines=6)
    figure.supxlabel("\n".join(lines).replace("$", r"\$"), x=0.01, ha="left", fontsize=8, color=MUTED)
    panels = list(figure.subplots(rows, columns, sharey=share_y, squeeze=False).flat)
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[["left", "bottom"]].set_color(MUTED)
        panel.tick_params(which="both", labelsize=8.5, color=MUTED)
        panel.set_axisbelow(True)
        panel.xaxis.label.set_fontsize(9.5)
        panel.yaxis.label.set_fontsize(9.5)
    return figure, panels


def label(text: str, most: int = 44) -> str:
    """Return a user's text, shortened and escaped: matplotlib reads what lies between dollar signs as a formula."""
    text = printable(text)
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"
    return text.replace("$", r"\$")


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def dashes(index: int) -> Any:
    return _DASHES[index % len(_DASHES)]


def marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]


def add_legend(
    panel: Axes, handles: Sequence[Artist], names: Sequence[str], is_for_all: bool = False
) -> None:
    """Add a legend of the first 12 entries beside the panel or all panels. On a user's own axes it goes inside."""
    more = f"{MOST_ENTRIES} of {len(names):,}" if len(names) > MOST_ENTRIES else None
    shown = handles[:MOST_ENTRIES]
    beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "fontsize": 8.5}
    place = beside if isinstance(panel.figure, Plot) else {"fontsize": "small"}
    owner: Any = panel.figure if is_for_all else panel
    place = {"loc": "outside right center", "fontsize": 8.5} if is_for_all else place
    legend = owner.legend(shown, ["-"] * len(shown), title=more, frameon=False, handlelength=2.6, **place)
    # Afterwards: older matplotlib drops an entry whose name starts with an underscore.
    for text, name in zip(legend.get_texts(), names, strict=False):
        text.set_text(label(name))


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
    """Return a tick's label, written out: an offset or a factor in the axis's corner is easily overlooked."""
    return f"{value:,.10g}"
