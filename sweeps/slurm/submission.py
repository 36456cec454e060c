"""A sweep that was submitted to Slurm: its files in the results folder, and its jobs.

A job is ours if it runs one of this submission's scripts. So no list of ids can be behind the queue, and neither an
id that is used again nor a copy of the folder leads to another sweep's job.
"""

import contextlib
import json
import os
import secrets
import shlex
import shutil
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sweeps.bundle import python_command
from sweeps.errors import SweepError
from sweeps.slurm import slurm_commands
from sweeps.slurm.job_options import JobSize, seconds_in
from sweeps.slurm.slurm_commands import QueuedJob
from sweeps.store import layout, lock
from sweeps.store.safe_files import refresh, replacing

JobRole = Literal["head", "worker"]

_RECORD = "submission.json"
_PROGRAMS = {"head": "sweeps.cli.head_job", "worker": "sweeps.backends.ray.startup.worker_job"}


class HeadNote(NamedTuple):
    """What the head that is running tells the workers, and `sweeps status`."""

    address: str  # of its Ray
    trouble: str | None = None  # why no further job could be submitted


@dataclass
class Submission:
    """Only a holder of the folder's lock saves it."""

    folder: Path  # the results, with no link in the path
    name: str
    worker: list[str]  # options for `sbatch`
    head: list[str] | None  # None: the head is no job, but a process of the submitter's machine
    size: JobSize  # of a worker
    max_jobs: int
    site_cpus: int = 0  # what the site gives a worker, if its options name none
    tag: str = field(default_factory=lambda: secrets.token_hex(4))
    owner: int = field(default_factory=os.getuid)
    cwd: str = field(default_factory=os.getcwd)
    marks: list[str] = field(default_factory=list)  # of the spec's secrets that the heads are given
    mirror: str | None = None
    process: dict[str, Any] | None = None  # a head that is no job
    heads: int = 0  # how many have begun
    finished: int = 0  # stages, when the last began
    brief_heads: int = 0  # how many of the last have ended at once, with no stage finished

    @classmethod
    def read(cls, folder: Path) -> "Submission | None":
        """Return the folder's latest submission, which may have ended."""
        if (text := _read(folder, _RECORD)) is None:
            return None
        try:
            fields = json.loads(text)
            return cls(folder.resolve(), **fields | {"size": JobSize(*fields["size"])})
        except (ValueError, TypeError, KeyError):
            raise SweepError(
                f"{folder / layout.SLURM / _RECORD} is damaged. Cancel the sweep's jobs with scancel, and remove it."
            ) from None

    def path(self, name: str) -> Path:
        return self.folder / layout.SLURM / name

    @property
    def expected_size(self) -> JobSize:
        return self.size._replace(cpus=self.size.cpus or self.site_cpus)

    @property
    def token_file(self) -> Path:
        return self.path("token")

    def script(self, role: JobRole) -> str:
        return str(self.path(f"{role}-{self.tag}.sh"))

    def output_of(self, job: str) -> Path:
        return self.path(f"worker-{job}.log")

    def begin(self) -> None:
        """Write the scripts, the token and the record, in the place of an earlier submission's."""
        shutil.rmtree(self.path(""), ignore_errors=True)
        self.path("").mkdir()
        with open(self.token_file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            if os.fstat(file.fileno()).st_mode & 0o077:
                raise SweepError(
                    f"files in {self.folder} cannot be kept from other users, and one must hold the token of the "
                    "sweep's Ray. Give --out a folder on another file system."
                )
            file.write(secrets.token_hex(32))
        for role in ("head", "worker"):
            with open(self.script(role), "x", opener=lambda path, flags: os.open(path, flags, 0o644)) as file:
                file.write(f"#!/bin/sh\nexec {shlex.join(self.command(role))}\n")
        self.save()

    def command(self, role: JobRole) -> list[str]:
        return python_command(_PROGRAMS[role], str(self.folder), self.tag)

    def save(self) -> None:
        self._write(_RECORD, json.dumps({k: v for k, v in vars(self).items() if k != "folder"}, indent=1))

    def _write(self, name: str, text: str) -> None:
        with replacing(self.path(name)) as draft:
            draft.touch(0o644)  # whatever the umask: a head submits the options in there
            draft.write_text(text)

    def tell(self, note: HeadNote) -> None:
        self._write(f"head-{self.tag}.json", json.dumps(note))

    def head_note(self) -> HeadNote | None:
        text = _read(self.folder, f"head-{self.tag}.json")
        return HeadNote(*json.loads(text)) if text else None

    def options(self, role: JobRole) -> list[str]:
        """Return a job's options. The user's come last, so they override ours."""
        folder = str(self.folder).replace("%", "%%")
        output = f"{folder}/{layout.OUTPUT}" if role == "head" else f"{folder}/{layout.SLURM}/worker-%j.log"
        ours = [
            f"--job-name={self.name[:40]}-{role}",
            f"--output={output}",
            "--open-mode=append",
            "--nodes=1",
        ]
        return [*ours, *(self.worker if role == "worker" else self.head or ())]

    def submit(self, role: JobRole, environment: Mapping[str, str]) -> str:
        """Submit a job, and return its id. Raises SlurmRefusal."""
        cwd = self.cwd if os.path.isdir(self.cwd) else str(self.folder)
        return slurm_commands.sbatch(self.options(role), self.script(role), environment, cwd)

    def jobs(self) -> dict[JobRole, list[QueuedJob]]:
        """Return our jobs that are in the queue. Raises SlurmRefusal."""
        queued = slurm_commands.squeue(self.owner, self.worker)
        return {
            role: [job for job in queued if job.script == self.script(role)] for role in ("head", "worker")
        }

    def cancel(self, ids: Iterable[str]) -> None:
        slurm_commands.scancel(list(ids), self.worker)

    def has_head(self, jobs: Mapping[JobRole, list[QueuedJob]]) -> bool:
        """Tell whether a head runs or is to come. Of a process on another machine, only the folder's lock can tell."""
        is_here = self.process and self.process["host"] == lock.this_process()["host"]
        return any(not job.is_ending for job in jobs["head"]) or bool(
            self.process and is_here and not lock.is_gone(self.process)
        )

    def ending(self) -> str | None:
        """Return how the submission has ended, or None if nobody has ended it."""
        return _read(self.folder, f"ended-{self.tag}")

    def end(self, how: str, spare: Iterable[str] = ()) -> None:
        """Let no further head begin, and cancel all our jobs but those to `spare`. Raises SlurmRefusal."""
        with contextlib.suppress(OSError):  # the folder may be gone, or its disk full
            if not self.ending():
                self._write(f"ended-{self.tag}", how)
        self.cancel({job.id for jobs in self.jobs().values() for job in jobs}.difference(spare))


def _read(folder: Path, name: str) -> str | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if refresh(folder, f"{layout.SLURM}/{name}"):
            return (folder / layout.SLURM / name).read_text()
    return None


def under_way(folder: Path) -> Submission | None:
    """Return the folder's submission if it has a head, running or queued. Slurm is asked only if it has not ended."""
    submission = Submission.read(folder)
    if not submission or submission.ending() or not shutil.which("squeue"):
        return None
    return submission if submission.has_head(submission.jobs()) else None


def refuse_if_under_way(folder: Path) -> None:
    if under_way(folder):
        where = shlex.quote(str(folder))
        raise SweepError(
            f"{folder} has a sweep that is submitted to Slurm, and has not ended. Watch it with `sweeps status "
            f"{where}`, change it with `sweeps launch --update`, or end it with `sweeps cancel {where}`."
        )


def end_of_job(jobs: Iterable[QueuedJob], job: str, asked: float) -> float:
    """Return the time by which a job that has just begun must be done: a little before Slurm ends it.

    `asked` is its `--time` in seconds, for where the queue does not tell.
    """
    told = (seconds_in(each.time_left) for each in jobs if each.id == job)
    return time.time() + usable(next(filter(None, told), asked))


def usable(seconds: float) -> float:
    """Return how much of a job's time is for work. The rest is for ending in good order."""
    return seconds - min(30, seconds / 20)
