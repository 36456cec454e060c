"""The page's table of methods by tasks."""

from typing import NamedTuple

from sweeps.report import paper_text
from sweeps.report.paper import MOST_CELLS, Cell, laid_out
from sweeps.stats.design.data import Data, Metric

MOST_METHODS = 24


class TaskTable(NamedTuple):
    header: list[str]
    rows: list[list[tuple[str, bool]]]  # each cell's text, and whether it is bold
    caption: str


def task_table(data: Data, metric: Metric) -> TaskTable | None:
    """Return methods by tasks; None unless tasks vary, or if it is too large. In a search, `data` has the winners."""
    tasks = data.varying(data.grid.tasks)
    methods = data.varying([key for key in data.grid.factors if key not in data.grid.tasks])
    size = data.count(methods)
    if not tasks or size > MOST_METHODS or size * data.count(tasks) > MOST_CELLS:
        return None
    down, across = (tasks, methods) if data.count(tasks) > size else (methods, tasks)
    overall = ["mean", "rank"][: 2 if metric.goal and methods else 1]
    table = laid_out(data, {metric.column: metric.goal}, down, across, None, None, overall)
    header, *stub = paper_text.stub_rows(table)
    cells = [[column.cells.get(row, Cell()) for column in table.columns] for row in range(len(stub))]
    rows = [
        [
            *((name, False) for name in names),
            *((paper_text.plain(cell) + cell.marks, cell.bold) for cell in own),
        ]
        for names, own in zip(stub, cells, strict=True)
    ]
    return TaskTable([*header, *(column.title for column in table.columns)], rows, table.caption)
