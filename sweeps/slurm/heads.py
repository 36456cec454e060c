"""The head of a submitted sweep: the time that it has, and the successor that waits for its end."""

import contextlib
import math
import os
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from sweeps.slurm.job_options import size_of
from sweeps.slurm.slurm_commands import QueuedJob, SlurmRefusal
from sweeps.slurm.submission import Submission, end_of_job

MOST_HEADS = 100
MOST_BRIEF_HEADS = 5  # in a row
_CANCEL_SECONDS = 30

SECRETS_VARIABLE = "SWEEPS_SUBMITTED_SECRETS"  # for the heads alone: the spec's by their marks, and `ON_END`
ON_END = "--on-end"

# What Slurm and sites set for one job. In a job that it submits, they would pass for that job's own.
_OF_THE_JOB = re.compile(
    r"SLURM(?!_(CONF|CLUSTERS|JWT))|SRUN_|(CUDA|HIP|ROCR)_VISIBLE_DEVICES$|GPU_DEVICE_ORDINAL$|RAY_ADDRESS$"
)


def for_new_jobs(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not _OF_THE_JOB.match(name)}


@dataclass
class HeadJob:
    """This process, as a submission's head. Make it before anything changes the environment."""

    submission: Submission
    id: str | None = None  # None if it is no job
    ends: float = math.inf
    has_successor: bool = False
    successor_gone_at: float = -math.inf
    address: str = ""  # of its Ray, once that has started
    began: float = field(default_factory=time.time)
    secrets: str = field(default_factory=lambda: os.environ.pop(SECRETS_VARIABLE, "{}"))
    environment: dict[str, str] = field(default_factory=lambda: for_new_jobs(os.environ))  # for the workers

    def __post_init__(self) -> None:
        if self.submission.head is not None:
            self.id, queued = os.environ["SLURM_JOB_ID"], []
            with contextlib.suppress(SlurmRefusal):
                queued = self.submission.jobs()["head"]
            self.ends = end_of_job(queued, self.id, size_of(self.submission.head).seconds)
            self.see(queued)

    @property
    def node_seconds(self) -> float:
        """Return the longest that a stage can run: it ends with its worker, and with the head."""
        return min(self.submission.size.seconds, self.ends - self.began)

    @property
    def lacks_successor(self) -> bool:
        # Whoever has just cancelled the successor may be cancelling this head too.
        is_missed = not self.has_successor and time.monotonic() > self.successor_gone_at + _CANCEL_SECONDS
        return bool(self.id) and is_missed and self.submission.heads < MOST_HEADS

    def see(self, heads: Iterable[QueuedJob]) -> None:
        """Take in the head jobs of the queue. A head that Slurm has requeued finds its successor there."""
        had = self.has_successor
        self.has_successor = any(job.id != self.id and not job.is_ending for job in heads)
        if had and not self.has_successor:
            self.successor_gone_at = time.monotonic()

    def queue_successor(self) -> None:
        """Submit the next head, to start when this one ends, however that happens. Raises SlurmRefusal."""
        if self.lacks_successor:
            environment = self.environment | {SECRETS_VARIABLE: self.secrets}
            first = self.submission.head or []  # what put off the first head must not hold up this one
            prompt = [word for word in first if word not in ("--hold", "-H")]
            prompt += ["--begin=now"] * any(word.startswith(("--begin", "-b")) for word in first)
            replace(self.submission, head=[*prompt, f"--dependency=afterany:{self.id}"]).submit(
                "head", environment
            )
            self.has_successor = True

    def note_progress(self) -> None:
        """Note that this head is of use, so that the count of those which were not begins anew."""
        if self.submission.brief_heads:
            self.submission.brief_heads = 0
            self.submission.save()
