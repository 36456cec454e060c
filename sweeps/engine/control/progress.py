"""How far a launch has come, for whoever is watching."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sweeps.plan.jobs import Job
from sweeps.schedule.fit import shape_text
from sweeps.schedule.ledger import Allocation, Shape
from sweeps.status import Status
from sweeps.store.journal.state import Attempt

_MOST_RUNNING = 10


class LiveStatus(NamedTuple):
    """A launch at one moment, as plain data: `status --watch` gets it from another process."""

    ended: dict[str, int]  # stages, by status
    total: int
    seconds_left: float | None
    running: list[tuple[float, str, str, dict[str, Any]]]  # seconds so far, name, where, and latest metrics
    notes: list[str]


@dataclass
class Progress:
    """Counts are of the stages that this launch has to execute. Another thread may read it at any time."""

    _attempts: Mapping[str, Attempt]
    _allocations: Mapping[Job, list[Allocation]]
    left: Counter[str] = field(default_factory=Counter)  # by stage
    to_come: Counter[str] = field(default_factory=Counter)  # the same, of runs that a search has yet to draw
    ended: Counter[Status] = field(default_factory=Counter)
    waiting_for: str | None = None
    latest: dict[str, dict[str, Any]] = field(default_factory=dict)  # metrics, by running job
    best: str | None = None
    began: float = field(default_factory=time.time)
    _seconds: dict[str, tuple[float, int]] = field(default_factory=dict)

    @property
    def total(self) -> int:
        return self.left.total() + self.to_come.total() + self.ended.total()

    def live_status(self) -> LiveStatus:
        now, attempts = time.time(), dict(self._attempts)
        ages = {
            job: now - (attempts[job.key].replicas[0].started or now)
            for job in list(self._allocations)
            if job.key in attempts
        }
        running = [
            (age, job.name, _where(self._allocations.get(job, [])), self.latest.get(job.key, {}))
            for job, age in list(ages.items())[:_MOST_RUNNING]
        ]
        notes = [f"and {len(ages) - _MOST_RUNNING} more"] * (len(ages) > _MOST_RUNNING)
        notes += [f"waiting for {self.waiting_for}"] if self.waiting_for else []
        notes += [f"best so far: {self.best}"] if self.best else []
        ended = {str(status): count for status, count in list(self.ended.items())}
        return LiveStatus(ended, self.total, self._seconds_left(ages, now), running, notes)

    def end(self, stage: str, status: Status | None, seconds: float | None = None) -> None:
        """Count one job of a stage as ended. Its `seconds` feed the estimate of the time left only if it is ok.

        Without a status, the job is just no longer this launch's to execute.
        """
        self.left[stage] -= 1
        self.ended.update([status] if status else [])
        if seconds is not None and status == Status.OK:
            total, count = self._seconds.get(stage, (0, 0))
            self._seconds[stage] = (total + seconds, count + 1)

    def counts(self) -> dict[str, int]:
        running = len(self._attempts)
        waiting = {
            Status.RUNNING: running,
            Status.PENDING: self.left.total() + self.to_come.total() - running,
        }
        return {s.value: n for s, n in {Status.OK: 0, Status.FAILED: 0, **self.ended, **waiting}.items()}

    def _seconds_left(self, ages: dict[Job, float], now: float) -> float | None:
        """Return the work that is left, by each stage's mean so far, at the pace so far."""
        means = {stage: total / count for stage, (total, count) in self._seconds.copy().items()}
        if not means:
            return None
        typical = sum(means.values()) / len(means)
        begun = sum(min(age, means.get(job.stage.name, typical)) for job, age in ages.items())
        done = sum(total for total, _ in list(self._seconds.values())) + begun
        counts = [*self.left.items(), *self.to_come.items()]
        left = sum(count * means.get(stage, typical) for stage, count in counts) - begun
        return max(left, 0) * (now - self.began) / done


def _where(allocations: list[Allocation]) -> str:
    nodes = ", ".join(dict.fromkeys(allocation.node.names[0] for allocation in allocations))
    shape = Shape(tuple(allocation.need for allocation in allocations))
    return f"{nodes} ({shape_text(shape)})" if allocations else ""
