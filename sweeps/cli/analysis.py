"""`sweeps summary`, `best`, `compare`, `table` and `report`. pandas is imported only once one of them runs."""

import sys
from collections.abc import Iterable
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sweeps.errors import SweepError
from sweeps.values import printable

if TYPE_CHECKING:
    from sweeps.report.formats import TextTable
    from sweeps.stats.design.data import Data
    from sweeps.stats.findings import Table


class OutputFormat(str, Enum):
    table = "table"
    markdown = "markdown"
    latex = "latex"
    csv = "csv"
    json = "json"


class PaperFormat(str, Enum):
    markdown = "markdown"
    latex = "latex"
    csv = "csv"


class Bold(str, Enum):
    column = "column"
    row = "row"
    none = "none"


class Mode(str, Enum):
    min = "min"
    max = "max"


def _axes(help: str) -> Any:
    return typer.Option(metavar="AXIS", help=help)


Dirs = Annotated[list[str], typer.Argument(metavar="DIR", help="A results folder, or several to join.")]
MetricName = Annotated[
    str | None, typer.Option(metavar="NAME", help="Such as train.seconds. Default: the first main metric.")
]
Where = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Use only these runs.")]
Tune = Annotated[list[str] | None, _axes("Take each arm at its own best value of this axis.")]
Select = Annotated[str | None, typer.Option(metavar="NAME", help="The metric that --tune chooses by.")]
Better = Annotated[Mode | None, typer.Option(help="Which is better. Default: the metric's goal, or by name.")]
Printed = Annotated[OutputFormat, typer.Option(help="How to print the table.")]


def summary(
    dirs: Dirs,
    metric: MetricName = None,
    by: Annotated[list[str] | None, _axes("A row for each value. Default: all but seeds and folds.")] = None,
    where: Where = None,
    format: Printed = OutputFormat.table,
) -> None:
    """Show each point's mean over seeds and repeats, with its interval."""
    from sweeps.report.formats import summary_table
    from sweeps.stats.inference.summary import summarize
    from sweeps.stats.inference.tuning import reported

    data = _load(dirs, "summarize").where(assignments(where, "--where"))
    data = reported(data, data.grid.resolve(names_in(by) or [], "by"))
    table = summarize(data, data.metric(metric or main_metric_names(data)[0]), names_in(by))
    _print(", ".join(filter(None, [table.metric, data.choice])), table, summary_table(table), format)
    print_warnings(table.warnings().values())


def best(
    dirs: Dirs,
    metric: MetricName = None,
    mode: Better = None,
    by: Annotated[list[str] | None, _axes("The best point for each value of this axis.")] = None,
    where: Where = None,
    format: Printed = OutputFormat.table,
) -> None:
    """Show the best point, and the folder of its first run."""
    from sweeps.cli.display.text import short_path
    from sweeps.report.best_points import best_table
    from sweeps.report.folders import Folders
    from sweeps.report.formats import summary_table
    from sweeps.stats.design.main_metrics import ranking_metric

    folders = Folders(dirs)
    data = with_results(folders.data(), "rank").where(assignments(where, "--where"))
    name = metric or (ranking_metric(data) or data.metric(main_metric_names(data)[0])).column
    table, messages = best_table(folders, data, name, mode and mode.value, names_in(by) or ())
    spell = str if format in (OutputFormat.csv, OutputFormat.json) else short_path
    table.rows["dir"] = [spell(folder) for folder in table.rows["dir"]]
    end = "lowest" if (mode or data.metric(name).goal) == "min" else "highest"
    _print(f"The {end} {table.metric}", table, summary_table(table, ["dir"]), format)
    print_warnings(messages)


def compare(
    dirs: Dirs,
    metric: MetricName = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Default: the spec's reference, else the first point."),
    ] = None,
    over: Annotated[
        list[str] | None, _axes("Pool this axis too, beside the seeds; '' for none at all.")
    ] = None,
    where: Where = None,
    format: Printed = OutputFormat.table,
    tune: Tune = None,
    select: Select = None,
    mode: Better = None,
    margin: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Say `same` within this share, such as 0.01.")
    ] = None,
) -> None:
    """Compare each point with its baseline: ratio or difference, interval and verdict."""
    from sweeps.report.formats import comparison_table
    from sweeps.stats.inference import comparison
    from sweeps.stats.inference.tuning import tuned

    everything = _load(dirs, "compare").where(assignments(where, "--where"))
    pooled, asked = names_in(over), assignments(baseline, "--baseline")
    named = comparison.named_columns(everything, asked, pooled)

    def compared(name: str) -> tuple["Data", dict[str, Any], "Table"]:
        data = tuned(everything, name, names_in(tune), select, mode and mode.value, named)
        against = asked or comparison.default_baseline(data, pooled)
        return data, against, comparison.compare(data, data.metric(name), against, pooled, margin)

    names = [metric] if metric else main_metric_names(everything)
    differing = (found for found in map(compared, names) if not comparison.all_alike(found[2]))
    data, against, table = next(differing, None) or compared(names[0])
    if table.rows.empty:
        raise SweepError(
            "there is no point but the baseline, so there is nothing to compare. Add an axis, or a DIR."
        )
    axes = comparison.pooled_axes(data, against, pooled)
    _print(f"{table.metric} {comparison.title(data, against, axes)}", table, comparison_table(table), format)
    wider = data.varying(comparison.matched_axes(data, against))
    is_few = (table.rows["samples"] < 2).all() and not data.is_of_searches
    if format is OutputFormat.table and is_few and set(wider) - set(axes):
        print(printable(f"To compare across the other axes instead, add: --over {','.join(wider)}"))
    print_warnings(table.warnings().values())


