"""A sweep's curves, ready to draw: from the table for jobs that are in it, and from their own files for the others."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sweeps.metrics.own_files import own_file
from sweeps.metrics.rows import METRICS_FILE
from sweeps.metrics.steps import TIME, counter_named, is_measured
from sweeps.report.thinned_rows import counter
from sweeps.stats.design.metric_names import is_counter
from sweeps.store.rows.logged import chain_of, recorded_logs
from sweeps.ui.reading.job_rows import JobRows
from sweeps.ui.reading.live_sweep import LiveSweep
from sweeps.ui.reading.run_files import is_inside
from sweeps.ui.reading.stored_rows import Columns, StoredRows
from sweeps.ui.reading.thinning import DrawnCurve, evenly, smoothed, with_spikes

ROW = "row"  # as `x`: the number of the value, from 1

_READ_SECONDS = 0.5  # for one answer; the next goes on from there
_MOST_CURVES = 4000
_MOST_VALUES = 8_000_000  # of jobs that are read from their own files, besides those on show
_MOST_ASKED = 8  # running jobs whose keys are looked for


class Wanted(NamedTuple):
    stage: str
    key: str
    x: str
    smooth: int = 1
    parts: int = 150
    is_even: bool = False


class CurveStore:
    def __init__(self, sweep: LiveSweep) -> None:
        self._sweep, self._stored, self._lock = sweep, StoredRows(sweep.folder), threading.RLock()
        self._followed: OrderedDict[str, tuple[object, JobRows]] = OrderedDict()
        self._drawn: OrderedDict[tuple[str, Wanted], tuple[object, DrawnCurve | None]] = OrderedDict()
        self.is_behind = False  # whether the last answer lacked rows that are there

    def keys(self) -> list[tuple[str, str]]:
        """Return the stage and key of each curve that has been logged."""
        with self._sweep.state() as state:
            running, ended = list(state.running)[:_MOST_ASKED], list(self._sweep.keys)
        with self._lock:
            self._read(running, 0.1)
            live = [
                (job.partition("/")[2], k) for job, (_, rows) in self._followed.items() for k in rows.keys
            ]
        return [*dict.fromkeys([*ended, *(pair for pair in live if is_measured(pair[1]))])]

    def counters(self, jobs: Sequence[str]) -> list[str]:
        """Return the keys by which the first few of these jobs count their steps."""
        with self._sweep.state() as state:
            attempts = [attempt for job in jobs[:_MOST_ASKED] if (attempt := state.last(job))]
            keys = [key for a in attempts for log in recorded_logs(a.replicas[0]) for key in log.kinds]
        with self._lock:
            keys += [key for job in jobs if job in self._followed for key in self._followed[job][1].keys]
        return [
            key for key in dict.fromkeys(keys) if counter_named(key) or (is_measured(key) and is_counter(key))
        ]

    def usual_x(self, jobs: Sequence[str], stage: str, key: str) -> str:
        """Return the counter that rises most steadily beside a key, as `plot_curves` chooses it; else `ROW`."""
        with self._lock:
            for _, columns in self._columns(jobs[:3], stage, [key, *self.counters(jobs)]):
                if columns:
                    found = counter(pd.DataFrame({k: v[:2000] for k, v in columns.items()} | {"row": 0}), key)
                    return ROW if found == "index" else found
        return ROW

    def latest(self, job: str, keys: Sequence[str]) -> dict[str, float]:
        """Return a running job's last values of these keys, after those of its counters."""
        with self._lock:
            rows = self._read([job], 0.02).get(job)
            named = [*filter(counter_named, rows.keys), *keys] if rows else []
            return {key: value for key in named if rows and (value := rows.latest(key)) is not None}

    def curves(self, jobs: Sequence[str], wanted: Wanted) -> dict[str, DrawnCurve]:
        """Return the curve of each of these jobs that has one."""
        with self._lock:
            self._stored.refresh()
            followed = self._read([job for job in jobs if not self._is_stored(job)], _READ_SECONDS)
            marks = {job: (self._mark(job), job in followed and followed[job].version) for job in jobs}
            missing = [job for job in jobs if self._drawn.get((job, wanted), (None,))[0] != marks[job]]
            self._drawn.update({(job, wanted): (marks[job], None) for job in missing})
            for job, columns in self._columns(missing, wanted.stage, [wanted.key, wanted.x], 0):
                self._drawn[job, wanted] = marks[job], _drawn(columns, wanted)
            self.is_behind = any(rows.is_behind for rows in followed.values())
            for job in jobs:
                self._drawn.move_to_end((job, wanted))
            found = {job: curve for job in jobs if (curve := self._drawn[job, wanted][1])}
            while len(self._drawn) > _MOST_CURVES:
                self._drawn.popitem(last=False)
            return found

    def _columns(
        self, jobs: Sequence[str], stage: str, keys: list[str], seconds: float = 0.1
    ) -> Iterator[tuple[str, Columns]]:
        self._stored.refresh()
        stored = {job.partition("/")[0]: job for job in jobs if self._is_stored(job)}
        yield from (
            [] if not stored else ((stored[r], c) for r, c in self._stored.columns(stored, stage, keys))
        )
        for job, rows in self._read([job for job in jobs if not self._is_stored(job)], seconds).items():
            yield job, rows.columns(keys)

    def _mark(self, job: str) -> object:
        """Return something that changes when a job's rows must be read from the start."""
        with self._sweep.state() as state:
            attempt = state.last(job)
            return attempt and (attempt.number, attempt.replicas[0].started, self._sweep.changed_at.get(job))

    def _is_stored(self, job: str) -> bool:
        with self._sweep.state() as state:
            has_ended = state.last(job) is not None and job not in state.running
            is_in_time = has_ended and self._sweep.changed_at.get(job, 0) <= self._stored.journal_bytes
        return is_in_time and self._stored.has(job.partition("/")[0])

    def _read(self, jobs: Sequence[str], seconds: float) -> dict[str, JobRows]:
        """Read on in these jobs' own files, for about that long in all."""
        found, deadline = {}, time.monotonic() + seconds
        for job in jobs:
            with self._sweep.state() as state:
                mark, (was, rows) = self._mark(job), self._followed.get(job, (None, None))
                folders = [self._sweep.folder / each.replicas[0].dir for each in chain_of(state, job)]
                if mark and mark != was:
                    names = (METRICS_FILE, "stdout.log", "stderr.log")
                    files = (own_file(folder, name) for folder in folders for name in names)
                    is_safe = all(is_inside(self._sweep.folder, file) for file in files)
                    rows = JobRows(self._sweep.folder, state, job, rows) if is_safe else None
            if mark and rows:
                self._followed[job], found[job] = (mark, rows), rows
                self._followed.move_to_end(job)
        for rows in sorted(found.values(), key=lambda rows: rows.is_behind):  # new rows come before a backlog
            rows.read(deadline)
        while len(self._followed) > max(len(found), 64) and self._is_full():
            self._followed.popitem(last=False)
        return found

    def _is_full(self) -> bool:
        return (
            len(self._followed) > 1000 or sum(rows.size for _, rows in self._followed.values()) > _MOST_VALUES
        )


def _drawn(columns: Columns, wanted: Wanted) -> DrawnCurve | None:
    if wanted.key not in columns or (wanted.x != ROW and wanted.x not in columns):
        return None
    y = columns[wanted.key]
    x = np.arange(1.0, len(y) + 1) if wanted.x == ROW else columns[wanted.x]
    has_x = np.isfinite(x)
    x, y = x[has_x], smoothed(y[has_x], wanted.smooth)
    if (
        wanted.x != TIME and len(x) > 2 and x[-1] < x[-2]
    ):  # a last value that goes back is no part of the curve
        x, y = x[:-1], y[:-1]
    return (
        (evenly(x, y, 2 * wanted.parts) if wanted.is_even else with_spikes(x, y, wanted.parts))
        if len(x)
        else None
    )
