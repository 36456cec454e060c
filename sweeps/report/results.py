"""`sweeps.load`: a results folder as DataFrames, statistics and plots."""

import html
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from sweeps.errors import SweepError
from sweeps.report.folders import Folders
from sweeps.report.formats import outcome
from sweeps.report.logged import nearest, read_logged
from sweeps.stats import best, comparison, summary
from sweeps.stats.findings import warn
from sweeps.stats.grid import Names
from sweeps.values import printable
from sweeps.wording import and_more

# The plots import matplotlib, which takes a second, so each is imported when it is first drawn.
if TYPE_CHECKING:
    from matplotlib.figure import Figure

Values = Mapping[str, Any]


def load(dir: str | os.PathLike[str], *more_dirs: str | os.PathLike[str], all: bool = False) -> "Results":
    """Read a results folder as it stands now, also while its sweep runs.

    Several folders are joined, with a `sweep` axis that holds each one's name. `all` includes the runs
    that have left the grid.
    """
    return Results(Folders([dir, *more_dirs], all))


class Results:
    """A sweep's results; see `sweeps.load`.

    A `metric` is a column of `runs`, such as "train.loss", or just "loss" if one stage has it.
    `where={"width": 64}` keeps only the runs with those values.
    """

    def __init__(self, folders: Folders) -> None:
        self._folders = folders

    @property
    def dir(self) -> Path:
        """The results folder."""
        return self._only("dir").first.folder

    @property
    def manifest(self) -> dict[str, Any]:
        """`manifest.json`: the spec, the provenance, and a record of each run."""
        return self._only("manifest").first.manifest

    @property
    def runs(self) -> pd.DataFrame:
        """A row a run: its parameters, status and metrics."""
        return self._folders.runs

    @property
    def stages(self) -> pd.DataFrame:
        """A row for each attempt and replica."""
        return self._folders.stages

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each logged line."""
        return self._folders.metrics

    def summary(self, metric: str, by: Names | None = None, *, where: Values | None = None) -> pd.DataFrame:
        """A row a group, with the 95% interval of its mean. By default, of every axis but the seeds."""
        data = self._folders.data().where(where)
        table = summary.summarize(data, data.metric(metric), by)
        warn(table.warnings().values())
        return table.rows

    def compare(
        self,
        metric: str,
        baseline: Values | None = None,
        over: Names | None = None,
        *,
        where: Values | None = None,
    ) -> pd.DataFrame:
        """A row for each other point: its ratio to its baseline, an interval and a verdict.

        A point's baseline has the same axis values but for those in `baseline` (by default the spec's
        `reference`, else the first point). Repeats and the `over` axes (by default the seeds) are pooled.
        The intervals hold for all rows at once, with 95% confidence.
        """
        data = self._folders.data().where(where)
        baseline = comparison.default_baseline(data, over) if baseline is None else baseline
        table = comparison.compare(data, data.metric(metric), baseline, over)
        warn(table.warnings().values())
        return table.rows

    def best(
        self, metric: str, mode: Literal["min", "max"] | None = None, *, where: Values | None = None
    ) -> "pd.Series":
        """The point with the best mean over seeds and repeats: its row of `summary`, and its first run.

        `mode` may be left out where the name settles it, as for a loss, an accuracy or a time.
        """
        data = self._folders.data().where(where)
        chosen = data.metric(metric)
        row, messages = best.best(data, chosen, mode)
        warn(messages)
        return pd.Series(row, name=chosen.column, dtype=object)

    def plot(
        self, metric: str, x: Names | None = None, by: Names | None = None, *, where: Values | None = None
    ) -> "Figure":
        """The metric against `x` (by default, a panel an axis), with intervals and a line for each `by`."""
        from sweeps.report.plots.lines import line_plot

        return line_plot(self._folders.data().where(where), metric, x, by)

    def plot_heatmap(
        self, metric: str, x: Names | None = None, y: Names | None = None, *, where: Values | None = None
    ) -> "Figure":
        """The metric's mean over two axes, or two lists of axes."""
        from sweeps.report.plots.heatmap import heatmap

        return heatmap(self._folders.data().where(where), metric, x, y)

    def plot_ladder(self, metric: str, axis: str | None = None, *, where: Values | None = None) -> "Figure":
        """A row for each rung of a `ladder`, with its ratio to the one before; or for each case."""
        from sweeps.report.plots.ladder import ladder

        return ladder(self._folders.data().where(where), metric, axis)

    def plot_curves(
        self, metric: str, x: str | None = None, by: Names | None = None, *, where: Values | None = None
    ) -> "Figure":
        """A logged metric against `x` (by default the step or epoch): a line a run, coloured by `by`."""
        from sweeps.report.plots.curves import curves

        data = self._folders.data().where(where)
        logged = read_logged(self._folders.snapshots, data, lambda keys: nearest(keys, metric, x or metric))
        return curves(logged, metric, x, by)

    def plot_timeline(self) -> "Figure":
        """Every attempt on its node's cores and GPUs, and the idle time between."""
        from sweeps.report.plots.timeline import timeline

        return timeline(self.stages)

    def _only(self, attribute: str) -> Folders:
        if len(self._folders.snapshots) > 1:
            raise SweepError(f"joined sweeps have no one `{attribute}`. Load one alone for that.")
        return self._folders

    def _outcomes(self) -> list[str]:
        headers = [snapshot.header for snapshot in self._folders.snapshots.values()]
        return [printable(f"{header['name']}: {outcome(header)}") for header in headers]

    def __repr__(self) -> str:
        return f"<Results of {'; '.join(self._outcomes())}>"

    def _repr_html_(self) -> str:
        data = self._folders.data()
        facts = {
            "Axes": [f"{key} ({data.count([key]):,})" for key in data.grid.keys],
            "Metrics": data.metric_columns,
        }
        lines = [f"<b>{html.escape(line)}</b>" for line in self._outcomes()]
        for title, items in facts.items():
            lines.append(
                f"{title}: {html.escape(', '.join(items[:40]) or 'none')}{and_more(len(items) - 40)}"
            )
        table = self.runs.drop(columns=["run_id", "reference_run_id"]).to_html(
            max_rows=10, max_cols=16, border=0
        )
        # The classes keep MathJax from reading a value between dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{"<br>".join(lines)}</p>{table}</div>'
