"""`launch --slurm`: decides and records all that a launch would, and leaves the rest to a head job."""

import json
import os
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

from sweeps.engine.launch import holding, run_and_summarise, users_environment
from sweeps.engine.options import Options
from sweeps.engine.prepare import notices
from sweeps.engine.prepare.launch_code import LaunchCode
from sweeps.engine.prepare.preparation import Preparation
from sweeps.engine.runtime.admission import misfits
from sweeps.engine.runtime.attempt_request import usual_grace
from sweeps.engine.runtime.on_end import with_end
from sweeps.engine.runtime.open_sweep import OpenSweep
from sweeps.engine.view import View, tell
from sweeps.errors import SweepError
from sweeps.node.process.descendants import birth_of
from sweeps.schedule import fit
from sweeps.schedule.pool_size import copies_of
from sweeps.slurm import job_options, slurm_commands
from sweeps.slurm.heads import ON_END, SECRETS_VARIABLE, for_new_jobs
from sweeps.slurm.slurm_commands import SlurmRefusal
from sweeps.slurm.submission import JobRole, Submission, refuse_if_under_way
from sweeps.slurm.workers import node_of
from sweeps.spec.model import Plan
from sweeps.spec.stages.resolve import setup_of
from sweeps.store import layout, lock
from sweeps.store.follower import Follower
from sweeps.store.safe_files import open_own
from sweeps.wording import counted, duration

_LONGEST_WITHOUT_LIMIT = "7-00:00:00"  # for a head, in a partition that has none


class SlurmRequest(NamedTuple):
    """`--slurm`, `--slurm-head` and `--max-jobs`."""

    worker: str
    head: str | None = None
    max_jobs: int | None = None


def accepted(request: SlurmRequest, name: str, folder: Path) -> Submission:
    """Return a submission whose options `sbatch --test-only` has accepted, or raise SweepError. Nothing is written."""
    max_jobs = 16 if request.max_jobs is None else request.max_jobs
    if type(max_jobs) is not int or not 1 <= max_jobs <= 10_000:
        raise SweepError(f"--max-jobs {max_jobs}: give a whole number from 1 to 10,000.")
    if any(character in str(folder.resolve()) for character in "\\\n"):
        raise SweepError(
            f"Slurm cannot write into {folder}, for the backslash or line break. Choose another --out."
        )
    worker = job_options.words_of("--slurm", request.worker)
    own = None if request.head == "here" else job_options.words_of("--slurm-head", request.head or "")
    submission = Submission(folder.resolve(), name, worker, None, job_options.size_of(worker), max_jobs)
    offer = _try_out(submission, "worker")
    submission.site_cpus = offer.cpus
    _check_time(submission, offer.partition)
    if own is not None:
        _choose_head(submission, job_options.for_head(worker, own), offer.partition)
    return submission


def _try_out(submission: Submission, role: JobRole) -> slurm_commands.Offer:
    try:
        return slurm_commands.try_out(submission.options(role))
    except SlurmRefusal as refusal:
        words, option = (
            (submission.worker, "--slurm") if role == "worker" else (submission.head, "--slurm-head")
        )
        advice = " The head needs no GPU: give it options of its own, or `here`." * (role == "head")
        raise SweepError(
            f"Slurm refuses a {role} job with {shlex.join(words or ())}:\n{refusal}\n"
            f"Nothing was submitted. Change {option}.{advice}"
        ) from None


def _check_time(submission: Submission, usual_partition: str | None) -> None:
    """Refuse a time over the partition's limit. Slurm may accept such a job, and then never starts it."""
    given = job_options.parsed(submission.worker)
    partition = given.partition or usual_partition
    if (
        given.qos or given.reservation or given.time_min or not partition
    ):  # those can lift the limit, or meet it
        return
    longest = slurm_commands.longest_time(partition, submission.worker)
    if longest and submission.size.seconds > (job_options.seconds_in(longest) or 0):
        raise SweepError(
            f"--slurm: --time={given.time} is over the limit of the partition {partition}, so no worker would start. "
            f"Give --time={longest} or less; stages that take longer go on from their checkpoints."
        )


