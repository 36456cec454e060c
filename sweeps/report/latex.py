"""Tables for LaTeX, with booktabs. Users' text stays text."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

from sweeps.report.formats import TextTable
from sweeps.values import printable

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi "
    "psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_SIGNS = {
    "PLUS-MINUS SIGN": "pm",
    "MULTIPLICATION SIGN": "times",
    "MICRO SIGN": "mu",
    "LESS-THAN OR EQUAL TO": "leq",
    "GREATER-THAN OR EQUAL TO": "geq",
    "ALMOST EQUAL TO": "approx",
    "INFINITY": "infty",
    "UPWARDS ARROW": "uparrow",
    "DOWNWARDS ARROW": "downarrow",
    "RIGHTWARDS ARROW": "rightarrow",
    **{
        f"GREEK {'CAPITAL' if name.istitle() else 'SMALL'} LETTER {name.upper().replace('MBD', 'MD')}": name
        for name in _GREEK.split()
    },
}
_ESCAPES = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*"},  # `\\` would take them for its own arguments
        **{unicodedata.lookup(name): f"$\\{command}$" for name, command in _SIGNS.items()},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "\N{MINUS SIGN}": "$-$",
    }
)


def escape(text: str) -> str:
    """Return LaTeX that prints this very text. TeX would join `--` into a dash, and `''` or `,,` into a quote."""
    return re.sub(r"([-',])(?=\1)", r"\1{}", printable(text).translate(_ESCAPES))


def table(
    caption: str, rows: Sequence[Sequence[str]], align: str, spanners: Sequence[str] = (), apart: int = 0
) -> str:
    """Return a table of text that is already LaTeX.

    The first row is the header, and `spanners` stand above it, one a column. A rule sets the last rows `apart`.
    """
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    if apart:
        body.insert(-apart, r"\midrule")
    inner = [r"\toprule", *_spanning(spanners), head, r"\midrule", *body, r"\bottomrule"]
    outer = [r"\centering", f"\\caption{{{caption}}}", r"\medskip", f"\\begin{{tabular}}{{{align}}}"]
    outer += [*(f"  {line}" for line in inner), r"\end{tabular}"]
    return "\n".join(
        [r"% Needs \usepackage{booktabs}", r"\begin{table}", *(f"  {line}" for line in outer), r"\end{table}"]
    )


def _spanning(spanners: Sequence[str]) -> list[str]:
    cells, rules, start = [], [], 1
    for text, alike in itertools.groupby(spanners):
        width = len(list(alike))
        cells.append(f"\\multicolumn{{{width}}}{{c}}{{{text}}}")
        rules += [f"\\cmidrule(lr){{{start}-{start + width - 1}}}"] * bool(text)
        start += width
    return [" & ".join(cells) + r" \\", " ".join(rules)] if any(spanners) else []


def text_table(title: str, sheet: TextTable) -> str:
    """Return a summary or a comparison as LaTeX, with its notes in the caption."""
    notes = [f"({index}) {note}." for index, note in enumerate(sheet.notes, 1)]
    rows = [[_signed(escape(cell)) for cell in row] for row in (sheet.header, *sheet.cells)]
    return table(escape(" ".join([f"{title}.", sheet.method, *notes])), rows, "l" * len(sheet.header))


def _signed(text: str) -> str:
    return re.sub(r"(^|\{\[\}|, )-(?=\d)", r"\1$-$", text)
