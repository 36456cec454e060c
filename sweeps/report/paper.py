"""The table of a paper: which number goes in which cell, and which are bold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sweeps.errors import SweepError
from sweeps.report.captions import DIVERGED, LACKS, TWO_PEAKS, Part, caption, overall_caption
from sweeps.stats.checks import causes_of_missing, diverged_runs, two_peaked
from sweeps.stats.design.data import Data
from sweeps.stats.design.grid_columns import (
    Names,
    describe,
    distinct,
    first_rows,
    group_ids,
    row_of,
    without_absent,
    word,
)
from sweeps.stats.design.samples import Samples, shown_points, take_samples
from sweeps.stats.design.undrawn import marked_points
from sweeps.stats.findings import Table
from sweeps.stats.inference.overall import MethodsByTasks, methods_by_tasks
from sweeps.stats.inference.ranking import goal_of, rank
from sweeps.stats.inference.summary import summarize_samples
from sweeps.stats.inference.tuning import tuned
from sweeps.stats.intervals import Ints, Mask
from sweeps.wording import suggest

MOST_CELLS = 10_000
BOLD = ("column", "row", "none")
OVERALL = ("mean", "rank")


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
class PaperColumn:
    title: str
    spanner: str  # where there are two rows of headings: what it shares with its neighbours,
    leaf: str  # and what is its own
    cells: dict[int, Cell]  # by row


@dataclass(frozen=True)
class PaperTable:
    stub: pd.DataFrame  # the values that name each row
    columns: list[PaperColumn]
    caption: str
    warnings: list[str]
    overall_rows: int = 0  # how many of the last rows are across the tasks


def paper_table(
    data: Data,
    metrics: Sequence[str],
    rows: Names | None,
    columns: Names | None,
    tune: Names | None,
    select: str | None,
    mode: str | None,
    where: Mapping[str, Any] | None,
    bold: str | None = None,
    overall: Names = (),
) -> PaperTable:
    """Lay out the table of a paper; `Results.table` describes the arguments."""
    data = data.where(where)
    down, across = data.grid.resolve(rows or [], "rows"), data.grid.resolve(columns or [], "columns")
    if both := [key for key in down if key in across]:
        raise SweepError(f"columns: '{both[0]}' is also in `rows`. Drop one of the two.")
    if bold is not None and bold not in BOLD:
        raise SweepError(f"bold: there is no '{bold}'. {suggest(bold, BOLD)}")
    kinds = list(dict.fromkeys([overall] if isinstance(overall, str) else overall))
    if unknown := [str(kind) for kind in kinds if kind not in OVERALL]:
        raise SweepError(f"overall: there is no '{unknown[0]}'. {suggest(unknown[0], OVERALL)}")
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
    across += data.splitting([*down, *across], data.grid.tasks)  # tasks are never averaged
    if rows is None:
        down = data.splitting(across, data.grid.factors)
    return laid_out(data, {name: own_mode(name) for name in metrics}, down, across, where, bold, kinds)


def laid_out(
    data: Data,
    metrics: Mapping[str, str | None],
    down: list[str],
    across: list[str],
    where: Mapping[str, Any] | None,
    bold: str | None,
    overall: Sequence[str],
) -> PaperTable:
    """Return the table of runs that are already narrowed and tuned. `metrics` maps each name to its mode."""
    if (size := data.count(down) * data.count(across) * len(metrics)) > MOST_CELLS:
        raise SweepError(
            f"table: {size:,} cells are too many (the most is {MOST_CELLS:,}). Narrow it with `where`."
        )
    points = distinct(data.runs, [*down, *across])
    row, column = _places(points, down), _places(points, across)
    family, among = _rivals(data, down, across, bold)
    family = [key for key in family if key in points]
    made: list[PaperColumn] = []
    parts, warnings, ragged = [], {}, ""
    tasks = data.varying(data.grid.tasks)
    is_down = any(key in tasks for key in down)
    if overall and is_down and any(key in tasks for key in across):
        raise SweepError(
            f"overall: the tasks ({', '.join(tasks)}) must all be in `rows`, or all in `columns`."
        )
    if overall and tasks:  # what follows from a task, as in `cases`, is no method
        methods = [key for key in (*down, *across) if key not in tasks and not _follows(data, key, tasks)]
    else:
        methods = [*down, *across]
    beside = [key for key in (down if is_down else across) if key in methods]
    labels, summed = marked_points(data, [*down, *across]), []
    for name, mode in metrics.items():
        samples = take_samples(data, data.metric(name), [*down, *across])
        table, metric = summarize_samples(samples), samples.metric
        goal = goal_of(metric, mode) if mode or metric.goal else None
        part = Part(samples, table, goal, np.zeros(len(samples), dtype=bool), 0)
        if bold != "none" and not goal:
            warnings[name] = (
                f"{metric.column}: no cell is bold. Say which is better, with mode='min' or mode='max'."
            )
        elif bold != "none" and (uneven := _ragged(samples, family)):
            ragged = uneven
        elif bold != "none":
            part = _with_bold(part, group_ids(points, family))
        warnings |= {f"{name} {kind}": message for kind, message in table.warnings().items()}
        cells = _cells(samples, table, part.bold)
        start = len(made)
        for index in range(column.max() + 1):
            groups = np.flatnonzero(column == index)
            titles = _titles(metric.label, row_of(labels[across], groups[0]), len(metrics) > 1)
            made.append(PaperColumn(*titles, {int(row[group]): cells[group] for group in groups}))
        parts.append(part)
        if not overall:
            continue
        summed.append(found := methods_by_tasks(data, metric, methods, "overall"))
        method = found.across.run_group[first_rows(samples.run_group)]
        slot, rivals = _places(points, beside), [key for key in family if key in methods]
        slots = int(slot.max()) + 1
        for number, kind in enumerate(overall):
            is_bolded = bold != "none" and not _ragged(samples, family)
            own = (
                _mean_cells(found, goal if is_bolded else None, rivals)
                if kind == "mean"
                else _rank_cells(found, mode)
            )
            if is_down:
                for group in range(len(points)):
                    place = int(row.max() + 1 + number * slots + slot[group])
                    made[start + column[group]].cells[place] = own[method[group]]
                continue
            for groups in (np.flatnonzero(slot == index) for index in range(slots)):
                above = [metric.label] * (len(metrics) > 1) + [describe(row_of(labels[beside], groups[0]))]
                spanner, leaf = ", ".join(filter(None, above)), _overall_name(kind, [found])
                title = ", ".join(filter(None, [spanner, leaf]))
                made.append(PaperColumn(title, spanner, leaf, {int(row[g]): own[method[g]] for g in groups}))
    stub = without_absent(labels[down] if across else shown_points(data, down)).iloc[first_rows(row)]
    if overall and is_down:
        task = next(key for key in down if key in tasks)
        named = labels[beside].iloc[first_rows(_places(points, beside))].astype(object)
        more = [named.assign(**{task: _overall_name(kind, summed)}) for kind in overall]
        stub = pd.concat(
            [stub.astype(object), *(m.reindex(columns=stub.columns, fill_value="") for m in more)]
        )
    told = [*warnings.values(), *filter(None, [ragged])]
    has_bold = any(cell.bold for one in made for cell in one.cells.values())
    shows_tuned = any(key in data.grid.tuned and key not in down for key in stub.columns)
    said = [caption(parts, where, among, shows_tuned), ragged, overall_caption(summed, overall, has_bold)]
    return PaperTable(stub, made, " ".join(filter(None, said)), told, len(stub) - int(row.max()) - 1)


def _follows(data: Data, key: str, tasks: list[str]) -> bool:
    """Tell whether a column is no axis of its own, and only the task decides its value."""
    return key not in data.grid.keys and not data.splitting(tasks, [key])


def _overall_name(kind: str, summed: list[MethodsByTasks]) -> str:
    is_geometric = all(found.across.design.geometric for found in summed)
    return "mean rank" if kind == "rank" else "geometric mean" if is_geometric else "mean"


def _mean_cells(found: MethodsByTasks, goal: str | None, rivals: list[str]) -> list[Cell]:
    """Return each method's mean across the tasks. With a `goal`, the best that agree on `rivals` are bold."""
    samples, size = found.across, len(found.across)
    table, bold = summarize_samples(samples), np.zeros(size, dtype=bool)
    if goal and samples.design.unit != "setting":
        family = np.where(found.complete, group_ids(samples.points, rivals), size + np.arange(size))
        bold = _with_bold(Part(samples, table, goal, bold, 0), family).bold
    return [
        replace(cell, mean=mean, low=low, high=high) if complete else Cell(notes="it lacks a task")
        for cell, complete, mean, low, high in zip(
            _cells(samples, table, bold), found.complete, *found.mean(), strict=True
        )
    ]


