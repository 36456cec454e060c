"""Numbers and tables as text: for people, Markdown, CSV and JSON."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from rich.cells import cell_len

from sweeps.report.alignment import padded
from sweeps.stats.design.grid_columns import row_of, word
from sweeps.stats.design.samples import Samples
from sweeps.stats.findings import Table
from sweeps.status import Status, has_run_through
from sweeps.values import printable, strict
from sweeps.wording import counted

_MARKUP = re.compile(r"[\\`*\[\]<>|~$&]|(?<![^\W_])_|_(?![^\W_])")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r\n]")
_NO_INTERVAL = "An interval takes three seeds, repeats or searches, with some spread among them."


def number(value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return ""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"


def bounds(low: float, high: float) -> str:
    return "" if math.isnan(low) else f"[{number(low)}, {number(high)}]"


def estimate_and_bounds(row: Mapping[Any, Any], on_tasks: bool = False) -> tuple[str, str, str]:
    """Return as text a row's ratio or difference, by its `scale`, and the bounds; with `on_tasks`, for other tasks.

    A ratio has enough decimals that a bound which excludes 1 is not 1.
    """
    is_ratio = row["scale"] == "ratio"
    prefix = "tasks" if on_tasks else "ci" if is_ratio else "difference"
    values = row[row["scale"]], row[f"{prefix}_low"], row[f"{prefix}_high"]
    deciding = values if row["tasks_verdict" if on_tasks else "verdict"] in ("lower", "higher") else ()
    gap = min((abs(value - 1) for value in deciding if abs(value - 1) > 1e-12), default=1)
    decimals = max(3, math.ceil(-math.log10(gap))) if gap < 1 else 3
    center, low, high = (
        f"{value:.{decimals}f}" if is_ratio and 0.01 <= value < 100 else number(value, 3) for value in values
    )
    return center, low, high


def interval_text(row: Mapping[Any, Any], on_tasks: bool = False) -> str:
    _, low, high = estimate_and_bounds(row, on_tasks)
    return f"[{low}, {high}]" if low else ""


def samples_noun(samples: Samples) -> str:
    """Return the noun for what one sample is, such as "seed", "fold" or "task"."""
    design = samples.design
    if design.unit == "setting" and set(design.pooled) <= set(samples.data.grid.tasks):
        return "task"
    return "sample" if design.unit == "repeat" and not design.by_repeat.any() else design.unit


def samples_counted(samples: Samples, counts: Iterable[int]) -> str:
    """Return words such as "3 to 5 seeds" for these groups' counts, or "5 searches by 3 folds" where those cross."""
    if samples.design.unit == "search" and samples.estimate.margins:
        searches, folds = samples.estimate.margins
        return f"{_span(searches.samples, 'search')} by {_span(folds.samples, 'fold')}"
    return _span(counts, samples_noun(samples))


def _span(counts: Iterable[int], noun: str) -> str:
    known = sorted({int(count) for count in counts if count} or {0})
    return f"{known[0]} to " * (len(known) > 1) + counted(known[-1], noun)


def outcome(header: Mapping[str, Any]) -> str:
    counts, total = header["counts"], sum(header["counts"].values())
    others = [f"{count:,} {status}" for status, count in counts.items() if status != Status.OK and count]
    said = ", ".join([f"{counts.get(Status.OK, 0):,} of {counted(total, 'run')} ok", *others])
    return said if has_run_through(header) else f"{said} (the launch has not finished)"


class TextTable(NamedTuple):
    """A summary or a comparison as cells of text. Notes are long and repeat, so the rows refer to them by number."""

    header: list[str]
    cells: list[list[str]]
    notes: list[str]
    method: str


def _text_table(table: Table, titles: list[str], cells: list[list[str]], method: str) -> TextTable:
    """Return a table with these cells between each row's point and its notes."""
    notes: dict[str, int] = {}
    rows = []
    for position, own in enumerate(cells):
        marks = sorted(notes.setdefault(note, len(notes) + 1) for note in table.notes(position))
        rows.append([*map(word, row_of(table.points, position).values()), *own, ", ".join(map(str, marks))])
    header = [*table.points.columns, *titles, "notes"]
    width = len(header) - (not notes)
    return TextTable(header[:width], [row[:width] for row in rows], list(notes), method)


