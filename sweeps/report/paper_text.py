"""A paper's table as Markdown, LaTeX or CSV, rounded to the digits that its intervals support."""

import math
from collections.abc import Callable
from typing import NamedTuple

from sweeps.report import formats, latex
from sweeps.report.captions import DIVERGED, LACKS, TWO_PEAKS
from sweeps.report.paper import Cell, PaperTable
from sweeps.stats.design.grid_columns import unmarked, word

MOST_DIGITS = 9
PLUS_MINUS = "\N{PLUS-MINUS SIGN}"
_MARKS = str.maketrans({LACKS: r"\dag{}", DIVERGED: r"\ddag{}", TWO_PEAKS: r"\S{}"})


class Rounded(NamedTuple):
    """Numbers as text, each to be multiplied by ten to the `power`."""

    mean: str
    half: str
    low: str
    high: str
    power: int


def rounded(cell: Cell) -> Rounded:
    """Round a cell to its half-width's first digit, or its second after a 1 or a 2.

    Without a width, to three digits.
    """
    half = (cell.high - cell.low) / 2
    size = _magnitude(max(abs(cell.mean), half if half > 0 else 0))
    last = _magnitude(half / 2.95) if half > 0 else size - (MOST_DIGITS if half == 0 else 2)
    last = max(last, size - MOST_DIGITS + 1)
    power = size if size >= (MOST_DIGITS if half == 0 else 6) or size < -3 else 0
    if math.isnan(half) and not power:
        last = min(last, 0)

    def text(value: float) -> str:
        if math.isnan(value):
            return ""
        digits = f"{round(value, -last) / 10.0**power + 0.0:.{max(power - last, 0)}f}"
        return digits.rstrip("0").rstrip(".") if half == 0 and "." in digits else digits

    return Rounded(text(cell.mean), text(half), text(cell.low), text(cell.high), power)


def _magnitude(value: float) -> int:
    return math.floor(math.log10(value)) if value > 0 else 0


def _quantity(cell: Cell, sign: str, times: Callable[[int], str], space: str = " ") -> str:
    mean, half, low, high, power = rounded(cell)
    half = half if cell.low < cell.high else ""  # an exact quantity stands alone
    text = mean if not half else f"{mean}{space}[{low}, {high}]" if cell.lopsided else f"{mean} {sign} {half}"
    return text if not power else f"({text}){times(power)}" if half else f"{text}{times(power)}"


def _rows(table: PaperTable, escape: Callable[[str], str], write: Callable[[Cell], str]) -> list[list[str]]:
    return [
        [
            *map(escape, names),
            *(write(column.cells.get(row, Cell())) for column in table.columns),
        ]
        for row, names in enumerate(stub_rows(table)[1:])
    ]


def _stub_titles(table: PaperTable) -> list[str]:
    return [str(key).removeprefix("params.") for key in table.stub]


def stub_rows(table: PaperTable) -> list[list[str]]:
    """Return the stub's headings, and the words that name each row."""
    names = [[word(table.stub[key].iloc[row]) for key in table.stub] for row in range(len(table.stub))]
    for row in range(len(names) - table.overall_rows, len(names)):  # their own words are no values to quote
        values = (table.stub[key].iloc[row] for key in table.stub)
        names[row] = [value if isinstance(value, str) else word(value) for value in values]
    return [_stub_titles(table), *names]


def plain(cell: Cell) -> str:
    """Return a cell as plain text, without its marks."""
    return cell.instead if math.isnan(cell.mean) else _quantity(cell, PLUS_MINUS, "e{}".format)


def as_markdown(table: PaperTable) -> str:
    def write(cell: Cell) -> str:
        text = plain(cell)
        return (f"**{text}**" if cell.bold else text) + cell.marks

    header = [*_stub_titles(table), *(column.title for column in table.columns)]
    rows = [[*map(formats.escape, header)], *_rows(table, formats.escape, write)]
    return f"{formats.pipe_table(rows)}\n\n{formats.escape(table.caption)}"


def as_latex(table: PaperTable) -> str:
    def write(cell: Cell) -> str:
        marks = f"\\textsuperscript{{{cell.marks.translate(_MARKS)}}}" * bool(cell.marks)
        if math.isnan(cell.mean):
            return cell.instead.replace("\N{EN DASH}", "--") + marks
        text = _quantity(cell, r"\pm", r" \times 10^{{{}}}".format, r"\ ")
        return (f"$\\mathbf{{{text}}}$" if cell.bold else f"${text}$") + marks

    header = [*_stub_titles(table), *(column.leaf for column in table.columns)]
    spanners = [""] * table.stub.shape[1] + [latex.escape(column.spanner) for column in table.columns]
    rows = [[*map(latex.escape, header)], *_rows(table, latex.escape, write)]
    align = "l" * table.stub.shape[1] + "c" * len(table.columns)
    return latex.table(
        latex.escape(table.caption).translate(_MARKS), rows, align, spanners, table.overall_rows
    )


def as_csv(table: PaperTable, for_terminal: bool = False) -> str:
    """Return the table as CSV. So that numbers stay numbers, each column becomes four: mean, two bounds and notes."""
    header: list[object] = [*_stub_titles(table)]
    header += [column.title + part for column in table.columns for part in ("", " low", " high", " notes")]
    stub = formats.records(unmarked(table.stub)) or [{}]
    rows = [header, *([*values.values()] for values in stub)]
    for column in table.columns:
        for index, row in enumerate(rows[1:]):
            mean, _, low, high, power = rounded(cell := column.cells.get(index, Cell()))
            row += [float(f"{text}e{power}") if text else None for text in (mean, low, high)]
            row.append("; ".join(filter(None, ["bold" * cell.bold, cell.notes])))
    return formats.csv_text(rows, for_terminal)


WRITERS: dict[str, Callable[[PaperTable], str]] = {"markdown": as_markdown, "latex": as_latex, "csv": as_csv}
