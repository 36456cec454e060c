"""The time that a stage loses through no doing of its own: waiting for a core, and being frozen."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable

from sweeps.node.process.descendants import LINUX

_SHORTEST_PAUSE = 1.0
_SURVEY_SECONDS = 0.5  # at least, between surveys of all the stage's threads
_SURVEY_SHARE = 0.002  # of a core, at most: a survey costs more on a machine with many processes


class Delays:
    """Follows the stage whose first process is `pid`. `processes` finds all that it has at the moment.

    Whatever freezes a stage from outside (`docker pause`, `scontrol suspend`) freezes its supervisor too, so a
    pause shows as a tick that comes late. Linux counts waits for each thread, and forgets them when the thread
    ends: their sum is a lower bound.
    """

    def __init__(self, pid: int, processes: Callable[[], set[int]]) -> None:
        self._frozen, self._slept_before = 0.0, _slept()
        self._pid, self._processes = pid, processes
        self._waits: dict[int, float] = {}  # by thread
        self._started = self._last = time.monotonic()
        self._own_wait = _wait_of("self") or 0.0
        self._survey_at = _SURVEY_SECONDS

    @property
    def paused_seconds(self) -> float:
        slept = _slept() - self._slept_before
        return self._frozen + (slept if slept >= _SHORTEST_PAUSE else 0)

    @property
    def cpu_wait_seconds(self) -> float | None:
        return sum(self._waits.values()) if self._waits else None

    def tick(self) -> float:
        """Return the seconds since the start, without pauses. Call it several times a second, and before reaping."""
        now, own_wait = time.monotonic(), _wait_of("self") or 0.0
        if (gap := now - self._last - (own_wait - self._own_wait)) >= _SHORTEST_PAUSE:
            self._frozen += gap
        self._note(self._pid, self._pid)
        running = now - self._started - self._frozen
        if self._waits and running >= self._survey_at:
            began = time.thread_time()
            self._survey()
            self._survey_at = running + max(_SURVEY_SECONDS, (time.thread_time() - began) / _SURVEY_SHARE)
            now, own_wait = time.monotonic(), _wait_of("self") or 0.0  # a slow survey is no pause
        self._last, self._own_wait = now, own_wait
        return running

    def _survey(self) -> None:
        for pid in self._processes():
            with contextlib.suppress(OSError):
                for thread in os.listdir(f"/proc/{pid}/task"):
                    self._note(pid, int(thread))

    def _note(self, pid: int, thread: int) -> None:
        if (seconds := _wait_of(f"{pid}/task/{thread}")) is not None:
            self._waits[thread] = seconds


def _slept() -> float:
    """Return seconds that grow while the machine sleeps, when our clocks stop but a stage's `time.time()` runs."""
    return (time.clock_gettime(time.CLOCK_BOOTTIME) if LINUX else time.time()) - time.monotonic()


def _wait_of(thread: str) -> float | None:
    """Return how long a thread has been runnable without a core; None where the system does not say."""
    if LINUX:
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{thread}/schedstat", "rb", 0) as file:
            return int(file.read(100).split()[1]) / 1e9
    return None
