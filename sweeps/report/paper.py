"""The table of a paper: which number goes in which cell, which are bold, and the caption."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sweeps.errors import SweepError
from sweeps.stats.checks import causes_of_missing, diverged_runs
from sweeps.stats.data import Data
from sweeps.stats.findings import Table, spoiled_points
from sweeps.stats.grid import Names, describe, distinct, first_rows, group_ids, row_of, word
from sweeps.stats.intervals import MIN_SAMPLES, Ints, Mask
from sweeps.stats.ranking import goal_of, rank
from sweeps.stats.samples import Samples, averaged_samples
from sweeps.stats.summary import summarize_samples
from sweeps.stats.tuning import tuned
from sweeps.wording import counted

MOST_CELLS = 10_000
LACKS, DIVERGED = "\N{DAGGER}", "\N{DOUBLE DAGGER}"


@dataclass(frozen=True)
class Cell:
    mean: float = np.nan
    low: float = np.nan
    high: float = np.nan
    lopsided: bool = False  # the mean is not the interval's middle
    bold: bool = False
    marks: str = ""
    instead: str = "\N{EN DASH}"  # what stands in a cell without a mean
    notes: str = ""


@dataclass(frozen=True)
class Column:
    title: str
    spanner: str  # where there are two rows of headings: what it shares with its neighbours,
    leaf: str  # and what is its own
    cells: dict[int, Cell]  # by row


@dataclass(frozen=True)
class PaperTable:
    stub: pd.DataFrame  # the values that name each row
    columns: list[Column]
    caption: str
    warnings: list[str]


def paper_table(
    data: Data,
    metrics: Sequence[str],
    rows: Names | None,
    columns: Names | None,
    tune: Names | None,
    select: str | None,
    mode: str | None,
    where: Mapping[str, Any] | None,
) -> PaperTable:
    """See `Results.table`."""
    data = data.where(where)
    down, across = data.grid.resolve(rows or [], "rows"), data.grid.resolve(columns or [], "columns")
    if both := [key for key in down if key in across]:
        raise SweepError(f"columns: '{both[0]}' is also in `rows`. Drop one of the two.")
    if not metrics:
        raise SweepError("metric: name at least one.")

    def own_mode(name: str) -> str | None:
        return mode if len(metrics) == 1 else data.metric(name).goal or mode

    # Here `mode` is for the bold. A `select` that is another metric may well go the other way.
    other = select and data.metric(select, "select")
    if other and other.column != data.metric(metrics[0]).column and other.goal is None:
        raise SweepError(
            f"select: say which is better for '{other.column}', with a `goal` under `metrics` in the spec."
        )
    data = tuned(data, metrics[0], tune, select, own_mode(metrics[0]), [*down, *across])
    if rows is None:
        down = data.splitting(across, data.grid.factors)
    if (size := data.count(down) * data.count(across) * len(metrics)) > MOST_CELLS:
        raise SweepError(
            f"table: {size:,} cells are too many (the most is {MOST_CELLS:,}). Narrow it with `where`."
        )
    points = distinct(data.runs, [*down, *across])
    row, column = _places(points, down), _places(points, across)
    made: list[Column] = []
    ragged = _ragged(data, [*down, *across], across if row.any() else [])
    parts, warnings = [], {}
    bolded: dict[str, str] = {}
    for name in metrics:
        samples = averaged_samples(data, data.metric(name), [*down, *across])
        table, metric = summarize_samples(samples), samples.metric
        bold = np.zeros(len(samples), dtype=bool)
        if own_mode(name) or metric.goal:
            goal = goal_of(metric, own_mode(name))
            bold = _bold(samples, goal, column if row.any() else row) & (not ragged)
            bolded |= {metric.label: goal} if bold.any() else {}
        else:
            warnings[name] = (
                f"{metric.column}: no cell is bold. Say which is better, with mode='min' or mode='max'."
            )
        warnings |= {f"{name} {kind}": message for kind, message in table.warnings().items()}
        cells = _cells(samples, table, bold)
        for index in range(column.max() + 1):
            groups = np.flatnonzero(column == index)
            titles = _titles(metric.label, row_of(points[across], groups[0]), len(metrics) > 1)
            made.append(Column(*titles, {int(row[group]): cells[group] for group in groups}))
        parts.append((samples, table))
    chosen = [key for key in data.grid.tuned if not across and not data.splitting(down, [key])]
    stub = distinct(data.runs, [*down, *across, *chosen]).iloc[np.unique(row, return_index=True)[1]]
    caption = _caption(parts, where, bolded, "its column" if row.any() else "the row")
    told = [*warnings.values(), *filter(None, [ragged])]
    return PaperTable(stub[[*down, *chosen]], made, f"{caption} {ragged}".strip(), told)


def _ragged(data: Data, cell: list[str], family: list[str]) -> str:
    """A sentence, if cells that stand to be compared are averages over different values of the other axes."""
    pooled = data.splitting(cell, data.grid.factors)
    points = distinct(data.runs, [*cell, *pooled])
    own, together = group_ids(points, cell), group_ids(points, family)
    known = np.bincount(together[first_rows(group_ids(points, [*family, *pooled]))])
    if (np.bincount(own)[own] < known[together]).any():
        return f"The cells are not averaged over the same values of {', '.join(pooled)}, so none is bold."
    return ""


def _places(points: pd.DataFrame, keys: list[str]) -> Ints:
    """Each point's row or column: values in the spec's order, and later keys nested in earlier ones."""
    places = distinct(points, keys)
    order = np.lexsort([group_ids(places, [key]) for key in keys[::-1]]) if keys else [0]
    return np.argsort(order)[group_ids(points, keys)]


def _titles(label: str, values: dict[str, Any], several_metrics: bool) -> tuple[str, str, str]:
    if not values:
        return label, "", label
    *outer, last = values
    above = [label] * several_metrics + [describe({key: values[key]}) for key in outer]
    title = ", ".join([*above, describe({last: values[last]})])
    return title, ", ".join([*above, last.removeprefix("params.")]), word(values[last])


def _bold(samples: Samples, goal: str, family: Ints) -> Mask:
    """The best of each family and those not clearly worse. Without an interval there is nothing to claim."""
    ranking = rank(samples, goal, family)
    close = np.intersect1d(ranking.close, ranking.judged)
    leading = np.isin(np.arange(len(samples)), [*ranking.winners, *close])
    return leading & np.isin(family, family[ranking.judged])


def _cells(samples: Samples, table: Table, bold: Mask) -> list[Cell]:
    missing = np.isnan(samples.metric.values)
    causes = dict(zip(samples.run_group[missing], causes_of_missing(samples)[missing], strict=True))
    diverged = samples.count(diverged_runs(samples)) > 0
    return [
        Cell(
            mean,
            low,
            high,
            samples.metric.binary,
            bool(bold[group]),
            LACKS * (group in causes) + DIVERGED * int(diverged[group]),
            str(causes.get(group, "no common seed")).replace("without a finite", "no"),
            "; ".join(table.notes(group)),
        )
        for group, (mean, low, high) in enumerate(table.rows[["mean", "ci_low", "ci_high"]].to_numpy())
    ]


def _caption(
    parts: list[tuple[Samples, Table]], where: Mapping[str, Any] | None, bolded: dict[str, str], among: str
) -> str:
    samples = parts[0][0]
    data, by = samples.data, list(samples.points.columns)
    counts = sorted({int(count) for _, table in parts for count in table.rows["samples"] if count} or {0})
    noun = (
        "seed" if data.splitting(by, data.grid.seeds) else "repeat" if samples.by_repeat.any() else "sample"
    )
    over = f"{counts[0]} to " * (len(counts) > 1) + counted(counts[-1], noun)
    if pooled := data.splitting(by, data.grid.factors):
        over += f", each averaged over {', '.join(pooled)}"
    has_bounds = any(table.rows["ci_low"].notna().any() for _, table in parts)
    bounds = ", with its 95% confidence interval" if has_bounds else ", too few for an interval"
    subject = ", ".join(one.metric.label for one, _ in parts) + (f" at {describe(where)}" if where else "")
    said = [f"{subject}: the mean over {over}{bounds}."]
    if data.choice:
        tried = 1 if data.choices is None else int(data.choices["tried"].max())
        most = "up to " * (data.choices is not None and data.choices["tried"].nunique() > 1)
        allowed = f", of {most}{tried:,} tried; the intervals allow for that choice" * (
            tried > 1 and has_bounds
        )
        said.append(f"{data.choice_sentence[:-1]}{allowed}.")
    if data.grid.intent.until_clear and has_bounds:
        said.append("The intervals allow for samples having been added until the verdicts were clear.")
    if bolded:
        best = "best" if len(parts) > 1 else "lowest" if "min" in bolded.values() else "highest"
        paired = " seed by seed" * (noun == "seed")
        said.append(f"Bold: the {best} in {among}, and any that is not clearly worse{paired}.")
        if counts[0] < MIN_SAMPLES:
            said.append("A cell without an interval is not compared.")
    return " ".join(said + _doubts([one for one, _ in parts]))


def _doubts(parts: list[Samples]) -> list[str]:
    data = parts[0].data
    lacking: dict[int, str] = {}
    for one in parts:
        runs = np.flatnonzero(np.isnan(one.metric.values))
        lacking |= dict(zip(runs, causes_of_missing(one)[runs], strict=True))
    causes = ", ".join(f"{count:,} {cause}" for cause, count in Counter(lacking.values()).items())
    passed = 0 if data.choices is None else int(data.choices.drop_duplicates("arm")["passed"].sum())
    doubts = {
        f"{LACKS} Runs are left out ({causes}); a cell with a failed run is never bold.": lacking,
        f"{DIVERGED} Counts a run that diverged.": any(diverged_runs(one).any() for one in parts),
        f"Tuning passed over {spoiled_points(passed)}.": passed,
        "Some runs are stale.": data.runs["stale"].any(),
    }
    return [text for text, applies in doubts.items() if applies]
