"""How a reason to doubt a number is told: as a note on the rows that it concerns, and a warning with advice."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sweeps.stats.design.grid_columns import describe, row_of, unmarked, without_absent
from sweeps.stats.intervals import Mask
from sweeps.wording import counted

ADVICE = {
    "missing": (
        "Only ok runs with a finite value are counted, and those may be the lucky ones. "
        "Where runs failed there is no verdict, unless the metric declares `if_failed`."
    ),
    "ineligible": "No trial of a search met `require`. Widen the space, or relax the requirement.",
    "budgets": "The one with more trials may win by those alone. Launch without --only, to give all the same.",
    "ignored_seed": "If the script ignores its seed, or the metric is capped, its noise was not measured.",
    "disagree": "A few large values carry the means. If an axis holds tasks, say so in `roles`; or set `scale`.",
    "two_peaks": "With so few, the interval may miss the mean. Show the runs themselves, or take 20 seeds.",
    "peeks": "The test set then picks the checkpoint, which flatters it. Take it `at:` a validation metric.",
    "survivors": "The mean is of the runs that were doing best, so it is flattered and gets no verdict.",
    "diverged": "Their rows hold NaN or infinity, and the value comes from the others, so it flatters them.",
    "flattered": "For a value to quote, run the winners on fresh seeds with `confirm`.",
    "unconfirmed": "Until a search's confirmation runs have ended, its own trials stand in for them.",
    "edge": "A better value may lie beyond it. Widen the range and launch again.",
    "text": "Other runs gave numbers, and only those count. Check how the value is printed and parsed.",
    "stale": "Their code or inputs have changed since. Launch with --rerun STAGE to measure them again.",
    "stale_tuning": "Today's code or inputs may have other winners. Launch with --rerun STAGE to tune again.",
    "hardware": "The difference may be the hardware's. A stage's `labels` can pick one kind.",
    "unpinned": "They had no cores of their own, so other work may have slowed them.",
    "resumed": "An attempt that goes on from a checkpoint times only the rest of the work.",
    "waited": "Other work ran on their cores, which slowed them. Launch with --rerun STAGE once it has gone.",
    "paused": "Their node or container was frozen, and the pause is in the time. Launch with --rerun STAGE.",
    "gpu_shared": "Other stages on the same GPU slowed them. For timings, give each a whole one: `gpus: 1`.",
    "short": "Start-up and scheduling noise dominate so short a time. Give each run more work.",
    "outlier": "It is counted like any other. Look at that run, and at what else the machine was doing.",
    "drift": "The machine may have changed meanwhile. Ratios paired by round resist this; means do not.",
    "launches": "The machine may have changed in between. Launch with --rerun STAGE to time them together.",
    "one_seed": "The interval shows noise between runs, not between seeds. Add a seed axis if seeds matter.",
}
OF_ALL_POINTS = ("drift", "peeks", "stale_tuning")  # the kinds that concern no one point


class ResultsWarning(UserWarning):
    """A reason to doubt a number."""


@dataclass(frozen=True)
class Finding:
    """One kind of doubt, with a note for each row of a table that it concerns."""

    kind: str
    notes: dict[int, str]  # by row


@dataclass(frozen=True)
class Table:
    """A summary or a comparison, with what was found wrong along the way."""

    rows: pd.DataFrame
    metric: str
    points: pd.DataFrame
    findings: list[Finding]

    def notes(self, row: int) -> list[str]:
        return [finding.notes[row] for finding in self.findings if row in finding.notes]

    def warnings(self) -> dict[str, str]:
        """Return a message for each kind of finding that has advice, naming the first row that it concerns."""
        messages: dict[str, str] = {}
        for finding in self.findings:
            if finding.notes and finding.kind in ADVICE:
                messages.setdefault(finding.kind, f"{self._first_note(finding)}. {ADVICE[finding.kind]}")
        return messages

    def _first_note(self, finding: Finding) -> str:
        row, note = min(finding.notes.items())
        if finding.kind in OF_ALL_POINTS or self.points.columns.empty:
            return f"{self.metric}: {note}"
        others = f" (and {len(finding.notes) - 1:,} more like it)" if len(finding.notes) > 1 else ""
        return f"{self.metric} at {describe(row_of(self.points, row))}: {note}{others}"


def tabulate(points: pd.DataFrame, metric: str, columns: dict[str, object], findings: list[Finding]) -> Table:
    notes = np.full(len(points), "", dtype=object)
    for finding in findings:
        for row, note in finding.notes.items():
            notes[row] = f"{notes[row]}; {note}" if notes[row] else note
    values = pd.DataFrame({**columns, "notes": pd.array(notes, dtype="str")})
    # A parameter may well be called `n`.
    points = without_absent(points)
    named = unmarked(points).rename(columns={name: f"params.{name}" for name in values.columns})
    return Table(pd.concat([named, values], axis=1), metric, points, findings)


def warn(messages: Iterable[str], depth: int = 1) -> None:
    """Emit a `ResultsWarning` for each message, pointing at the user's line, `depth` calls above the caller."""
    for message in messages:
        warnings.warn(message, ResultsWarning, stacklevel=2 + depth)


def spoiled_points(count: int) -> str:
    return f"{counted(int(count), 'point')} with a failed run or without a finite value"


def flag(kind: str, rows: Mask, note: Callable[[int], str]) -> Finding:
    """Return a finding with a note for each of these rows."""
    return Finding(kind, {row: note(row) for row in np.flatnonzero(rows).tolist()})
