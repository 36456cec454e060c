"""A worker job of Slurm: is a Ray node for each head of its sweep in turn, until it is cancelled or no head comes."""

import contextlib
import os
import signal
import socket
import sys
import time
from pathlib import Path

from sweeps.backends.ray.remote import JOB_PROCESS
from sweeps.backends.ray.startup.embedded import EmbeddedRay, as_node_of_a_job
from sweeps.errors import SweepError
from sweeps.node.hardware import ids_in
from sweeps.slurm import workers
from sweeps.slurm.slurm_commands import SlurmRefusal
from sweeps.slurm.submission import Submission, end_of_job

_LOOK_SECONDS = 2
_UNREACHABLE_SECONDS = 120  # after which a head that does not answer counts as gone
_NO_HEAD_SECONDS = 300  # for which it waits for the next head


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        submission = Submission.read(Path(sys.argv[1]))
        if submission and submission.tag == sys.argv[2]:
            _serve(submission)
    except SweepError as error:
        sys.exit(f"error: {error}")


def _serve(submission: Submission) -> None:
    job, began, queued = os.environ["SLURM_JOB_ID"], time.time(), []
    with contextlib.suppress(SlurmRefusal):
        queued = submission.jobs()["worker"]
    ends = end_of_job(queued, job, submission.size.seconds)
    labels = {workers.JOB_LABEL: job, workers.ENDS_LABEL: f"{ends:.0f}", workers.BEGAN_LABEL: f"{began:.0f}"}
    cpus = submission.size.cpus or int(os.environ["SLURM_CPUS_ON_NODE"])
    node = as_node_of_a_job(submission.token_file) | {"labels": labels, "memory": _memory(cpus)}
    os.environ[JOB_PROCESS] = str(os.getpid())
    while head := _await_head(submission, job):
        print(f"joining the head at {head}, with {cpus} CPUs and {_gpus()} GPUs", flush=True)
        ray = EmbeddedRay(cpus, _gpus(), False, node | {"head": head})
        try:
            ray.address(print)
            _await_end_of(head, submission)
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            ray.stop()  # which waits for the stages to save
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _gpus() -> int:
    """Count the job's own GPUs. Where no control group hides the others, Ray would count those too."""
    if given := os.environ.get("SLURM_GPUS_ON_NODE"):
        return int(given)
    return len(ids_in(os.environ.get("SLURM_JOB_GPUS", "")))


def _memory(cpus: int) -> int | None:
    """Return the job's memory in bytes, if Slurm sets a limit."""
    each = {"SLURM_MEM_PER_NODE": 1, "SLURM_MEM_PER_CPU": cpus, "SLURM_MEM_PER_GPU": _gpus()}
    return max(int(os.environ.get(name, 0)) * count for name, count in each.items()) << 20 or None


def _address(submission: Submission) -> str | None:
    return note.address if (note := submission.head_note()) else None


def _error_in_reaching(address: str) -> OSError | None:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        return error
    return None


def _await_head(submission: Submission, job: str) -> str | None:
    """Return the address of a head that answers. If none will come, cancel the sweep's other jobs and return None."""
    deadline, asks_at, error = time.monotonic() + _NO_HEAD_SECONDS, 0.0, None
    while not submission.ending() and time.monotonic() < deadline:
        if (address := _address(submission)) and not (error := _error_in_reaching(address)):
            return address
        with contextlib.suppress(SlurmRefusal):
            # A head that is no job may be alive behind a firewall.
            can_tell = submission.head is not None or isinstance(error, ConnectionRefusedError)
            if can_tell and time.monotonic() >= asks_at:
                asks_at = time.monotonic() + 30
                if not submission.has_head(submission.jobs()):
                    submission.end("Its head was killed, and no other is to come.", spare=[job])
        time.sleep(_LOOK_SECONDS)
    if error and not submission.ending():
        raise SweepError(
            f"no head answers at {_address(submission)}: {error}. Can this node reach that machine?"
        )
    return None


def _await_end_of(head: str, submission: Submission) -> None:
    heard = time.monotonic()
    while _address(submission) == head and time.monotonic() - heard < _UNREACHABLE_SECONDS:
        if isinstance(error := _error_in_reaching(head), ConnectionRefusedError):
            return
        heard = heard if error else time.monotonic()
        time.sleep(_LOOK_SECONDS)