def summary_table(table: Table, more: Sequence[str] = ()) -> TextTable:
    cells = [
        [
            number(row["mean"]),
            bounds(row["ci_low"], row["ci_high"]),
            *(number(row[name]) for name in ("min", "max")),
            *(str(row[name]) for name in ("samples", *more)),
        ]
        for row in table.rows.to_dict("records")
    ]
    method = "Each interval is at 95%." if table.rows["ci_low"].notna().any() else _NO_INTERVAL
    return _text_table(table, ["mean", "interval", "min", "max", "samples", *more], cells, method)


def comparison_table(table: Table, most: int | None = None) -> TextTable:
    """Return the first `most` rows as text cells: with ratios if any verdict is on one, else with differences."""
    scale = "ratio" if (table.rows["scale"] == "ratio").any() else "difference"
    has_tasks = "tasks_verdict" in table.rows
    cells = []
    for row in table.rows[:most].to_dict("records"):
        other = "difference " * bool(row["scale"] != scale and interval_text(row))
        size = estimate_and_bounds({**row, "scale": scale})[0], other + interval_text(row)
        samples = f"{row['samples']}{' paired' if row['paired'] and row['samples'] > 1 else ''}"
        wider = [f"{interval_text(row, True)} {row['tasks_verdict']}".strip()] if has_tasks else []
        means = number(row["mean"]), number(row["baseline_mean"])
        cells.append([*means, *size, row["verdict"], samples, *wider])
    tested = int(table.rows["difference_low"].notna().sum())
    method = f"The {tested:,} intervals hold together, at 95%." if tested > 1 else "The interval is at 95%."
    if has_tasks:
        tasks = counted(int(table.rows["tasks"].max()), "task")
        method += f" The verdict is on these {tasks}, equally weighted."
    if (table.rows["about"] == "configurations").any():
        method += " It is about these configurations, not the methods: another search may find others."
    titles = ["mean", "baseline", scale, "interval", "verdict", "samples"]
    titles += ["on tasks like these"] * has_tasks
    return _text_table(table, titles, cells, method if tested else _NO_INTERVAL)


def aligned(title: str, sheet: TextTable) -> str:
    """Return the table for a terminal."""
    rows = padded([[printable(cell) for cell in row] for row in (sheet.header, *sheet.cells)])
    rows.insert(1, ["-" * cell_len(cell) for cell in rows[0]])
    lines = ["  ".join(row).rstrip() for row in rows]
    notes = [f"{index}: {printable(note)}" for index, note in enumerate(sheet.notes, 1)]
    return "\n".join([printable(title), "", *lines, "", sheet.method, *notes])


def markdown(title: str, sheet: TextTable) -> str:
    rows = pipe_table([[escape(cell) for cell in row] for row in (sheet.header, *sheet.cells)])
    notes = [f"{index}. {escape(note)}" for index, note in enumerate(sheet.notes, 1)]
    return "\n".join([escape(title), "", rows, "", sheet.method, "", *notes]).rstrip()


def pipe_table(rows: list[list[str]]) -> str:
    """Return a Markdown table of cells that are already escaped. The first row is the header."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def escape(text: str) -> str:
    """Return Markdown that shows this very text."""
    if re.fullmatch(r"(difference )?\[[-+\d.,e ]+\]", text):
        return text
    return _MARKUP.sub(lambda match: "\\" + match[0], printable(text))


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [{str(k): None if pd.isna(v) else v for k, v in row.items()} for row in frame.to_dict("records")]


def as_json(frame: pd.DataFrame) -> str:
    return json.dumps(strict(records(frame)), indent=2, allow_nan=False)


def as_csv(frame: pd.DataFrame, for_terminal: bool = False) -> str:
    return csv_text([list(frame), *(row.values() for row in records(frame))], for_terminal)


def csv_text(rows: Iterable[Iterable[Any]], for_terminal: bool) -> str:
    """Return CSV, with an apostrophe before what a spreadsheet would run, and no control codes for a terminal."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return "'" * bool(_FORMULA.match(value)) + (printable(value) if for_terminal else value)

    out = io.StringIO()
    # Text is always quoted, so that a `;` in it starts no new cell where that is the separator.
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(cell, row) for row in rows)
    return out.getvalue().removesuffix("\n")
