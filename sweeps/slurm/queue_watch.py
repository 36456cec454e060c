"""What the queue holds of a submitted sweep, in words. However often it is asked, it seldom asks Slurm."""

import math
import time
from collections import Counter
from pathlib import Path

from sweeps.slurm.slurm_commands import QueuedJob, SlurmRefusal
from sweeps.slurm.submission import JobRole, Submission
from sweeps.store import layout, lock

_SECONDS = 30


class QueueWatch:
    def __init__(self, folder: Path) -> None:
        self._folder, self._asked_at = folder, -math.inf
        self._jobs: dict[JobRole, list[QueuedJob]] = {"head": [], "worker": []}
        self._refusal: str | None = None

    def _look(self) -> Submission | None:
        """Return the folder's submission, and unless that has ended, bring its jobs up to date."""
        submission = Submission.read(self._folder)
        if submission and not submission.ending() and time.monotonic() - self._asked_at > _SECONDS:
            self._asked_at = time.monotonic()
            try:
                self._jobs, self._refusal = submission.jobs(), None
            except SlurmRefusal as refusal:
                self._refusal = str(refusal)
        return submission

    def is_under_way(self) -> bool:
        """Tell whether the sweep is submitted, and has a head that runs or is to come."""
        if not (submission := self._look()) or submission.ending():
            return False
        return submission.has_head(self._jobs) or bool(
            submission.head is None and lock.holder_of(self._folder)
        )

    def lines(self) -> list[str]:
        """Return what there is to say of the folder's latest submission; nothing if there is none."""
        if not (submission := self._look()):
            return []
        log = f"The head's output is in {self._folder / layout.OUTPUT}."
        if ending := submission.ending():
            return [f"Slurm: {ending} {log}"]
        if self._refusal:
            return [f"Slurm: the queue cannot be read from here. {self._refusal}"]
        if not self.is_under_way():
            return [
                f"Slurm: the sweep has no head any more, and has not ended. Submit it again to resume. {log}"
            ]
        heads = sorted(
            (job for job in self._jobs["head"] if not job.is_ending),
            key=lambda job: (job.is_waiting, "Dependency" in job.reason),
        )
        process = submission.process or {}
        head = (
            _head_text(heads[0]) if heads else f"runs on {process.get('host')}, as pid {process.get('pid')}"
        )
        successor = "".join(f"; job {job.id} is to follow it" for job in heads[1:2])
        lines = [
            f"Slurm: the head {head}{successor}.",
            f"workers: {_workers_text(self._jobs['worker'], submission)}",
        ]
        note = submission.head_note()
        return lines + (
            [f"Slurm takes no further job for now: {note.trouble}"] if note and note.trouble else []
        )


def _head_text(job: QueuedJob) -> str:
    where = f"waits {job.reason}" if job.is_waiting else f"runs on {job.reason}, with {job.time_left} left"
    return f"is job {job.id}, and {where}"


def _workers_text(jobs: list[QueuedJob], submission: Submission) -> str:
    running = [job for job in jobs if not (job.is_waiting or job.is_ending)]
    reasons = Counter(job.reason.strip("()") for job in jobs if job.is_waiting)
    places = ", ".join(f"{job.id} on {job.reason}" for job in running[:8]) + ", ..." * (len(running) > 8)
    why = ", ".join(f"{count} for {reason}" for reason, count in reasons.items())
    parts = [(f"{len(running)} running", places), (f"{reasons.total()} waiting", why)]
    return (
        ", ".join(f"{count} ({more})" if more else count for count, more in parts)
        + f"; at most {submission.max_jobs}"
    )
