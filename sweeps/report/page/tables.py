"""The report's tables, as plain data: the runs and the audits."""

import math
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sweeps.report.error_gist import gist
from sweeps.report.formats import number
from sweeps.stats.design.data import Data, Metric, numbers
from sweeps.stats.design.grid_columns import describe, distinct, group_ids, is_number, row_of, word
from sweeps.stats.design.metric_names import is_parity
from sweeps.status import Status
from sweeps.values import strict

MOST_COLUMNS = 150
MOST_CELLS = 2_000_000
MOST_AUDIT_ROWS = 24
MOST_AUDIT_COLUMNS = 3
LONGEST_CELL = 500


def run_table(table: pa.Table, data: Data, metrics: list[Metric]) -> dict[str, Any]:
    """Return the sortable table by column, with constant parameters apart, and how many rows and columns were cut."""
    parameters = list(data.grid.columns.values())
    varying = data.varying(parameters)
    fixed = [column for column in parameters if column not in varying]
    leading = ["run", "status", *(key for key in data.grid.keys if key in varying)]
    leading += [*data.varying(["repeat", "stale"]), *(metric.column for metric in metrics), "error"]
    rest = [*data.metric_columns, *varying, *data.runs.columns]
    names = [c for c in dict.fromkeys(leading + rest) if c not in fixed and table[c].null_count < len(table)]
    # A large sweep loses columns before it loses runs, since a table that lacks runs sorts wrongly.
    shown = names[: max(min(MOST_COLUMNS, MOST_CELLS // len(table)), len(set(leading)))]
    rows = table.slice(0, max(MOST_CELLS // len(shown), 100_000))
    errors = pa.array([error and gist(error) for error in rows["error"].to_pylist()], pa.string())
    rows = rows.set_column(rows.column_names.index("error"), "error", errors)
    return {
        "columns": [{"name": name, "exact": name in parameters, **_cells(rows[name])} for name in shown],
        "fixed": [(column, word(data.runs[column].iloc[0])) for column in fixed],
        "rows": len(rows),
        "rows_left_out": len(table) - len(rows),
        "columns_left_out": len(names) - len(shown),
    }


def _cells(column: pa.ChunkedArray) -> dict[str, Any]:
    values = column.to_pylist()
    if pa.types.is_floating(column.type):
        return {"numbers": [v if v is None or math.isfinite(v) else strict(v) for v in values]}
    # JavaScript would round an integer beyond 53 bits.
    if pa.types.is_integer(column.type) and max(map(abs, filter(None, values)), default=0) <= 2**53:
        return {"numbers": values}
    codes, levels = pd.factorize(np.array(values, dtype=object))
    texts = [t if len(t) <= LONGEST_CELL else t[:LONGEST_CELL] + "…" for t in map(word, levels)]
    return {"texts": texts, "codes": codes.tolist()}


def only_run(table: pa.Table, data: Data) -> list[tuple[str, str]]:
    """Return up to 150 metrics of a sweep of one run, each as its name and display text. Empty for any other sweep."""
    if len(table) != 1:
        return []
    columns = [column for column in data.metric_columns if data.counted[data.split(column)[0]][0]]
    values = {column: table[column][0].as_py() for column in columns[:MOST_COLUMNS]}
    return [(k, f"{v:.6g}" if isinstance(v, float) else word(v)[:LONGEST_CELL]) for k, v in values.items()]


def audits(data: Data) -> dict[str, Any] | None:
    """Return up to 24 rows of passes, failures and figures by point. None without a reference, or with one stage.

    They are of the last stage that measures a distance to the reference, else of the last of all.
    """
    grid, runs = data.grid, data.runs
    if not grid.reference or len(grid.stages) < 2:
        return None
    comparing = {stage for stage, name in map(data.split, data.metric_columns) if is_parity(name)}
    stage = next((name for name in reversed(grid.stages[1:]) if name in comparing), grid.stages[-1])
    keys = data.varying([grid.columns[name] for name in grid.reference if name in grid.columns])
    own = [c for c in data.metric_columns if data.split(c)[0] == stage and is_number(runs[c])]
    own.remove(f"{stage}.wall_seconds")
    parity = [column for column in own if is_parity(data.split(column)[1])]
    figures = sorted(parity or own, key=lambda column: column.count("."))[:MOST_AUDIT_COLUMNS]
    own_fault = runs["error"].str.startswith(f"{stage}: ").to_numpy(dtype=bool, na_value=False)
    failed = own_fault & runs["status"].isin([Status.FAILED, Status.TIMEOUT]).to_numpy()
    passed = (runs[f"{stage}.returncode"] == 0).to_numpy(dtype=bool, na_value=False) & ~own_fault
    is_reference = (runs["run_id"] == runs["reference_run_id"]).to_numpy(dtype=bool, na_value=False)
    group, points = group_ids(runs, keys), distinct(runs, keys)
    rows = []
    for index in np.argsort(-np.bincount(group, failed), kind="stable")[:MOST_AUDIT_ROWS]:
        members = group == index
        values = [numbers(runs[column])[members & (passed | failed)] for column in figures]
        rows.append(
            {
                "point": describe(row_of(points, index)) or "all runs",
                "is_reference": is_reference[members].any(),
                "passed": int(passed[members].sum()),
                "failed": int(failed[members].sum()),
                "unaudited": int((members & ~passed & ~failed).sum()),
                "figures": [_extent(v, largest=bool(parity)) for v in values],
            }
        )
    return {
        "stage": stage,
        "reference": describe(grid.reference),
        "largest": bool(parity),
        "figures": [data.split(column)[1] for column in figures],
        "rows": rows,
        "left_out": len(points) - len(rows),
    }


def _extent(values: np.ndarray, largest: bool) -> str:
    """Return the largest value or the range, and how many runs had none: the others alone would look like a pass."""
    known = values[~np.isnan(values)]
    ends = (
        [] if not len(known) else [known[np.abs(known).argmax()]] if largest else [known.min(), known.max()]
    )
    text = " to ".join(dict.fromkeys(number(end, 3) for end in ends))
    return f"{text} ({len(values) - len(known)} without)".strip() if len(known) < len(values) else text
