"""Goes on with a submitted sweep from what its journal says: as its head, or to edit it while no head runs."""

import contextlib
import json
import os
import signal
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweeps.engine.launch import holding, run_and_summarise
from sweeps.engine.options import Options
from sweeps.engine.prepare import notices
from sweeps.engine.prepare.launch_code import LaunchCode
from sweeps.engine.prepare.passed_spec import plan_of
from sweeps.engine.runtime.on_end import summary_of, tell_end
from sweeps.engine.runtime.open_sweep import OpenSweep
from sweeps.engine.runtime.steering import cancellation
from sweeps.engine.submitted.submitting import check_fit, record
from sweeps.engine.view import View
from sweeps.errors import SweepError
from sweeps.plan.jobs import build_jobs
from sweeps.plan.source import with_drawn
from sweeps.redaction import revealed
from sweeps.slurm.heads import MOST_BRIEF_HEADS, MOST_HEADS, ON_END, HeadJob
from sweeps.slurm.slurm_commands import SlurmRefusal
from sweeps.slurm.submission import Submission
from sweeps.spec.model import Plan
from sweeps.store import lock
from sweeps.store.follower import Follower
from sweeps.store.journal.events import Cancel, GiveUp
from sweeps.store.journal.journal_file import Journal, replay
from sweeps.store.journal.state import State
from sweeps.wording import counted

_LOCK_SECONDS = 600  # for which a head waits for a submission or an edit to be written
_HANDED_OVER = (128 + signal.SIGTERM, 128 + signal.SIGHUP)
_ENDINGS = {
    0: "It has finished.",
    1: "It has ended, and not all is ok.",
    128 + signal.SIGINT: "It was cancelled.",
}


def _options_of(state: State, folder: Path, secrets: Mapping[str, str]) -> Options:
    if "slurm" not in (provenance := state.launches[-1]["provenance"]):
        raise SweepError("another launch has used the folder since this sweep was submitted.")
    given = provenance["slurm"]
    only = [(key, revealed(value, secrets)) for key, value in given["only"]]
    return Options(
        str(folder),
        only=only,
        max_failures=given["max_failures"],
        mirror=provenance.get("mirror"),
        is_submitted=True,
        goes_on=True,
    )


def _plan_of(state: State, options: Options, secrets: Mapping[str, str], view: View) -> Plan:
    launch = state.launches[-1]
    spec = revealed(launch["spec"], secrets)
    if "<redacted" in json.dumps(
        spec if options.head else spec | {"stages": None}
    ):  # a run's id needs no stage
        raise SweepError(
            "the spec has a secret, which only the head is given, in its environment. "
            "Try again when the head runs; if this is the head, give --slurm-head the option --export=ALL."
        )
    code = LaunchCode(Path(launch["provenance"]["kept"]["project"][0]), Path(options.out or ""), view)

    def as_submitted(plan: Plan) -> contextlib.AbstractContextManager[Path]:
        code.take_pin(plan, options, state, is_dry=True)
        return code.as_stages_see_it()

    floats = launch["provenance"]["floats"]
    return plan_of(spec, floats, code.project, launch["name"], state, as_submitted, on_cluster=True)


def be_head(folder: Path, tag: str, view: View) -> int:
    """Run the sweep for as long as this job lasts, and return the exit status.

    Unless the launch hands over or crashes, the submission ends with it.
    """
    submission = Submission.read(folder)
    if not submission or submission.tag != tag or submission.ending():
        return 0
    head, deadline = HeadJob(submission), time.monotonic() + _LOCK_SECONDS
    with contextlib.suppress(SlurmRefusal):  # the pool tries again, and says why it cannot
        head.queue_successor()
    try:
        while True:
            try:
                status = holding(folder, view, lambda: _run_as(head, view), submission.mirror)
                break
            except lock.InUse:
                if time.monotonic() > deadline:
                    raise
                time.sleep(1)
    except SweepError as error:
        _end(head, 2, f"Its head could not go on: {error}", view)
        raise
    if status in _HANDED_OVER and not submission.ending():
        with contextlib.suppress(SlurmRefusal):
            head.queue_successor()
        if head.has_successor:
            return 0
    _end(head, status, _ENDINGS.get(status, "Its head was stopped, and no other is to come."), view)
    return status