def _choose_head(submission: Submission, words: list[str], partition: str | None) -> None:
    """Set the head's options. Without a time, it gets its partition's longest, or if that is refused, the workers'."""
    given, workers_time = (
        job_options.parsed(words, "--slurm-head"),
        job_options.parsed(submission.worker).time,
    )
    if given.time is None:
        partition = given.partition or partition
        longest = (partition and slurm_commands.longest_time(partition, words)) or _LONGEST_WITHOUT_LIMIT
        submission.head = [*words, f"--time={longest}"]
        try:
            _try_out(submission, "head")
            return
        except SweepError:
            words = [*words, f"--time={workers_time}"]
    submission.head = words
    job_options.size_of(words, "--slurm-head")
    _try_out(submission, "head")


def check_fit(work: Preparation, submission: Submission) -> None:
    """Raise SweepError for a stage that no worker job could hold, or that could not use its grace."""
    size = submission.expected_size
    nodes = copies_of(node_of(size), submission.max_jobs)
    setups = {setup_of(job.stage, job.unit.params): job for job in reversed(work.expected_jobs)}
    if unmet := misfits(list(setups.values()), nodes, size.gpus * len(nodes)):
        raise SweepError(
            f"{fit.explain_misfits(unmet, nodes)}\nAsk for larger jobs under --slurm, or for replicas raise --max-jobs."
        )
    seconds = min(size.seconds, job_options.size_of(submission.head or submission.worker).seconds)
    for setup, job in setups.items():
        if 3 * (grace := usual_grace(os.environ) if setup.grace is None else setup.grace) > seconds:
            raise SweepError(
                f"the stage {job.stage.name} has a `grace` of {duration(int(grace))}, which is over a third of a job's "
                f"{duration(int(seconds))}. Lower it, or give a longer --time."
            )


def record(sweep: OpenSweep) -> None:
    """Write the prepared work and the code into the folder, as a launch that a head has yet to finish."""
    with Follower(sweep.folder) as follower:
        sweep.record()
        sweep.journal.close()
        for warning in follower.finish(sweep.state):
            sweep.view.warn(warning)


def submit(plan: Plan, options: Options, request: SlurmRequest, view: View, last_words: str) -> int:
    """Submit a sweep, say `last_words`, and return the exit status.

    One with nothing to do ends as any launch. Raises SweepError.
    """
    refuse_if_under_way(folder := options.results_folder(plan))
    submission, environment = accepted(request, plan.name, folder), dict(os.environ)
    submission.mirror, has_work = options.mirror, list[bool]()

    def work() -> tuple[int, bool]:
        refuse_if_under_way(folder)  # another submission may have had the lock meanwhile
        with LaunchCode(plan.project, folder, view) as code:
            sweep = OpenSweep(plan, options, code)
            if sweep.work.assessment.todo or sweep.work.may_grow:
                check_fit(sweep.work, submission)
                tell(view, notices.announcement(sweep.work, sweep.state))
                record(sweep)
                _start_head(submission, plan, options.on_end, view)
                has_work.append(True)
                view.say(last_words)
                return 0, False
            sweep.journal.close()
        view.say("Nothing is left to execute, so no job is submitted.")
        return run_and_summarise(plan, options, view)

    status = holding(folder, view, work, options.mirror)
    return with_end(
        lambda: status, None if has_work else options.on_end, plan.name, folder, environment, view
    )


def _start_head(submission: Submission, plan: Plan, on_end: str | None, view: View) -> None:
    if (earlier := Submission.read(submission.folder)) and earlier.owner == submission.owner:
        earlier.end("It was submitted again.")  # workers may still be queued
    secrets = {mark: text for text, mark in plan.grid.secrets.marks.items()}
    submission.marks = list(secrets)
    submission.begin()
    environment = for_new_jobs(users_environment()) | {
        SECRETS_VARIABLE: json.dumps(secrets | {ON_END: on_end})
    }
    if submission.head is None:
        with open(submission.folder / layout.OUTPUT, "ab", opener=open_own) as log:
            pid = subprocess.Popen(
                submission.command("head"),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            ).pid
        submission.process = lock.this_process() | {"pid": pid, "birth": birth_of(pid)}
        submission.save()
        head = f"the head runs on this machine, as pid {pid}"
    else:
        try:
            head = f"the head is job {submission.submit('head', environment)}"
        except SlurmRefusal as refusal:
            submission.end("Slurm refused its head.")
            raise SweepError(f"Slurm refuses the head job:\n{refusal}") from None
    view.say(
        f"Submitted: {head}, and it will keep up to {counted(submission.max_jobs, 'worker job')} in the queue."
    )
