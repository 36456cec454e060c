"""The verdicts of `sweeps compare`, and the table of `sweeps table`, made by the same functions."""

import shlex
from typing import Any

from sweeps.errors import SweepError
from sweeps.report import formats, paper_text
from sweeps.report.paper import Cell, paper_table
from sweeps.spec.overrides import parse_pairs
from sweeps.stats.design.data import Data
from sweeps.stats.design.grid_columns import word
from sweeps.stats.inference import comparison
from sweeps.stats.inference.tuning import tuned
from sweeps.ui.panels.overview import is_provisional
from sweeps.ui.selection import Selection

Values = dict[str, Any]

_MOST_ROWS = 200
_MOST_LEVELS = 50


def compare(seen: Selection) -> Values:
    data, query, grid = seen.data, seen.query, seen.data.grid
    axes = data.varying([key for key in grid.arms if key not in grid.tasks])
    baselines = [f"{key}={word(value)}" for key in axes for value in data.runs[key].unique()[:_MOST_LEVELS]]
    choices = {
        "baseline": ["", *baselines],
        "over": ["", *data.varying(grid.arms)],
        "tune": ["", *(() if grid.intent.search else axes)],
    }
    asked = {name: query.choice(name, options) for name, options in choices.items()}
    values: Values = {"choices": choices, "asked": asked, "is_provisional": is_provisional(seen)}
    folders = [str(opened.sweep.folder) for opened in seen.opened]
    for name, make, options in (("compare", _verdicts, asked), ("table", _table, {"tune": asked["tune"]})):
        words = [
            f"--{option}={value}" for option, value in {"metric": seen.metric, **options}.items() if value
        ]
        try:
            values[name] = (
                make(data, seen.metric, asked) if seen.metric else {"problem": "No run has a result yet."}
            )
        except SweepError as error:
            values[name] = {"problem": str(error)}
        values[name]["command"] = shlex.join(["sweeps", name, *folders, *words])
    return values


def _verdicts(data: Data, metric: str, asked: dict[str, str]) -> Values:
    baseline = dict(parse_pairs("baseline", filter(None, [asked["baseline"]])))
    over = [asked["over"]] if asked["over"] else None
    data = tuned(
        data, metric, asked["tune"] or None, None, None, comparison.named_columns(data, baseline, over)
    )
    baseline = baseline or comparison.default_baseline(data, over)
    table = comparison.compare(data, data.metric(metric), baseline, over)
    if table.rows.empty:
        raise SweepError("There is no point but the baseline, so there is nothing to compare.")
    return {
        "title": f"{table.metric} {comparison.title(data, baseline, comparison.pooled_axes(data, baseline, over))}",
        "sheet": formats.comparison_table(table, _MOST_ROWS),
        "more": max(len(table.rows) - _MOST_ROWS, 0),
        "warnings": list(table.warnings().values()),
    }


def _table(data: Data, metric: str, asked: dict[str, str]) -> Values:
    made = paper_table(data, [metric], None, None, asked["tune"] or None, None, None, None)
    titles, *stubs = paper_text.stub_rows(made)
    cells = [
        [column.cells.get(row, Cell()) for column in made.columns] for row in range(len(stubs))[:_MOST_ROWS]
    ]
    return {
        "header": [*titles, *(column.title for column in made.columns)],
        "rows": [
            [*((name, False) for name in stub), *((paper_text.plain(c) + c.marks, c.bold) for c in own)]
            for stub, own in zip(stubs, cells, strict=False)
        ],
        "more": max(len(stubs) - _MOST_ROWS, 0),
        "caption": made.caption,
        "latex": paper_text.as_latex(made),
        "warnings": made.warnings,
    }