def table(
    dirs: Dirs,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Repeat for more columns. Default: the first main metric."),
    ] = None,
    rows: Annotated[list[str] | None, _axes("A row for each value. Default: the axes that are left.")] = None,
    columns: Annotated[list[str] | None, _axes("A column for each value.")] = None,
    tune: Tune = None,
    select: Select = None,
    mode: Better = None,
    where: Where = None,
    format: Annotated[PaperFormat, typer.Option(help="How to print the table.")] = PaperFormat.markdown,
    bold: Annotated[
        Bold | None, typer.Option(help="Among which cells. Default: those of a task, else of a column.")
    ] = None,
    overall: Annotated[
        list[str] | None, typer.Option(metavar="mean,rank", help="Add rows or columns across the tasks.")
    ] = None,
) -> None:
    """Print the table of a paper: means with intervals, the best in bold, and a caption."""
    from sweeps.report import paper_text
    from sweeps.report.paper import paper_table

    data, values = _load(dirs, "tabulate"), assignments(where, "--where")
    names = metric or main_metric_names(data)[:1]
    down, across, tuned = map(names_in, (rows, columns, tune))
    goal, among = mode and mode.value, bold and bold.value
    made = paper_table(data, names, down, across, tuned, select, goal, values, among, names_in(overall) or ())
    is_csv = format is PaperFormat.csv
    print(paper_text.as_csv(made, sys.stdout.isatty()) if is_csv else paper_text.WRITERS[format.value](made))
    print_warnings(made.warnings)


def report(
    dir: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")],
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Show this metric; repeat for more. Default: the main metrics."),
    ] = None,
) -> None:
    """Write report.html: one page that needs no network."""
    from sweeps.report.page import write_report

    try:
        print(printable(str(write_report(dir, metric or ()))))
    except OSError as error:
        raise SweepError(f"cannot write the report in {dir}: {error.strerror}.") from None


COMMANDS = (summary, best, compare, table, report)


def _load(dirs: list[str], verb: str) -> "Data":
    from sweeps.report.folders import Folders

    return with_results(Folders(dirs).data(), verb)


def with_results(data: "Data", verb: str) -> "Data":
    if not data.has_results:
        raise SweepError(f"no run is ok, so there is nothing to {verb}. `sweeps status DIR` says why.")
    return data


def main_metric_names(data: "Data") -> list[str]:
    from sweeps.stats.design.main_metrics import main_metrics

    if not (metrics := main_metrics(data)):
        raise SweepError("none of these runs is ok, so they have no metric. `sweeps status DIR` says why.")
    return [metric.column for metric in metrics]


def _print(title: str, table: "Table", sheet: "TextTable", format: OutputFormat) -> None:
    from sweeps.report import formats, latex

    if format in (OutputFormat.csv, OutputFormat.json):
        rows = table.rows.rename(columns={"metric": "params.metric"})
        rows.insert(0, "metric", table.metric)
        is_csv = format is OutputFormat.csv
        print(formats.as_csv(rows, sys.stdout.isatty()) if is_csv else formats.as_json(rows))
    else:
        writers = {OutputFormat.markdown: formats.markdown, OutputFormat.latex: latex.text_table}
        print(writers.get(format, formats.aligned)(title, sheet))


def print_warnings(messages: Iterable[str]) -> None:
    sys.stdout.flush()
    for message in messages:
        print(f"warning: {printable(message)}", file=sys.stderr)


def names_in(items: list[str] | None) -> list[str] | None:
    return None if items is None else [name for names in items for name in names.split(",") if name]


def assignments(items: list[str] | None, option: str) -> dict[str, Any]:
    from sweeps.spec.overrides import parse_pairs

    values: dict[str, Any] = {}
    for key, value in parse_pairs(option, items or ()):
        if key in values:
            raise SweepError(f"{option}: '{key}' is given twice. Give it one value.")
        values[key] = value
    return values