def _rank_cells(found: MethodsByTasks, mode: str | None) -> list[Cell]:
    ranks = found.mean_rank(goal_of(found.cells.metric, mode))
    return [Cell(rank, notes="it cannot be ranked on every task" * bool(np.isnan(rank))) for rank in ranks]


def _rivals(data: Data, down: list[str], across: list[str], bold: str | None) -> tuple[list[str], str]:
    """Return the columns on which cells agree that compete for the bold, and words for that. Tasks never compete."""
    tasks = data.varying(data.grid.tasks)
    if bold is None and tasks:
        return tasks, "on its task"
    if bold == "row" or (bold is None and data.count(down) == 1):
        return [*down, *tasks], "in its row" if data.count(down) > 1 else "in the row"
    return [*across, *tasks], "in its column"


def _ragged(samples: Samples, family: list[str]) -> str:
    """Return a sentence, if cells that stand to be compared are averages over different values of the other axes."""
    cell, pooled = list(samples.points.columns), samples.design.pooled
    ended = ~np.isnan(samples.metric.values) | samples.metric.failed
    points = distinct(samples.data.runs[ended], [*cell, *pooled])
    own, together = group_ids(points, cell), group_ids(points, family)
    known = np.bincount(together[first_rows(group_ids(points, [*family, *pooled]))])
    if (np.bincount(own)[own] < known[together]).any():
        return f"The cells are not averaged over the same values of {', '.join(pooled)}, so none is bold."
    return ""


