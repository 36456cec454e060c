"""`sweeps.load`: a results folder as DataFrames, statistics and plots."""

import html
import os
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import pandas as pd

from sweeps.errors import SweepError
from sweeps.report.best_points import best_table
from sweeps.report.folders import Folders
from sweeps.report.formats import outcome
from sweeps.report.paper import paper_table
from sweeps.report.paper_text import WRITERS
from sweeps.report.thinned_rows import nearest, read_logged
from sweeps.stats.design.data import Data
from sweeps.stats.design.grid_columns import Names, row_of
from sweeps.stats.design.undrawn import having
from sweeps.stats.findings import warn
from sweeps.stats.inference import comparison, summary
from sweeps.stats.inference.tuning import reported, to_draw, tuned
from sweeps.study import Goal
from sweeps.values import printable
from sweeps.wording import and_more, suggest

# The plots import matplotlib, which takes a second, so each is imported when it is first drawn.
if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Values = Mapping[str, Any]


def load(dir: str | os.PathLike[str], *more_dirs: str | os.PathLike[str], all: bool = False) -> "Results":
    """Read a results folder as it stands now, also while its sweep runs.

    Several folders are joined, with a `sweep` axis that holds each one's name. `all` includes the runs
    that have left the grid. A folder may be the URL of a `--mirror`.
    """
    return Results(Folders([dir, *more_dirs], all))


