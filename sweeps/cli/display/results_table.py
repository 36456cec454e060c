"""The table of runs that `sweeps status` prints, and that a launch ends with."""

from typing import TYPE_CHECKING, Any

from rich.cells import cell_len
from rich.console import Console

from sweeps.cli.display.text import brief, print_table, say, short_path
from sweeps.errors import SweepError
from sweeps.report.error_gist import gist
from sweeps.stats.design import metric_names
from sweeps.status import Status, has_run_through
from sweeps.store import layout
from sweeps.study import PHASE, STAGE_FACTS
from sweeps.values import printable
from sweeps.wording import and_more, compute_of, counted, duration

if TYPE_CHECKING:
    from sweeps.store.snapshot import Snapshot

_MOST_ROWS = 40
# What calls for attention comes first.
_ORDER = sorted(
    Status, key=lambda status: {Status.OK: 1, Status.STOPPED: 2, Status.PENDING: 3}.get(status, 0)
)


def print_results(console: Console, snapshot: "Snapshot") -> None:
    """Print up to 40 runs, preferring those not ok, up to 10 of their errors, the totals, and any verdicts."""
    runs, header = snapshot.runs, snapshot.header
    if not (statuses := runs["status"].to_pylist()):
        say(console, f"{printable(header['name'])}: the search has drawn no run yet.")
        return
    phases = runs[PHASE].to_pylist() if PHASE in runs.column_names else []
    listed = list(range(len(statuses)))
    if is_confirmed := "confirm" in phases:  # then the trials are only the way there
        listed = [row for row in listed if phases[row] == "confirm" or not Status(statuses[row]).is_final]
    shown = sorted(sorted(listed, key=lambda row: _ORDER.index(statuses[row]))[:_MOST_ROWS])
    rows = [runs.slice(row, 1).to_pylist()[0] for row in shown]
    columns, dropped = _fitting_columns(snapshot, rows, console.width if console.is_terminal else 160)
    print_table(console, columns, ([brief(row[name]) for name in columns] for row in rows))
    if len(statuses) > len(rows):
        say(console, f"... and {len(statuses) - len(rows):,} more")
    if dropped:
        named = printable(", ".join(dropped[:3])) + and_more(len(dropped) - 3)
        say(console, f"No room for {counted(len(dropped), 'column')}: {named}. {layout.RUNS} has all.")
    errors: dict[str, list[str]] = {}
    for row in (row for row in rows if row["error"] and row["status"] != Status.STOPPED):
        errors.setdefault(gist(row["error"])[:300], []).append(row["run"])
    say(console, "")
    for cause, alike in list(errors.items())[:10]:
        say(console, f"{printable(alike[0])}{and_more(len(alike) - 1)}: {cause}")
    counts = ", ".join(f"{header['counts'][name]:,} {name}" for name in _ORDER if name in header["counts"])
    stale = f" ({count:,} stale)" if (count := sum(runs["stale"].to_pylist())) else ""
    launches = sum(not each.get("slurm", {}).get("goes_on") for each in header["launches"])
    planned = header["grid"].get("search", {}).get("runs") or 0
    to_draw = f"; up to {planned - len(statuses):,} more to come" * (
        planned > len(statuses) and not has_run_through(header)
    )
    took = duration(header["wall_seconds"]) + f" over {launches:,} launches" * (launches > 1)
    say(console, f"{counted(len(statuses), 'run')}: {counts}{stale}, in {took}{to_draw}")
    if compute := compute_of(header):
        say(console, f"compute: {compute}")
    say(console, f"results: {short_path(snapshot.folder)}")
    if (report := snapshot.folder / layout.REPORT).exists():
        say(console, f"report:  {short_path(report)}")
    if is_confirmed or header["grid"].get("until_clear"):
        _print_verdicts(console, snapshot)


def _print_verdicts(console: Console, snapshot: "Snapshot") -> None:
    from sweeps.report.best_points import verdicts

    try:
        sentences = verdicts(snapshot.folder)
    except SweepError as error:
        sentences = [f"There is no verdict: {error}"]
    for sentence in sentences:
        say(console, f"\n{'' if has_run_through(snapshot.header) else 'So far: '}{printable(sentence)}")


def _fitting_columns(
    snapshot: "Snapshot", rows: list[dict[str, Any]], width: int
) -> tuple[list[str], list[str]]:
    """Return the columns that fit, and those that do not. Declared metrics, else the likely main ones, come first."""
    grid, present = snapshot.header["grid"], snapshot.runs.column_names
    times = [f"{stage}.wall_seconds" for stage in grid["stages"]]
    hidden = {*grid["columns"].values(), *times}
    hidden |= {f"{stage}.{name}" for stage in grid["stages"] for name in STAGE_FACTS}
    unhidden = [name for name in present if name not in hidden]
    metrics = [
        name for stage in reversed(grid["stages"]) for name in unhidden if name.startswith(f"{stage}.")
    ]
    own = {name: name.partition(".")[2] for name in metrics}
    if quality := [
        n for n in metrics if metric_names.kind_of(own[n]) == "quality" and not metric_names.is_parity(own[n])
    ]:
        metrics.sort(key=max(quality, key=lambda name: metric_names.merit_as_quality(own[name])).__ne__)
    columns: list[str] = []
    declared = [n for each in grid.get("metrics", ()) for n in (each["name"], f"{each['name']}.diverged")]
    first = [name for name in declared if name in present] or metrics[:2]
    wanted = list(dict.fromkeys(["run", "status", *first, *times, *metrics]))
    for name in wanted:
        width -= max(cell_len(cell) for cell in (name, *(brief(row[name]) for row in rows))) + 2
        if width < -2 and len(columns) >= 3:
            break
        columns.append(name)
    return sorted(columns, key=present.index), wanted[len(columns) :]
