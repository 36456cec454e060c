"""`report.html`: one file that needs no network."""

import base64
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jinja2

from sweeps.report.folders import Folders
from sweeps.report.formats import outcome
from sweeps.report.page import figures, tables
from sweeps.report.page.failures import failures, stage_warnings
from sweeps.report.page.metric_section import MetricSection, metric_section
from sweeps.report.page.provenance import provenance
from sweeps.stats.main_metrics import main_metrics
from sweeps.store import layout
from sweeps.wording import duration

T = TypeVar("T")
_ASSETS = Path(__file__).with_name("template")


def warm_up(runs: int) -> None:
    """Import now, while there is time, what the report of so many runs will need."""
    _template()
    if runs > 1:
        from sweeps.report.plots.drawing import new_plot

        figures.embed(lambda: new_plot("fonts and the backend load with the first picture", [], 1)[0])
    if runs > 2:
        import scipy.special  # noqa: F401


def write_report(folder: Path, metrics: Sequence[str] = ()) -> Path:
    folders = Folders([folder])
    page = render(folders, metrics)
    path = folders.first.folder / layout.REPORT
    with layout.replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    return path


def render(folders: Folders, names: Sequence[str]) -> str:
    header, folder, data = folders.first.header, folders.first.folder, folders.data()
    problems: list[str] = []

    def attempt(what: str, make: Callable[[], T]) -> T | None:
        """One part that fails is named on the page, and the others are still shown."""
        try:
            return make()
        except Exception as error:
            problems.append(f"{what} could not be made: {type(error).__name__}: {error}")
            return None

    metrics = (
        [data.metric(name) for name in names] or attempt("The results", lambda: main_metrics(data)) or []
    )
    results = [metric_section(data, metric, attempt) for metric in metrics]
    script = (_ASSETS / "table.js").read_text(encoding="utf-8")
    parts: dict[str, Any] = {
        "failures": attempt("The list of failures", lambda: failures(folder, data, folders.stages)),
        "doubts": _doubts(results) + (attempt("The warnings", lambda: stage_warnings(folders.stages)) or []),
        "only_run": attempt("The run's metrics", lambda: tables.only_run(folders.first.runs, data)),
        "curves": attempt("The learning curves", lambda: figures.curves(folders, data)),
        "table": attempt("The table of runs", lambda: tables.run_table(folders.first.runs, data, metrics)),
        "audits": attempt("The audits", lambda: tables.audits(data)),
        "timeline": attempt("The timeline", lambda: figures.timeline(folders, data)),
        "provenance": attempt("The provenance", lambda: provenance(header)),
    }
    return _template().render(
        header=header,
        outcome=outcome(header),
        wall=duration(header["wall_seconds"]),
        axes=[(key, data.count([key])) for key in data.varying(data.grid.keys)],
        stale=int(data.runs["stale"].sum()),
        has_summary=(folder / layout.SUMMARY).exists(),
        results=results,
        problems=problems,
        style=(_ASSETS / "style.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **parts,
    )


def _doubts(results: list[MetricSection]) -> list[str]:
    """What concerns the runs, and not one metric of them, is said once. Stale runs have their own line."""
    doubts: dict[tuple[str, str], str] = {}
    for result in results:
        for kind, message in result.warnings.items():
            doubts.setdefault((kind, "" if kind in ("missing", "hardware") else result.metric), message)
    return [message for (kind, _), message in doubts.items() if kind != "stale"]


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["commas"] = "{:,}".format
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.from_string((_ASSETS / "page.html").read_text(encoding="utf-8"))
