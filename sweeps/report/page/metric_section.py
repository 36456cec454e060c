"""The page's section on one metric: its best point, its comparison with the baseline, and its plots."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sweeps.report.formats import TextTable, bounds, number, text_table
from sweeps.stats import best, comparison, names, summary
from sweeps.stats.data import Data, Metric
from sweeps.stats.grid import describe, row_of
from sweeps.stats.intervals import MIN_SAMPLES
from sweeps.stats.samples import take_samples
from sweeps.wording import counted

if TYPE_CHECKING:
    pass

from sweeps.report.page.figures import embed, suitable_plots

MOST_COMPARISONS = 24


@dataclass
class MetricSection:
    """All that the page shows of one metric."""

    metric: str
    best: dict[str, str] | None = None
    pictures: list[dict[str, str]] = field(default_factory=list)
    against: str = ""
    sheet: TextTable | None = None
    comparisons: int = 0
    warnings: dict[str, str] = field(default_factory=dict)  # by kind


def metric_section(
    data: Data, metric: Metric, attempt: Callable[[str, Callable[[], Any]], Any]
) -> MetricSection:
    """`attempt(what, make)` runs each part, so that one which fails costs only itself."""
    section = MetricSection(metric.column)
    if len(data.runs) == 1 or np.isnan(metric.values).all():
        return section
    attempt(f"The summary of {metric.column}", lambda: _add_summary(section, data, metric))
    attempt(f"The comparison of {metric.column}", lambda: _add_comparison(section, data, metric))
    for draw in suitable_plots(data, metric):
        if picture := attempt(f"A plot of {metric.column}", partial(embed, draw)):
            section.pictures.append(picture)
    return section


def _add_summary(section: MetricSection, data: Data, metric: Metric) -> None:
    samples = take_samples(data, metric, data.grid.factors)
    table = summary.summarize_samples(samples)
    section.warnings |= table.warnings()
    mode, factors = names.better(metric.name), data.varying(data.grid.factors)
    if not factors:
        row, title, doubt = 0, "Mean", ""
    elif mode and (ranking := best.rank(samples, mode)).winner is not None:
        row = ranking.winner
        title = (
            f"{'Lowest' if mode == 'min' else 'Highest'} at {describe(row_of(table.points[factors], row))}"
        )
        rivals = len(ranking.close)
        doubt = f"Not clearly better than {counted(rivals, 'other point')}." if rivals else ""
    else:
        return
    mean, low, high = table.rows[["mean", "ci_low", "ci_high"]].iloc[row]
    if table.rows["samples"].iloc[row] < MIN_SAMPLES:
        doubt = "Too few samples for an interval."
    if ties := int((table.rows["mean"] == mean).sum()) - 1:
        doubt = f"Tied with {counted(ties, 'other point')}. {doubt}"
    section.best = {
        "value": number(mean),
        "interval": bounds(low, high) if low < high else "",
        "title": title,
        "doubt": doubt,
    }


def _add_comparison(section: MetricSection, data: Data, metric: Metric) -> None:
    if not data.varying(data.grid.factors):
        return
    baseline = comparison.default_baseline(data, None)
    over = comparison.pooled_axes(data, baseline, None)
    others = comparison.matched_axes(data, baseline)
    points = data.count([key for key in data.grid.keys if key not in over])
    if points > 2 * MOST_COMPARISONS or len(data.runs) < MIN_SAMPLES * points:
        # There are too many points to read, or too few runs at each. The other axes then supply the pairs.
        over, points = others, data.count([key for key in data.grid.keys if key not in others])
    if len(data.runs) < MIN_SAMPLES * points:
        return
    table = comparison.compare(data, metric, baseline, over)
    if table.rows["difference_low"].isna().all() or comparison.all_alike(table):
        return
    section.against = comparison.title(data, baseline, over)
    section.sheet, section.comparisons = text_table(table, MOST_COMPARISONS), len(table.rows)
    for kind, message in table.warnings().items():
        section.warnings.setdefault(kind, message)
