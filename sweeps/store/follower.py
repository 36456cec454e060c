"""The follower: a process that keeps the tables and the manifest current, so that the launcher never waits for them.

It reads the journal as it grows, and converts each finished attempt's logged rows once, into a scratch file.
This module is quick to import: pyarrow comes in only when a table is written.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO

from sweeps.bundle import python_command
from sweeps.store.journal import journal_file
from sweeps.store.journal.state import Attempt, State
from sweeps.store.rows.blocks import BlockCache
from sweeps.store.rows.logged import PATIENCE_SECONDS, RowsMissing, read_blocks, recorded_logs
from sweeps.store.safe_files import remove_drafts

_SECONDS = 10.0  # before the process starts, and at least between two writes
_PACE = 50  # writing takes at most a fiftieth of a core, however large the tables grow


class Follower:
    """Follows a folder's journal for the length of a `with` block. A short launch never starts the process."""

    def __init__(self, folder: Path, seconds: float = _SECONDS) -> None:
        self._folder = folder
        self._process: subprocess.Popen[bytes] | None = None
        self._scratch: IO[bytes] | None = None
        self._timer = threading.Timer(seconds, self._start, [seconds])
        self._timer.daemon = True
        self._timer.start()

    def __enter__(self) -> "Follower":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        if self._scratch:
            self._scratch.close()

    def finish(self, state: State) -> list[str]:
        """Make the files reflect `state`, the whole journal's. Raises OSError if they cannot be written.

        Returns warnings if logged rows could not be read. An interruption does no harm. The writing is done here,
        since the process has too low a priority to be waited for on a busy machine.
        """
        self._stop()
        from sweeps.store.tables import derived

        if derived.all_current(self._folder, state.size):
            return []
        cache = BlockCache(self._scratch.fileno()) if self._scratch else None
        return derived.write_all(self._folder, state, cache, PATIENCE_SECONDS)

    def _start(self, seconds: float) -> None:
        with contextlib.suppress(OSError):  # `finish` does without it, and reports what is wrong
            self._scratch = tempfile.TemporaryFile(prefix=".rows.", dir=self._folder)  # noqa: SIM115
            fd = self._scratch.fileno()
            self._process = subprocess.Popen(
                python_command(__name__, str(self._folder), str(fd), str(seconds)),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"},
                pass_fds=[fd],
                start_new_session=True,  # out of Ctrl-C's reach, and in a scheduling group of its own
            )

    def _stop(self) -> None:
        self._timer.cancel()
        self._timer.join()
        if process := self._process:
            self._process = None
            process.kill()
            # It runs nothing more, but at its priority even dying can take seconds.
            threading.Thread(target=process.communicate, daemon=True).start()
            remove_drafts(self._folder)


def main() -> None:
    folder, cache, seconds = Path(sys.argv[1]), BlockCache(int(sys.argv[2])), float(sys.argv[3])
    threading.Thread(target=die_with_launcher, daemon=True).start()
    lower_priority()
    sys.meta_path.insert(0, _WithoutPandas())
    from sweeps.store.tables import derived

    state, due, written = State(), 0.0, 0
    while True:
        # The journal is the record: the launcher reports a disk that is full, or gone.
        with contextlib.suppress(OSError):
            for event in journal_file.read_on(folder, state):
                if event["event"] == "end" and (attempt := state.last(event["job"])):
                    _convert(folder, attempt, cache)
            if state.damaged:  # read too early, as a network file system can allow
                state = State()
            if state.grid and time.monotonic() >= due and (state.size != written or state.running):
                began, due = time.process_time(), time.monotonic() + seconds
                derived.write_all(folder, state, cache)
                written = state.size
                due = time.monotonic() + max(seconds, _PACE * (time.process_time() - began))
        time.sleep(min(seconds, 1))


class _WithoutPandas:
    """pyarrow imports pandas wherever it can, which would only cost this process time and memory."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _convert(folder: Path, attempt: Attempt, cache: BlockCache) -> None:
    for log in (log for replica in attempt.replicas for log in recorded_logs(replica)):
        if log.name not in cache:
            with contextlib.suppress(RowsMissing, OSError):  # then each write reads the file itself
                cache.add(log.name, read_blocks(folder, log))


def die_with_launcher() -> None:
    os.read(0, 1)  # the kernel closes the pipe, however the launcher ends
    os._exit(0)


def lower_priority() -> None:
    """Run only on a core that no stage wants."""
    os.nice(19)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        # Where each session gets an equal share, whatever its processes' priority.
        with contextlib.suppress(OSError):
            Path("/proc/self/autogroup").write_text("19")
