"""Slurm's own programs, each run without a shell. None needs accounting."""

import os
import re
import subprocess
from collections.abc import Collection, Mapping
from typing import NamedTuple

from sweeps.errors import SweepError
from sweeps.slurm.job_options import parsed, seconds_in

_PATIENCE_SECONDS = 120
_FILTERS = ("SQUEUE_", "SCANCEL_", "SINFO_")  # a user's habits, which would hide jobs or change formats
_HOPELESS = re.compile(r"PartitionTimeLimit|PartitionConfig|BadConstraints|PerJob|NeverSatisfied|NotAllowed")
_SEPARATOR = "|~|"


class SlurmRefusal(SweepError):
    """One of Slurm's programs failed. The message has its own words."""


class QueuedJob(NamedTuple):
    id: str
    state: str  # in Slurm's words, such as PENDING
    reason: str  # why it waits, or the node that it runs on
    time_left: str
    script: str

    @property
    def is_waiting(self) -> bool:
        return self.state.startswith(("PENDING", "REQUEUE", "RESV_DEL_HOLD"))

    @property
    def will_never_start(self) -> bool:
        return self.is_waiting and bool(_HOPELESS.search(self.reason))

    @property
    def is_ending(self) -> bool:
        return self.state in ("COMPLETING", "STAGE_OUT")


class Offer(NamedTuple):
    """What `sbatch --test-only` says that a job would get."""

    cpus: int
    partition: str | None


def _run(
    *words: str, environment: Mapping[str, str] = os.environ, cwd: str = "/", script: str = ""
) -> subprocess.CompletedProcess[str]:
    try:
        done = subprocess.run(
            words,
            input=script,
            env={name: value for name, value in environment.items() if not name.startswith(_FILTERS)},
            cwd=cwd,
            capture_output=True,
            errors="replace",
            timeout=_PATIENCE_SECONDS,
            check=False,
        )
    except OSError as error:
        raise SlurmRefusal(
            f"{error.filename}: {error.strerror}. Submit from a machine that has Slurm."
        ) from None
    except subprocess.TimeoutExpired:
        raise SlurmRefusal(f"{words[0]} gave no answer in {_PATIENCE_SECONDS} s.") from None
    if done.returncode:
        raise SlurmRefusal(done.stderr.strip() or f"{words[0]} ended with status {done.returncode}.")
    return done


def _cluster(options: list[str]) -> list[str]:
    return [f"--clusters={name}"] if (name := parsed(options).clusters) else []


def try_out(options: list[str]) -> Offer:
    """Ask whether Slurm would take a job with these options, submitting none. Raises SlurmRefusal."""
    said = _run("sbatch", "--test-only", *options, cwd=os.getcwd(), script="#!/bin/sh\n").stderr
    cpus, partition = re.search(r"using (\d+) processors", said), re.search(r"in partition (\S+)", said)
    return Offer(int(cpus[1]) if cpus else 0, partition and partition[1])


def longest_time(partition: str, options: list[str]) -> str | None:
    """Return the longest time limit of some partitions, as `--time` takes it; None if one has none, or none says."""
    try:
        words = _run(
            "sinfo", *_cluster(options), "--noheader", f"--partition={partition}", "--format=%l"
        ).stdout
    except SlurmRefusal:
        return None
    longest = max(filter(seconds_in, words.split()), key=lambda word: seconds_in(word) or 0, default=None)
    return longest if longest and longest[0].isdigit() else None


def sbatch(options: list[str], script: str, environment: Mapping[str, str], cwd: str) -> str:
    """Submit a script, and return the job's id. Raises SlurmRefusal."""
    said = _run("sbatch", "--parsable", *options, script, environment=environment, cwd=cwd).stdout
    ids = re.findall(
        r"^(?:Submitted batch job )?(\d+)\b", said, re.MULTILINE
    )  # a site's wrapper may say more
    if not ids:
        raise SlurmRefusal(f"sbatch named no job: {said.strip()}")
    return str(ids[-1])


def squeue(user: int, options: list[str]) -> list[QueuedJob]:
    """Return a user's jobs that have not ended, on the cluster that the options name. Raises SlurmRefusal."""
    fields = _SEPARATOR.join(("%i", "%T", "%R", "%L", "%o"))
    said = _run("squeue", *_cluster(options), "--noheader", "--all", f"--user={user}", f"--format={fields}")
    rows = (line.split(_SEPARATOR, 4) for line in said.stdout.splitlines())
    return [QueuedJob(*row) for row in rows if len(row) == len(QueuedJob._fields)]


def scancel(ids: Collection[str], options: list[str]) -> None:
    """Cancel the jobs with these ids. One that has ended is no error. Raises SlurmRefusal."""
    if ids:
        _run("scancel", *_cluster(options), "--quiet", *ids)
