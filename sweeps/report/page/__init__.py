"""`report.html`: one file that needs no network."""

import base64
import functools
import hashlib
import importlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jinja2

from sweeps.report.folders import Folders
from sweeps.report.formats import outcome
from sweeps.report.page import figures, tables
from sweeps.report.page.failures import failures, stage_warnings
from sweeps.report.page.metric_section import MetricSection, metric_section
from sweeps.report.page.provenance_section import provenance
from sweeps.report.page.search_section import search_section, searched_metric
from sweeps.stats.design.data import Data, text_among_numbers
from sweeps.stats.design.main_metrics import main_metrics
from sweeps.stats.findings import ADVICE
from sweeps.stats.intervals import MIN_SAMPLES
from sweeps.store import layout
from sweeps.store.safe_files import replacing
from sweeps.wording import counted, duration

T = TypeVar("T")
MOST_TEXTS = 8
_ASSETS = Path(__file__).with_name("template")


def warm_up(runs: int) -> None:
    """Import now, while there is time, what the report of so many runs will need."""
    _template()
    if runs > 1:
        importlib.import_module("sweeps.report.plots.timeline")
    if runs >= 2 * MIN_SAMPLES:  # fewer seldom have an interval
        importlib.import_module("scipy.special")


def write_report(folder: Path, metrics: Sequence[str] = ()) -> Path:
    """Write the folder's `report.html` and return its path. Without `metrics`, it shows the main ones."""
    folders = Folders([folder])
    page = render(folders, metrics)
    path = folders.first.folder / layout.REPORT
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    # A launch that ended meanwhile drew the final page, which this one may just have replaced.
    if not folders.first.header["finished_utc"] and Folders([folder]).first.header["finished_utc"]:
        return write_report(folder, metrics)
    return path


def render(folders: Folders, names: Sequence[str]) -> str:
    """Return the page's HTML, with the metrics of these names, or else the main ones."""
    header, folder, data = folders.first.header, folders.first.folder, folders.data()
    problems: list[str] = []

    def attempt(what: str, make: Callable[[], T]) -> T | None:
        """Make one part of the page. If it fails, name it on the page and return None, so the rest is shown."""
        try:
            return make()
        except Exception as error:
            problems.append(f"{what} could not be made: {type(error).__name__}: {error}")
            return None

    metrics = (
        [data.metric(name) for name in names] or attempt("The results", lambda: main_metrics(data)) or []
    )
    select = attempt("The search", lambda: searched_metric(data, metrics))
    results = [metric_section(data, metric, select, attempt) for metric in metrics]
    script = (_ASSETS / "table.js").read_text(encoding="utf-8")
    search = select and attempt("The search", lambda: search_section(data, select, attempt))
    parts: dict[str, Any] = {
        "search": search,
        "failures": attempt("The list of failures", lambda: failures(folder, data, folders.stages)),
        "doubts": attempt("The warnings", lambda: _doubts(data, results) + stage_warnings(folders.stages)),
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
        drawn=time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime()),
        has_summary=(folder / layout.SUMMARY).exists(),
        results=results,
        cards=_cards(results, in_order=bool(names or data.grid.intent.metrics)),
        problems=problems,
        style=(_ASSETS / "style.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **parts,
    )


def _cards(results: list[MetricSection], in_order: bool) -> list[MetricSection]:
    """Return the metrics that have a headline. Unless the user gave their order, those with a clear difference lead."""
    cards = [result for result in results if result.headline]
    clear_first = sorted(cards, key=lambda card: not (card.headline and card.headline.is_clear))
    return cards if in_order else clear_first


def _doubts(data: Data, results: list[MetricSection]) -> list[str]:
    """Return the metrics' warnings. What concerns the runs is said once; stale runs and text have their own lines."""
    doubts: dict[tuple[str, str], str] = {}
    for result in results:
        for kind, message in result.warnings.items():
            if kind not in ("stale", "text"):
                of_runs = kind in ("missing", "hardware", "edge", "passed", "budgets", "ineligible")
                doubts.setdefault((kind, "" if of_runs else result.metric), message)
    return [*doubts.values(), *_text_warnings(data)]


def _text_warnings(data: Data) -> list[str]:
    """Return a warning for each metric, shown or not, that is a number in some runs and text in others."""
    texts = {
        c: data.runs[c][rows] for c in data.metric_columns if (rows := text_among_numbers(data.runs[c])).any()
    }
    told = [
        f"{column}: {counted(len(found), 'run')} gave text, such as {found.iloc[0]!r:.60}. {ADVICE['text']}"
        for column, found in texts.items()
    ]
    if len(told) > MOST_TEXTS:
        told[MOST_TEXTS:] = [f"The same goes for {counted(len(told) - MOST_TEXTS, 'more metric')}."]
    return told


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["commas"] = "{:,}".format
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.from_string((_ASSETS / "page.html").read_text(encoding="utf-8"))
