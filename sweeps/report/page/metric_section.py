"""The page's section on one metric: its headline, its comparison with the baseline, and its plots."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from sweeps.report.formats import TextTable, comparison_table
from sweeps.report.headline import Headline, for_headline, headline
from sweeps.report.page.figures import embed, suitable_plots
from sweeps.report.page.task_table import TaskTable, task_table
from sweeps.stats.design.data import Data, Metric
from sweeps.stats.inference import comparison, summary
from sweeps.stats.intervals import MIN_SAMPLES

MOST_COMPARISONS = 24


@dataclass
class MetricSection:
    """All that the page shows of one metric."""

    metric: str
    headline: Headline | None = None
    pictures: list[dict[str, str]] = field(default_factory=list)
    by_task: TaskTable | None = None
    against: str = ""
    sheet: TextTable | None = None
    comparisons: int = 0
    warnings: dict[str, str] = field(default_factory=dict)  # by kind


def metric_section(
    data: Data, metric: Metric, select: str | None, attempt: Callable[[str, Callable[[], Any]], Any]
) -> MetricSection:
    """Build a metric's section of the page. In a search it shows each arm's winner by `select`.

    `attempt(what, make)` runs each part, so that one which fails costs only itself.
    """
    section, name = MetricSection(metric.label), metric.column
    if len(data.runs) == 1 or np.isnan(metric.values).all():
        return section
    if select:
        if not (winners := attempt("The winners", partial(for_headline, data, metric, select))):
            return section
        data, metric = winners
    warnings = attempt(f"The summary of {name}", lambda: summary.summarize(data, metric, None).warnings())
    section.warnings = warnings or {}
    attempt(f"The comparison of {name}", lambda: _add_comparison(section, data, metric))
    section.headline = attempt(f"The headline of {name}", lambda: headline(data, metric))
    section.by_task = attempt(f"The table of {name}", lambda: task_table(data, metric))
    for draw in suitable_plots(data, metric):
        if picture := attempt(f"A plot of {name}", partial(embed, draw)):
            section.pictures.append(picture)
    return section


def _add_comparison(section: MetricSection, data: Data, metric: Metric) -> None:
    grid = data.grid
    if not data.varying([key for key in grid.factors if key not in grid.tasks]):
        return
    baseline = comparison.default_baseline(data, None)
    over = comparison.pooled_axes(
        data, baseline, data.varying(grid.tasks) or None
    )  # the tasks have their table
    points, intent = data.count([key for key in grid.keys if key not in over]), grid.intent
    crowded = points > 2 * MOST_COMPARISONS or (len(data.runs) < MIN_SAMPLES * points and metric.is_cost)
    if crowded and not (intent.until_clear or intent.search):
        # There are too many points to read, or a cost has too few runs at each. The other axes are then pooled.
        over = comparison.matched_axes(data, baseline)
        points = data.count([key for key in grid.keys if key not in over])
    if len(data.runs) < MIN_SAMPLES * points and not intent.until_clear:
        return
    table = comparison.compare(data, metric, baseline, over)
    if table.rows["difference_low"].isna().all() or (comparison.all_alike(table) and not intent.until_clear):
        return
    section.against = comparison.title(data, baseline, over)
    section.sheet, section.comparisons = comparison_table(table, MOST_COMPARISONS), len(table.rows)
    for kind, message in table.warnings().items():
        section.warnings.setdefault(kind, message)