def _run_as(head: HeadJob, view: View) -> tuple[int, bool]:
    """Count this head, and run the sweep as the journal's last launch has it. Hold the folder's lock."""
    submission = head.submission = Submission.read(head.submission.folder) or head.submission
    state, secrets = replay(submission.folder), json.loads(head.secrets)
    finished = sum(state.outcome(key)[0].is_final for key in state.jobs)
    brief = submission.brief_heads if finished == submission.finished else 0
    if submission.ending():
        return 128 + signal.SIGINT, False
    if brief >= MOST_BRIEF_HEADS:
        raise SweepError(f"{counted(brief, 'head')} in a row ended early, with no stage finished.")
    if submission.heads >= MOST_HEADS:
        raise SweepError(f"it has had {counted(submission.heads, 'head')}, which is the most.")
    submission.heads, submission.brief_heads, submission.finished = submission.heads + 1, brief + 1, finished
    submission.save()
    job = f", job {head.id}" if head.id else ""
    view.say(
        f"== head {submission.heads}{job}, on {os.uname().nodename}, {time.strftime('%Y-%m-%d %H:%M:%S %Z')}"
    )
    sys.argv[1:] = revealed(state.launches[-1]["provenance"]["command"][1:], secrets)  # for the provenance
    options = replace(_options_of(state, submission.folder, secrets), head=head)
    plan = _plan_of(state, options, secrets, view)
    del state
    status, has_tables = run_and_summarise(plan, options, view)
    return status, has_tables and status not in _HANDED_OVER


def _end(head: HeadJob, status: int, how: str, view: View) -> None:
    try:
        head.submission.end(how, spare=[head.id or ""])
    except SlurmRefusal as refusal:
        view.warn(
            f"the sweep's other jobs could not be cancelled; each will end as soon as it starts. {refusal}"
        )
    head.submission.token_file.unlink(missing_ok=True)
    if command := json.loads(head.secrets).get(ON_END):
        summary = summary_of(
            head.submission.name, head.submission.folder, status, how if status == 2 else None
        )
        tell_end(command, summary, head.environment, view)


def update_queued(plan: Plan, given: Options, submission: Submission, view: View) -> list[str]:
    """Record an edited spec for the next head, and return what to tell the user. Raises SweepError."""
    with lock.locked(submission.folder, view.say), LaunchCode(plan.project, submission.folder, view) as code:
        if not set(plan.grid.secrets.marks.values()) <= set(submission.marks):
            raise SweepError(
                "this has a new secret, which the queued head lacks. Cancel the sweep, and submit it again."
            )
        state = replay(submission.folder)
        if os.path.realpath(plan.project) != os.path.realpath(
            state.launches[-1]["provenance"]["kept"]["project"][0]
        ):
            raise SweepError("`project` cannot change while a sweep is submitted.")
        options = _options_of(state, submission.folder, {})
        sweep = OpenSweep(plan, replace(options, only=given.only, stale=given.stale, rerun=given.rerun), code)
        check_fit(sweep.work, submission)
        said = [notices.of_update(sweep.work, sweep.state), *code.edits_passed_over()]
        record(sweep)
    return [*said, "The head will go on with this spec when it starts."]


def cancel_queued(only: list[tuple[str, Any]], submission: Submission, view: View) -> list[str]:
    """Cancel some runs while no head runs, and return what to tell the user. Raises SweepError."""
    with lock.locked(folder := submission.folder, view.say), Follower(folder) as follower:
        state = replay(folder)
        plan = with_drawn(_plan_of(state, _options_of(state, folder, {}), {}, view), state)
        unfinished = {
            job.key for job in build_jobs(plan)[0] if not state.is_settled(job.key)
        } - state.given_up
        keys, said = cancellation(plan, only, unfinished)
        with contextlib.closing(Journal(folder, state, view.warn)) as journal:
            if keys:
                journal.write(Cancel(event="cancel", jobs=keys), GiveUp(event="give_up", jobs=keys))
        follower.finish(state)
    return said
