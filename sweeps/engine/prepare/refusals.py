"""The reasons for which a launch or an update is refused, in words."""

from collections import Counter
from collections.abc import Iterable, Set

from sweeps.engine.prepare.launch_code import LaunchCode
from sweeps.plan.jobs import Job
from sweeps.project.kept import KeptCode
from sweeps.project.staleness import Assessment
from sweeps.store.journal.state import State
from sweeps.wording import and_more, counted


def causes_of(reasons: dict[Job, list[str]]) -> str:
    affected: dict[str, Counter[str]] = {}
    for job, causes in reasons.items():
        for cause in causes:
            affected.setdefault(cause, Counter())[job.stage.name] += 1
    lines = [
        f"  {cause} ({', '.join(f'{count:,} x {stage}' for stage, count in stages.items())})"
        for cause, stages in list(affected.items())[:20]
    ]
    return "\n".join(lines + ([f"  ... and {len(affected) - 20} more"] if len(affected) > 20 else []))


def edits(keys: Iterable[str], state: State, code: LaunchCode) -> str:
    """Return a short diff of the code that those jobs' results were made with."""
    codes = {attempt.code for key in keys if (attempt := state.last(key))}
    return KeptCode(code.folder).differences(
        (state.code.get(each or "", {}) for each in codes), code.source_of
    )


def of_stale(assessment: Assessment, state: State, code: LaunchCode) -> str | None:
    """Return the refusal of a launch whose stale results need a decision, if there are any."""
    if not assessment.undecided:
        return None
    diff = edits((job.key for job in assessment.undecided), state, code)
    kind = "finished stage" if all(state.is_settled(job.key) for job in assessment.undecided) else "stage"
    return (
        f"{counted(len(assessment.undecided), kind)} went stale:\n{causes_of(assessment.undecided)}\n{diff}"
        "Nothing was started. Launch again with one of:\n"
        + ("  --stale pin     go on with the kept code that made them\n" if diff else "")
        + "  --stale rerun   execute them again, and what consumed them\n"
        "  --stale keep    accept their results until the next change"
    )


def of_running(assessment: Assessment, jobs: list[Job], running: Set[str], excused: Set[str]) -> str | None:
    """Return the refusal of an update that would make a running stage stale, if it would."""
    mixed = {job.key for job in (*assessment.continued, *assessment.restarted)}
    if not (hit := (running & {*assessment.reset, *mixed}) - (mixed & excused)):
        return None
    job = next(job for job in jobs if job.key in hit)
    cause = next(iter(assessment.restarted.get(job, ())), "it would have to be executed again")
    named = job.name + and_more(len(hit) - 1)
    return f"{named} is running, and would be stale: {cause}. Wait for it, or cancel it first."
