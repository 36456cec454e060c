"""What went wrong, with runs that failed alike told once."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from sweeps.metrics.output.terminal import last_lines
from sweeps.metrics.own_files import own_file
from sweeps.redaction import shown
from sweeps.report.error_gist import cause_key, gist
from sweeps.stats.design.conditions import FAILURES
from sweeps.stats.design.data import Data
from sweeps.status import Status
from sweeps.values import printable
from sweeps.wording import and_more

MOST_CAUSES = 12
MOST_NAMES = 8
LAST_LINES = 12
LONGEST_LINE = 300

_ORDER = {**dict.fromkeys(FAILURES, 0), Status.SKIPPED: 1, Status.CANCELLED: 2}


@dataclass(frozen=True)
class Failure:
    """Runs that failed alike, with the end of the first one's log."""

    status: str
    count: int
    runs: list[str]
    error: str
    log: str = ""
    lines: str = ""


def failures(folder: Path, data: Data, stages: pd.DataFrame) -> tuple[list[Failure], int]:
    """Return up to 12 causes, failures before skips and cancels, commonest first; and how many runs had another."""
    bad = data.runs.loc[data.runs["status"].isin(_ORDER), ["run", "run_id", "status", "error"]].fillna("")
    if bad.empty:
        return [], 0
    nodes = stages["node"].dropna().unique().tolist()
    cause = bad["error"].map({error: cause_key(error, nodes) for error in bad["error"].unique()})
    groups = bad.groupby([bad["status"], cause], sort=False).indices.values()
    ranked = sorted(groups, key=lambda rows: (_ORDER[bad["status"].iloc[rows[0]]], -len(rows)))
    told = [_describe(folder, bad.iloc[rows], stages) for rows in ranked[:MOST_CAUSES]]
    return told, len(bad) - sum(failure.count for failure in told)


def _describe(folder: Path, runs: pd.DataFrame, stages: pd.DataFrame) -> Failure:
    run_id, status, error = runs[["run_id", "status", "error"]].iloc[0]
    said = _line(gist(error)) + " (the details vary)" * (runs["error"].map(gist).nunique() > 1)
    told = status, len(runs), runs["run"][:MOST_NAMES].tolist(), said
    attempts = stages[(stages["stage"] == error.partition(": ")[0]) & (stages["status"] == status)]
    own = attempts[attempts["run_id"] == run_id]
    # A `per` stage's attempts belong to no run, and of several replicas one was the cause.
    for row in (attempts if own.empty else own)[::-1].itertuples():
        if not row.superseded and isinstance(row.error, str) and error.endswith(row.error):
            for name in ("stderr.log", "stdout.log"):
                log = f"{row.dir!s}/{Path(own_file(folder / str(row.dir), name)).name}"
                if tail := last_lines(folder / log, LAST_LINES):
                    return Failure(*told, log, "\n".join(map(_line, tail)))
            break
    return Failure(*told, lines="\n".join(map(_line, error.splitlines()[1:][-LAST_LINES:])))


def _line(text: str) -> str:
    text = shown(text)
    return printable(text if len(text) <= LONGEST_LINE else text[:LONGEST_LINE] + "…")


def stage_warnings(stages: pd.DataFrame) -> list[str]:
    """Return display lines for the current attempts' warnings: one for each stage and warning, and at most 12."""
    told: dict[tuple[str, str], list[str]] = {}
    columns = (stages[name].tolist() for name in ("run", "stage", "warnings", "superseded"))
    for run, stage, warnings, superseded in zip(*columns, strict=True):
        for warning in warnings if warnings and not superseded else ():
            told.setdefault((stage, warning), []).append(run)
    return [
        _line(f"{runs[0]}:{stage}{and_more(len(runs) - 1)}: {warning}")
        for (stage, warning), runs in list(told.items())[:MOST_CAUSES]
    ]
