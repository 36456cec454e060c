"""One results folder, followed from where its journal was last read."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from sweeps.errors import SweepError
from sweeps.metrics.steps import is_measured
from sweeps.report.folders import Folders
from sweeps.slurm.queue_watch import QueueWatch
from sweeps.stats.design.data import Data
from sweeps.store import layout, lock
from sweeps.store.journal import journal_file
from sweeps.store.journal.state import Attempt, Replica, RunRow, State
from sweeps.store.rows.logged import recorded_logs
from sweeps.store.safe_files import refresh
from sweeps.store.snapshot import Snapshot, note_places

_PACE = 4  # building the tables takes at most a fifth of the time
_SILENT_SECONDS = 90  # of a launcher's lock, after which it is taken for dead; NFS can hide a minute of beats
_NUMBERS = {"int", "float", "long", "bool"}


class Moment:
    """A sweep's tables at one moment. Make it while the state stands still; any thread may use it afterwards."""

    def __init__(self, folder: Path, state: State) -> None:
        self.snapshot = snapshot = Snapshot(folder, state=state)
        snapshot.rows = list(snapshot.rows)
        self.size, self.tables = state.size, (snapshot.runs, snapshot.stages)

    @cached_property
    def rows(self) -> dict[str, RunRow]:
        return {row.id: row for row in self.snapshot.rows}

    @cached_property
    def folders(self) -> Folders:
        return Folders([self.snapshot])

    @cached_property
    def data(self) -> Data:
        return self.folders.data()


class LiveSweep:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder, self.queue = name, folder, QueueWatch(folder)
        self._lock = threading.RLock()
        self._forget(None)

    def _forget(self, inode: int | None) -> None:
        self._inode, self._state = inode, State()
        self.changed_at: dict[str, int] = {}  # by job: the journal's size after the last line about it
        self.keys: dict[
            tuple[str, str], None
        ] = {}  # the stages and keys of the numbers that ended attempts logged
        self._moment: Moment | None = None
        self._due, self._phase = 0.0, ""

    @contextmanager
    def state(self) -> Iterator[State]:
        """Give what the journal says, which stands still until the block ends."""
        with self._lock:
            yield self._state

    def moment(self) -> Moment:
        """Read what is new in the journal, and return the tables. Raises SweepError if there are none to show."""
        with self._lock:
            if not self._moment or time.monotonic() >= self._due:
                began = time.thread_time()
                self._read_on()
                phase = self._phase_now()
                if not self._moment or (self._moment.size, self._phase) != (self._state.size, phase):
                    self._phase, self._moment = phase, Moment(self.folder, self._state)
                self._due = time.monotonic() + max(0.2, _PACE * (time.thread_time() - began))
            return self._moment

    @property
    def phase(self) -> str:
        """Return `running`, `queued`, `ended` or `died`, as of the last `moment`."""
        return self._phase

    @property
    def is_live(self) -> bool:
        return self._phase in ("running", "queued")

    def replicas_of(self, attempt: Attempt) -> list[Replica]:
        """Return a running attempt's replicas, with their cores and GPUs once they have told those."""
        note_places(self.folder, attempt)
        return attempt.replicas

    def _read_on(self) -> None:
        try:
            refresh(self.folder, layout.JOURNAL)
            now = (self.folder / layout.JOURNAL).stat()
            # A launch has mended the journal, or a network file system showed its end too early.
            is_outdated = self._state.damaged and now.st_size != self._state.size
            if now.st_ino != self._inode or now.st_size < self._state.size or is_outdated:
                journal_file.check_format(self.folder)
                self._forget(now.st_ino)
            event: Any
            for event in journal_file.read_on(self.folder, self._state):
                if event["event"] in ("end", "reread"):
                    self._note_end(event["job"])
        except OSError as error:
            raise SweepError(f"{self.folder} cannot be read: {error.strerror}.") from None

    def _note_end(self, job: str) -> None:
        self.changed_at[job], attempt = self._state.size, self._state.last(job)
        for log in recorded_logs(attempt.replicas[0]) if attempt else ():
            for key, kinds in log.kinds.items():
                if (named := (job.partition("/")[2], key)) not in self.keys and is_curve(key, kinds):
                    self.keys[named] = None

    def _phase_now(self) -> str:
        launch = self._state.launches[-1] if self._state.launches else None
        if launch and not launch["finished"] and not lock.is_gone(launch["holder"]) and self._lock_beats():
            return "running"
        if launch and "slurm" in launch["provenance"] and self.queue.is_under_way():
            return "queued"
        return "ended" if launch and launch["finished"] else "died"

    def _lock_beats(self) -> bool:
        if self._state.launches[-1]["holder"]["host"] == lock.this_process()["host"]:
            return True
        is_held = lock.holder_of(self.folder) is not None
        return is_held and time.time() - (self.folder / layout.LOCK).stat().st_mtime < _SILENT_SECONDS


def is_curve(key: str, kinds: list[str]) -> bool:
    return is_measured(key) and not _NUMBERS.isdisjoint(kinds)