def _places(points: pd.DataFrame, keys: list[str]) -> Ints:
    """Return each point's row or column: values in the spec's order, and later keys nested in earlier ones."""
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


def _with_bold(part: Part, family: Ints) -> Part:
    """Mark the best of each family and those not clearly worse. Without a comparison there is nothing to claim."""
    assert part.goal
    ranking = rank(part.samples, part.goal, family)
    close = np.intersect1d(ranking.close, ranking.judged)
    leading = np.isin(np.arange(len(family)), [*ranking.winners, *close])
    return part._replace(bold=leading & np.isin(family, family[ranking.judged]), pairs=ranking.pairs)


def _cells(samples: Samples, table: Table, bold: Mask) -> list[Cell]:
    missing = np.isnan(samples.metric.values)
    causes = dict(zip(samples.run_group[missing], causes_of_missing(samples)[missing], strict=True))
    diverged, peaked = samples.count(diverged_runs(samples)) > 0, two_peaked(samples)
    return [
        Cell(
            mean,
            low,
            high,
            samples.metric.binary,
            bool(bold[group]),
            LACKS * (group in causes) + DIVERGED * int(diverged[group]) + TWO_PEAKS * int(peaked[group]),
            str(causes.get(group, "no common seed")).replace("without a finite", "no"),
            "; ".join(table.notes(group)),
        )
        for group, (mean, low, high) in enumerate(table.rows[["mean", "ci_low", "ci_high"]].to_numpy())
    ]
