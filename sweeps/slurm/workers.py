"""A head's record of its worker jobs: which to submit and cancel, when to ask the queue, and when to give up.

It calls no program and has no clock, so its pace can be tested. Times are in seconds.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from sweeps.schedule.ledger import Node
from sweeps.slurm.job_options import JobSize
from sweeps.slurm.slurm_commands import QueuedJob

MOST_WAITING = 4
MOST_FAILURES = 3  # in a row

JOB_LABEL, ENDS_LABEL, BEGAN_LABEL = "sweeps/job", "sweeps/ends", "sweeps/began"  # of a worker's Ray node

_POLL_SECONDS = (10, 120)  # after a change; and at most, while nothing changes
_BACK_OFF_SECONDS = (10, 600)
_SURPLUS_SECONDS = (
    60  # for which a waiting job must have been needless, before it loses its place in the queue
)
_JOIN_SECONDS = 600  # for which a job may run without being a node
_UNKNOWN_MEMORY = 1 << 50


def node_of(size: JobSize) -> Node:
    """Return the node that a worker job is expected to be."""
    resources = {"CPU": size.cpus or 1 << 10, "GPU": size.gpus, "memory": size.memory or _UNKNOWN_MEMORY}
    return Node("new", ("a worker job",), resources)


@dataclass
class WorkerJob:
    is_waiting: bool = True
    is_leaving: bool = False  # Slurm or we have ended it
    has_joined: bool = False  # at any time
    is_node: bool = False  # now
    has_worked: bool = False
    absent_since: float | None = None  # since when it has been running without being a node


@dataclass
class Workers:
    most: int
    jobs: dict[str, WorkerJob] = field(default_factory=dict)  # by id: those in the queue
    failures: list[str] = field(default_factory=list)  # the last jobs in a row that never became nodes
    poll_at: float = -math.inf
    submit_at: float = -math.inf
    _poll_pause: float = _POLL_SECONDS[0]
    _back_off: float = _BACK_OFF_SECONDS[0]
    _unused: int = 0  # jobs in a row that came, and got no work
    _surplus_since: float | None = None

    @property
    def coming(self) -> list[str]:
        """Return the jobs that should yet become nodes, oldest first."""
        return [key for key, job in self.jobs.items() if not (job.is_node or job.is_leaving)]

    @property
    def room(self) -> int:
        """Return how many nodes there could be besides the present ones."""
        return self.most - sum(job.is_node and not job.is_leaving for job in self.jobs.values())

    def see_queue(self, queued: Iterable[QueuedJob], now: float) -> None:
        """Take in our workers in the queue. One that is new to us is an earlier head's, or has been requeued."""
        listed = {job.id: job for job in queued}
        for key in [key for key in self.jobs if key not in listed]:
            gone = self.jobs.pop(key)
            if not (gone.has_joined or gone.is_leaving):
                self.failures.append(key)
            elif not self._unused:
                self.submit_at = min(self.submit_at, now)  # there is room again under a cap on jobs
        for key, entry in listed.items():
            job = self.jobs.setdefault(key, WorkerJob())
            if entry.is_waiting and not job.is_waiting:  # requeued, so it starts anew
                job = self.jobs[key] = WorkerJob()
            job.is_waiting, job.is_leaving = (
                entry.is_waiting,
                job.is_leaving or (entry.is_ending and job.has_joined),
            )
            if not (job.is_waiting or job.is_node) and job.absent_since is None:
                job.absent_since = now
        self.postpone_poll(now)

    def postpone_poll(self, now: float) -> None:
        is_leaving = any(job.is_leaving for job in self.jobs.values())
        self.poll_at = now + (min(self._poll_pause, 30) if is_leaving else self._poll_pause)
        self._poll_pause = min(1.5 * self._poll_pause, _POLL_SECONDS[1])

    def _poll_soon(self, now: float) -> None:
        self._poll_pause = _POLL_SECONDS[0]
        self.poll_at = min(self.poll_at, now + self._poll_pause)

    def see_nodes(self, joined: Collection[str], now: float) -> None:
        """Take in which jobs are nodes now."""
        for key in joined:
            self.jobs.setdefault(key, WorkerJob())
        for key, job in self.jobs.items():
            if key in joined and not job.is_node:
                job.is_waiting, job.has_joined, job.absent_since = False, True, None
                self.failures.clear()
            elif job.is_node and key not in joined:
                self._poll_soon(now)
            job.is_node = key in joined

    def note_work(self, key: str) -> None:
        self.jobs.setdefault(key, WorkerJob()).has_worked, self._unused = True, 0

    def to_submit(self, needed: int, widest: int, now: float) -> int:
        """Return how many jobs to submit, for `needed` further nodes of which one stage needs `widest` together."""
        waiting = sum(job.is_waiting and not job.is_leaving for job in self.jobs.values())
        bounds = needed - len(self.coming), self.most - len(self.jobs), max(MOST_WAITING, widest) - waiting
        is_due = now >= self.submit_at and len(self.failures) < MOST_FAILURES
        return max(min(bounds), 0) if is_due else 0

    def submitted(self, key: str, now: float) -> None:
        self.jobs[key], self._back_off = WorkerJob(), _BACK_OFF_SECONDS[0]
        self._poll_soon(now)

    def refused(self, now: float) -> None:
        self.submit_at, self._back_off = now + self._back_off, min(2 * self._back_off, _BACK_OFF_SECONDS[1])

    def to_cancel(self, needed: int, now: float) -> list[str]:
        """Return the waiting jobs that have long been needless, and the running ones that have long been no node."""
        surplus = [key for key in self.coming[needed:] if self.jobs[key].is_waiting]
        self._surplus_since = (
            (now if self._surplus_since is None else self._surplus_since) if surplus else None
        )
        is_long = self._surplus_since is not None and now - self._surplus_since > _SURPLUS_SECONDS
        absent = ((key, self.jobs[key].absent_since) for key in self.coming)
        stuck = [key for key, since in absent if since is not None and now - since > _JOIN_SECONDS]
        return stuck + surplus * is_long

    def cancelled(self, key: str, now: float) -> None:
        """Note that we have cancelled a job. After several that came for nothing, the next is put off."""
        job = self.jobs.setdefault(key, WorkerJob())
        if not (job.is_waiting or job.has_joined):
            self.failures.append(key)
        elif job.has_joined and not job.has_worked:
            self._unused += 1
            self.submit_at = now + min(
                _BACK_OFF_SECONDS[0] * 2 ** min(self._unused - 1, 10), _BACK_OFF_SECONDS[1]
            )
        job.is_leaving = True
        self._poll_soon(now)
