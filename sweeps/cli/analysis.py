"""`sweeps compare` and `sweeps report`."""

import sys
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from sweeps.errors import SweepError
from sweeps.values import printable


class Format(str, Enum):
    table = "table"
    markdown = "markdown"
    csv = "csv"
    json = "json"


def compare(
    dirs: Annotated[list[Path], typer.Argument(metavar="DIR", help="A results folder, or several to join.")],
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as train.seconds. Default: chosen by name.")
    ] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Default: the spec's reference, else the first point."),
    ] = None,
    over: Annotated[
        list[str] | None,
        typer.Option(metavar="AXIS", help="Pool this axis; '' for none. Default: the seeds."),
    ] = None,
    where: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Use only these runs.")] = None,
    format: Annotated[Format, typer.Option(help="How to print the table.")] = Format.table,
) -> None:
    """Compare each point with its baseline: ratio, interval and verdict."""
    from sweeps.report import formats
    from sweeps.report.folders import Folders
    from sweeps.stats import comparison
    from sweeps.stats.main_metrics import main_metrics

    data = Folders(dirs).data().where(_assignments(where, "--where"))
    if not data.has_results:
        raise SweepError("no run is ok, so there is nothing to compare. `sweeps status DIR` says why.")
    pooled = None if over is None else [name for names in over for name in names.split(",") if name]
    against = _assignments(baseline, "--baseline") or comparison.default_baseline(data, pooled)
    metrics = [data.metric(metric)] if metric else main_metrics(data)
    tables = [comparison.compare(data, candidate, against, pooled) for candidate in metrics]
    table = next((table for table in tables if not comparison.all_alike(table)), tables[0])
    if table.rows.empty:
        raise SweepError(
            "there is no point but the baseline, so there is nothing to compare. Add an axis, or a DIR."
        )
    axes = comparison.pooled_axes(data, against, pooled)
    title = f"{table.metric} {comparison.title(data, against, axes)}"

    if format in (Format.csv, Format.json):
        rows = table.rows.rename(columns={"metric": "params.metric"})
        rows.insert(0, "metric", table.metric)
        print(formats.as_csv(rows, sys.stdout.isatty()) if format is Format.csv else formats.as_json(rows))
    else:
        write = formats.markdown if format is Format.markdown else formats.aligned
        print(write(title, formats.text_table(table)))
        wider = data.varying(comparison.matched_axes(data, against))
        if format is Format.table and table.rows["difference_low"].isna().all() and set(wider) - set(axes):
            print(printable(f"To compare across the other axes instead, add: --over {','.join(wider)}"))
    sys.stdout.flush()
    for message in table.warnings().values():
        print(f"warning: {printable(message)}", file=sys.stderr)


def report(
    dir: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")],
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Show this metric; repeat for more. Default: chosen by name."),
    ] = None,
) -> None:
    """Write report.html: one page that needs no network."""
    from sweeps.report.page import write_report

    try:
        print(printable(str(write_report(dir, metric or ()))))
    except OSError as error:
        raise SweepError(f"cannot write the report in {dir}: {error.strerror}.") from None


def _assignments(items: list[str] | None, option: str) -> dict[str, Any]:
    from sweeps.spec.overrides import parse_pairs

    values: dict[str, Any] = {}
    for key, value in parse_pairs(option, items or ()):
        if key in values:
            raise SweepError(f"{option}: '{key}' is given twice. Give it one value.")
        values[key] = value
    return values
