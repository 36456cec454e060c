"""What a launch tells whoever is watching."""

import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from sweeps.store.state import Attempt


class Running(NamedTuple):
    name: str
    stage: str
    where: str
    since: float


@dataclass
class Progress:
    """Counts are of the stages that this launch has to execute."""

    left: Counter[str]  # by stage
    dashboard: str | None = None
    ended: Counter[str] = field(default_factory=Counter)  # by status
    running: dict[str, Running] = field(default_factory=dict)
    waiting_for: str | None = None
    _seconds: dict[str, tuple[float, int]] = field(default_factory=dict)
    _first_start: float | None = None

    def __post_init__(self) -> None:
        self.total = self.left.total()

    def start(self, key: str, name: str, stage: str, where: str) -> None:
        self.running[key] = Running(name, stage, where, time.monotonic())
        self._first_start = self._first_start or time.monotonic()

    def end(self, stage: str, status: str, seconds: float | None = None) -> None:
        self.left[stage] -= 1
        self.ended[status] += 1
        if seconds is not None and status == "ok":
            total, count = self._seconds.get(stage, (0, 0))
            self._seconds[stage] = (total + seconds, count + 1)

    def seconds_left(self) -> float | None:
        """The work that is left, by each stage's mean so far, at the pace so far."""
        means = {stage: total / count for stage, (total, count) in self._seconds.copy().items()}
        if not means or not self._first_start:
            return None
        now, typical = time.monotonic(), sum(means.values()) / len(means)
        begun = sum(
            min(now - job.since, means.get(job.stage, typical)) for job in list(self.running.values())
        )
        done = sum(total for total, _ in list(self._seconds.values())) + begun
        left = sum(count * means.get(stage, typical) for stage, count in self.left.items()) - begun
        return max(left, 0) * (now - self._first_start) / done


class View(Protocol):
    def say(self, text: str) -> None: ...
    def warn(self, text: str) -> None: ...
    def show(self, progress: Progress | None) -> None:
        """Keep this on display as it changes, until called with None."""

    def ended(self, name: str, attempt: Attempt, folder: Path, again: bool) -> None: ...
    def results(self, folder: Path) -> None: ...
