"""`sweeps plot`: each plot of `Results`, written to a file."""

import inspect
import warnings
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from sweeps.cli import analysis
from sweeps.cli.analysis import Better, Mode, Select, Tune, Where
from sweeps.errors import SweepError
from sweeps.values import printable
from sweeps.wording import suggest

KINDS = {"lines": "plot"} | {
    kind: f"plot_{kind}" for kind in ("heatmap", "ladder", "curves", "profile", "front", "timeline")
}
FORMATS = (".pdf", ".png", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff")


def plot(
    dirs: analysis.Dirs,
    kind: Annotated[str, typer.Argument(metavar="KIND", help=f"One of {', '.join(KINDS)}.")],
    output: Annotated[Path, typer.Option(metavar="FILE", help="Where to write it: .pdf, .png or .svg, say.")],
    metric: analysis.MetricName = None,
    x: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An axis; for curves a logged key; for front a metric."),
    ] = None,
    y: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="For heatmap an axis; for front a metric.")
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="AXIS", help="A line or colour for each value.")
    ] = None,
    axis: Annotated[str | None, typer.Option(metavar="NAME", help="For ladder: the ladder or cases.")] = None,
    where: Where = None,
    tune: Tune = None,
    select: Select = None,
    mode: Better = None,
    x_mode: Annotated[Mode | None, typer.Option(help="For front: which is better in --x.")] = None,
    y_mode: Annotated[Mode | None, typer.Option(help="For front: which is better in --y.")] = None,
    band: Annotated[bool, typer.Option("--band", help="For curves: the mean and its interval.")] = False,
    smooth: Annotated[int | None, typer.Option(metavar="ROWS", help="For curves: a moving mean.")] = None,
    panels: Annotated[
        list[str] | None,
        typer.Option(
            metavar="AXIS", help="For curves: a panel for each value; '' for one. Default: the tasks."
        ),
    ] = None,
) -> None:
    """Draw a figure, and write it to a file."""
    if kind not in KINDS:
        raise SweepError(
            f"there is no plot '{kind}'. {suggest(kind, KINDS)} The kind comes after the folder."
        )
    if output.suffix.lower() not in FORMATS:
        raise SweepError(
            f"--output: the ending of '{output}' picks the format. Use one of {', '.join(FORMATS)}."
        )
    from sweeps.report.folders import Folders
    from sweeps.report.results import Results
    from sweeps.stats.findings import ResultsWarning

    lists = {"x": x, "y": y, "by": by, "tune": tune, "panels": panels}
    given: dict[str, Any] = {name: analysis.names_in(items) for name, items in lists.items()}
    given |= {"metric": metric, "axis": axis, "select": select, "smooth": smooth, "band": band or None}
    given |= {"mode": mode, "x_mode": x_mode, "y_mode": y_mode}
    given["where"] = analysis.assignments(where, "--where") or None
    given = {name: v.value if isinstance(v, Enum) else v for name, v in given.items() if v is not None}
    taken = [
        name
        for name in inspect.signature(getattr(Results, KINDS[kind])).parameters
        if name not in ("self", "ax")
    ]
    if extra := [name for name in given if name not in taken]:
        options = ", ".join(map(_option, taken)) or "only --output"
        raise SweepError(f"{_option(extra[0])}: the plot '{kind}' has no such option. It takes {options}.")
    if kind == "front" and not given.keys() >= {"x", "y"}:
        raise SweepError("the plot 'front' needs two metrics, as in: --x latency_ms --y accuracy")
    for name in given.keys() & {"x", "y"} if kind in ("curves", "front") else ():
        if len(lists[name] or ()) > 1:
            raise SweepError(f"--{name}: the plot '{kind}' takes one name here. Give it once.")
        given[name] = (lists[name] or [""])[0]

    folders = Folders(dirs)
    if kind != "timeline":
        data = analysis.with_results(folders.data(), "plot") if kind != "curves" else folders.data()
        if "metric" in taken and not metric:
            given["metric"] = analysis.main_metric_names(data.where(given.get("where")))[0]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResultsWarning)
        figure = getattr(Results(folders), KINDS[kind])(**given)
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(output, dpi=200)
        except OSError as error:
            raise SweepError(f"--output: cannot write {output}: {error.strerror or error}.") from None
    print(printable(str(output)))
    analysis.print_warnings(dict.fromkeys(str(warning.message) for warning in caught))


def _option(name: str) -> str:
    return f"--{name.replace('_', '-')}"
