"""`sweeps compare` and `sweeps report`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from sweeps.errors import SweepError
from sweeps.values import printable


class Format(StrEnum):
    table = "table"
    markdown = "markdown"
    csv = "csv"
    json = "json"


def compare(
    dirs: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="A results folder, or several to join.")
    ],
    metric: Annotated[
        str | None, typer.Option(help="Such as train.seconds. Default: the first that the report shows.")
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
    from sweeps.report import comparison, formats
    from sweeps.report.choice import main_metrics
    from sweeps.report.source import Source

    data = Source(dirs).data().where(_assignments(where, "--where"))
    if not data.ok.any():
        raise SweepError("no run is ok, so there is nothing to compare. `sweeps status DIR` says why.")
    chosen = data.metric(metric) if metric else main_metrics(data)[0]
    pooled = None if over is None else [name for names in over for name in names.split(",") if name]
    against = _assignments(baseline, "--baseline") or comparison.default_baseline(data, pooled)
    table = comparison.compare(data, chosen, against, pooled)
    if table.rows.empty:
        raise SweepError(
            "there is no point but the baseline, so there is nothing to compare. Add an axis, or a DIR."
        )
    title = (
        f"{chosen.column} {comparison.title(data, against, comparison.pooled_axes(data, against, pooled))}"
    )

    if format in (Format.csv, Format.json):
        rows = table.rows.rename(columns={"metric": "params.metric"})
        rows.insert(0, "metric", chosen.column)
        print(formats.as_csv(rows) if format is Format.csv else formats.as_json(rows))
    else:
        write = formats.markdown if format is Format.markdown else formats.aligned
        print(write(title, formats.for_people(table)))
    sys.stdout.flush()
    for message in table.warnings().values():
        print(f"warning: {printable(message)}", file=sys.stderr)


def report(
    dir: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")],
    metric: Annotated[
        list[str] | None,
        typer.Option(help="Plot and compare this metric; repeat for more. Default: by name."),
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
