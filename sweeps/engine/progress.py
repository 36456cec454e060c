"""What a launch tells whoever is watching."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from sweeps.plan.jobs import Job
from sweeps.schedule.fit import shape_text
from sweeps.schedule.ledger import Seat, Shape
from sweeps.status import Status
from sweeps.store.state import Attempt


class Running(NamedTuple):
    job: Job
    where: str
    since: float


@dataclass
class Progress:
    """Counts are of the stages that this launch has to execute. Another thread may read it at any time."""

    _attempts: Mapping[str, Attempt]
    _seats: Mapping[Job, list[Seat]]
    left: Counter[str] = field(default_factory=Counter)  # by stage
    ended: Counter[Status] = field(default_factory=Counter)
    waiting_for: str | None = None
    _seconds: dict[str, tuple[float, int]] = field(default_factory=dict)

    @property
    def total(self) -> int:
        return self.left.total() + self.ended.total()

    def running(self) -> list[Running]:
        rows = []
        for job, seats in list(self._seats.items()):
            if attempt := self._attempts.get(job.key):
                nodes = ", ".join(dict.fromkeys(seat.node.names[0] for seat in seats))
                where = f"{nodes} ({shape_text(Shape(tuple(seat.need for seat in seats)))})"
                rows.append(Running(job, where, attempt.replicas[0].started or 0))
        return rows

    def end(self, stage: str, status: Status | None, seconds: float | None = None) -> None:
        """Without a status, the stage is no longer this launch's to execute."""
        self.left[stage] -= 1
        self.ended.update([status] if status else [])
        if seconds is not None and status == Status.OK:
            total, count = self._seconds.get(stage, (0, 0))
            self._seconds[stage] = (total + seconds, count + 1)

    def counts(self) -> dict[str, int]:
        running = len(self._attempts)
        waiting = {Status.RUNNING: running, Status.PENDING: self.left.total() - running}
        return {s.value: n for s, n in {Status.OK: 0, Status.FAILED: 0, **self.ended, **waiting}.items()}

    def seconds_left(self, began: float, now: float) -> float | None:
        """The work that is left, by each stage's mean so far, at the pace so far."""
        means = {stage: total / count for stage, (total, count) in self._seconds.copy().items()}
        if not means:
            return None
        typical = sum(means.values()) / len(means)
        begun = sum(min(now - row.since, means.get(row.job.stage.name, typical)) for row in self.running())
        done = sum(total for total, _ in list(self._seconds.values())) + begun
        left = sum(count * means.get(stage, typical) for stage, count in list(self.left.items())) - begun
        return max(left, 0) * (now - began) / done


class View(Protocol):
    def say(self, text: str) -> None: ...
    def warn(self, text: str) -> None: ...
    def dashboard(self, address: str) -> None: ...
    def show(self, progress: Progress | None) -> None:
        """Keep this on display as it changes, until called with None."""

    def started(self, name: str) -> None: ...
    def ended(self, name: str, attempt: Attempt, folder: Path, again: bool) -> None: ...
    def results(self, folder: Path) -> None: ...