class Results:
    """A sweep's results; see `sweeps.load`.

    A `metric` is a column of `runs`, such as "train.loss", or just "loss" if one stage has it.
    `where={"width": 64}` keeps only the runs with those values. `tune="lr"` takes each combination of the
    other axes at its own best `lr`, by the metric `select` (default: `metric`), and intervals allow for that.
    `mode` says which is better, where neither a declared `goal` nor the name does.
    """

    def __init__(self, folders: Folders) -> None:
        self._folders = folders

    @property
    def dir(self) -> Path:
        """Return the results folder."""
        return self._only("dir").first.folder

    @property
    def manifest(self) -> dict[str, Any]:
        """Return `manifest.json`: the spec, the provenance, and a record of each run."""
        return self._only("manifest").first.manifest

    @property
    def runs(self) -> pd.DataFrame:
        """Return a table with a row a run: its parameters, status and metrics."""
        return self._folders.runs

    @property
    def stages(self) -> pd.DataFrame:
        """Return a table with a row for each attempt and replica."""
        return self._folders.stages

    @property
    def metrics(self) -> pd.DataFrame:
        """Return a table with a row for each logged line."""
        return self._folders.metrics

    def summary(self, metric: str, by: Names | None = None, *, where: Values | None = None) -> pd.DataFrame:
        """Return each group's mean with its 95% interval. By default, group by every axis but seeds and folds."""
        data = self._data(where)
        data = reported(data, data.grid.resolve(by or [], "by"))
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
        tune: Names | None = None,
        select: str | None = None,
        mode: Goal | None = None,
        margin: float | None = None,
    ) -> pd.DataFrame:
        """Compare each point with its baseline: ratio, difference, intervals and a verdict. Baselines get no row.

        A point's baseline has the same axis values but for those in `baseline` (by default the spec's
        `reference`, else the first point). Repeats, seeds, folds and the `over` axes are pooled.
        The intervals hold for all rows at once, with 95% confidence. The verdict is `same` if the interval
        lies within `margin`, a share of the baseline.
        """
        data = self._data(where)
        data = tuned(data, metric, tune, select, mode, comparison.named_columns(data, baseline, over))
        baseline = comparison.default_baseline(data, over) if baseline is None else baseline
        table = comparison.compare(data, data.metric(metric), baseline, over, margin)
        warn(table.warnings().values())
        return table.rows

    @overload
    def best(
        self, metric: str, mode: Goal | None = None, *, by: None = None, where: Values | None = None
    ) -> "pd.Series": ...

    @overload
    def best(
        self, metric: str, mode: Goal | None = None, *, by: Names, where: Values | None = None
    ) -> pd.DataFrame: ...

    def best(
        self, metric: str, mode: Goal | None = None, *, by: Names | None = None, where: Values | None = None
    ) -> "pd.Series | pd.DataFrame":
        """Return the point with the best mean: its row of `summary`, with its first run and that run's folder, `dir`.

        With `by`, or several tasks, a DataFrame with the best point of each.
        """
        data = self._data(where)
        table, messages = best_table(self._folders, data, metric, mode, by or ())
        warn(messages)
        if by is None and not data.varying(data.grid.tasks):
            return pd.Series(row_of(table.rows, 0), name=table.metric, dtype=object)
        return table.rows

    def table(
        self,
        metric: Names,
        rows: Names | None = None,
        columns: Names | None = None,
        format: Literal["markdown", "latex", "csv"] = "markdown",
        *,
        where: Values | None = None,
        tune: Names | None = None,
        select: str | None = None,
        mode: Goal | None = None,
        bold: Literal["column", "row", "none"] | None = None,
        overall: Names | None = None,
    ) -> str:
        """Return the table of a paper: means with their intervals, the best in bold, and a caption.

        Several metrics stand side by side. `rows` is by default every axis that is left; any other is averaged,
        but for tasks, which become columns. `bold` is by default among the cells of one task, else of one column.
        `overall=["mean", "rank"]` adds rows or columns across the tasks.
        """
        if format not in WRITERS:
            raise SweepError(f"format: there is no '{format}'. {suggest(format, WRITERS)}")
        metrics = [metric] if isinstance(metric, str) else list(metric)
        made = paper_table(
            self._folders.data(), metrics, rows, columns, tune, select, mode, where, bold, overall or ()
        )
        warn(made.warnings)
        return WRITERS[format](made) + "\n"

    def plot(
        self,
        metric: str,
        x: Names | None = None,
        by: Names | None = None,
        *,
        where: Values | None = None,
        tune: Names | None = None,
        select: str | None = None,
        mode: Goal | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw the metric against `x` (by default, a panel an axis), with intervals and a line for each `by`."""
        from sweeps.report.plots.lines import line_plot

        data = self._data(where)
        named = [*data.grid.resolve(x or [], "x"), *data.grid.resolve(by or [], "by")]
        return line_plot(to_draw(data, x is not None, named, metric, tune, select, mode), metric, x, by, ax)

    def plot_heatmap(
        self,
        metric: str,
        x: Names | None = None,
        y: Names | None = None,
        *,
        where: Values | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw the metric's mean over two axes, or two lists of axes."""
        from sweeps.report.plots.heatmap import heatmap

        data = self._data(where)
        named = [*data.grid.resolve(x or [], "x"), *data.grid.resolve(y or [], "y")]
        return heatmap(to_draw(data, bool(x and y), named, metric), metric, x, y, ax)

    def plot_ladder(
        self, metric: str, axis: str | None = None, *, where: Values | None = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Draw a row for each rung of a `ladder`, with its ratio to the one before; or for each case."""
        from sweeps.report.plots.ladder import ladder

        data = self._data(where)
        return ladder(to_draw(data, True, data.grid.resolve(axis or [], "axis"), metric), metric, axis, ax)

    def plot_curves(
        self,
        metric: str,
        x: str | None = None,
        by: Names | None = None,
        *,
        where: Values | None = None,
        band: bool = False,
        smooth: int | None = None,
        panels: Names | None = None,
        tune: Names | None = None,
        select: str | None = None,
        mode: Goal | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw a logged metric against `x` (default: step or epoch): a line a run, up to 48 a panel, coloured by `by`.

        With `band`, the mean over seeds and its interval take the place of the runs. `smooth` is the number of rows
        in a moving mean. `panels` names axes with a panel for each value: by default the tasks, unless `by` has them.
        """
        from sweeps.report.plots.bands import bands
        from sweeps.report.plots.curves import curves

        data = self._data(where)
        if smooth is not None and (
            isinstance(smooth, bool) or not isinstance(smooth, Integral) or int(smooth) < 1
        ):
            raise SweepError(f"smooth: expected a number of rows, such as 10, not {smooth!r}.")
        declared = data.grid.intent.declared.get(metric)
        if declared and declared.get("expr"):
            raise SweepError(
                f"metric: '{metric}' is worked out from other metrics, so it has no curve. Name one that was logged."
            )
        series, apart = data.grid.resolve(by or [], "by"), data.grid.resolve(panels or [], "panels")
        if band or tune or select:
            data = to_draw(data, True, [*series, *apart], metric, tune, select, mode)
        if panels is None and ax is None:
            apart = data.splitting(series, data.grid.tasks)
        name = f"{declared['stage']}.{declared['key']}" if declared else metric
        logged = read_logged(
            self._folders.snapshots,
            having(data, apart),
            lambda keys: nearest(keys, name, x or name),
            band,
            apart,
            (name, int(smooth or 1)),
        )
        return (bands if band else curves)(logged.curve(name, x), by, ax, apart)

    def plot_profile(
        self,
        metric: str,
        by: Names | None = None,
        *,
        where: Values | None = None,
        tune: Names | None = None,
        select: str | None = None,
        mode: Goal | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw for each method the share of tasks on which it is within a factor of the best.

        `by` names the axes that make a method; by default all but tasks, seeds and folds. Means must be positive.
        """
        from sweeps.report.plots.profile import profile

        data = self._data(where)
        data = to_draw(data, True, data.grid.resolve(by or [], "by"), metric, tune, select, mode)
        return profile(data, metric, by, mode, ax)

    def plot_front(
        self,
        x: str,
        y: str,
        by: Names | None = None,
        *,
        where: Values | None = None,
        tune: Names | None = None,
        select: str | None = None,
        x_mode: Goal | None = None,
        y_mode: Goal | None = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw two metrics against each other, a panel a task, and ring the points that none beats in both.

        A search gives its trials; with `select`, each arm's winners. `tune` chooses by `y`, unless `select` is given.
        """
        from sweeps.report.plots.front import front

        data = self._data(where)
        data = to_draw(data, bool(tune or select), data.grid.resolve(by or [], "by"), y, tune, select, y_mode)
        return front(data, x, y, by, x_mode, y_mode, ax)

    def plot_timeline(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw every attempt on its node's cores and GPUs, and the idle time between."""
        from sweeps.report.plots.timeline import timeline

        return timeline(self.stages, ax)

    def _data(self, where: Values | None) -> Data:
        return self._folders.data().where(where)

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
            listed = html.escape(", ".join(items[:40]) or "none")
            lines.append(f"{title}: {listed}{and_more(len(items) - 40)}")
        runs = self.runs.drop(columns=["run_id", "reference_run_id"])
        table = runs.to_html(max_rows=10, max_cols=16, border=0)
        # The classes keep MathJax from reading a value between dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{"<br>".join(lines)}</p>{table}</div>'
