"""What a launch says before it starts."""

from collections import Counter
from collections.abc import Iterable, Iterator

from sweeps.bundle import bundle_root
from sweeps.engine.control.progress import View
from sweeps.engine.prepare.launch_code import LaunchCode
from sweeps.engine.prepare.preparation import Preparation
from sweeps.plan.description import budget_text
from sweeps.plan.jobs import Job
from sweeps.plan.trial_results import adds_searches_by_hand
from sweeps.project.definitions import is_bundled
from sweeps.project.kept import KeptCode
from sweeps.project.staleness import Assessment
from sweeps.spec.grid.roles import roles_text
from sweeps.spec.model import Plan
from sweeps.store.journal.state import State
from sweeps.wording import counted


def _causes(reasons: dict[Job, list[str]]) -> str:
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
    """A short diff of the code that those jobs' results were made with."""
    codes = {attempt.code for key in keys if (attempt := state.last(key))}
    return KeptCode(code.folder).differences(
        (state.code.get(each or "", {}) for each in codes), code.source_of
    )


def stale_refusal(assessment: Assessment, state: State, code: LaunchCode) -> str:
    diff = edits((job.key for job in assessment.undecided), state, code)
    return (
        f"{counted(len(assessment.undecided), 'finished stage')} went stale:\n{_causes(assessment.undecided)}\n{diff}"
        "Nothing was started. Launch again with one of:\n"
        + ("  --stale pin     go on with the kept code that made them\n" if diff else "")
        + "  --stale rerun   execute them again, and what consumed them\n"
        "  --stale keep    accept their results until the next change"
    )


def announce(work: Preparation, state: State, view: View, grows: bool, is_part: bool = False) -> None:
    """`grows`: whether a search or `until_clear` may add runs. `is_part`: whether `--only` was given."""
    plan, assessment, wanted = work.plan, work.assessment, work.wanted
    runs = counted(len(plan.runs), "run")
    if grows or (plan.search and assessment.todo):
        view.say(f"{plan.name}: {budget_text(plan)}{'. --only picks a part of these' * is_part}")
    if assessment.todo:
        done = (
            f", {len(wanted) - len(assessment.todo):,} done already"
            if len(wanted) > len(assessment.todo)
            else ""
        )
        view.say(f"{plan.name}: {runs}, {counted(len(assessment.todo), 'stage')} to execute{done}")
    elif plan.runs or not grows:
        view.say(f"{plan.name}: {runs}{' done already' if grows else ', nothing to do'}")
    if roles := roles_text(plan):
        view.say(roles)
    for text in of_changed_search(work, state):
        view.warn(text)
    if is_bundled(plan):
        view.say(
            f"the project has no tasks/ or models/, so stages run from the bundled copy in {bundle_root()}"
        )
    if former := len({*state.former, *(run.id for run in state.grid)} - {run.id for run in plan.runs}):
        view.say(f"kept, but no longer in the grid: {counted(former, 'run')}; see sweeps.load(dir, all=True)")
    if added := _added_parameters(plan, state):
        implied = ", ".join(f"{name}: VALUE" for name in added)
        view.warn(
            "new parameters make every run a new one. To keep the results so far, stop, and tell the spec "
            f"what they were made with: `implied: {{{implied}}}`."
        )
    if assessment.deleted:
        count, first = counted(len(assessment.deleted), "finished stage"), assessment.deleted[0].name
        view.warn(f"the folder is gone of {count}, such as {first}; they no longer count as done.")
    if assessment.restarted:
        count = counted(len(assessment.restarted), "unfinished stage")
        view.warn(
            f"starting {count} afresh, not from a checkpoint (--stale keep would go on):\n"
            + _causes(assessment.restarted)
        )
    if others := len(set(assessment.reset) - assessment.lifted - {job.key for job in assessment.todo}):
        view.warn(
            f"--only leaves out {counted(others, 'stage')} whose results no longer count, as what they consumed "
            "is replaced or gone. They are pending until a launch includes them."
        )
    if assessment.stale_in_grid:
        view.warn(
            f"the results include {counted(assessment.stale_in_grid, 'stale stage')}; see the column `stale`."
        )


def of_changed_search(work: Preparation, state: State) -> Iterator[str]:
    """Yield what follows from an edit to `search`. Call it before the launch is recorded."""
    if lifted := sum(job.key in work.assessment.lifted for job in work.jobs):
        yield (
            f"the rule for stopping early has changed, and would not have stopped {counted(lifted, 'run')}: "
            f"{'it runs' if lifted == 1 else 'they run'} again."
        )
    if adds_searches_by_hand(work.plan, state):
        yield (
            "`searches` was raised after there was a verdict. If that verdict made you add more, this is a second "
            "chance that the interval does not allow for: say so when you quote it. `until_clear` allows for its looks."
        )


def _added_parameters(plan: Plan, state: State) -> list[str]:
    """Those that this grid has and the last had not, where that leaves none of its results in the grid."""
    if not state.jobs or not {run.id for run in state.grid}.isdisjoint(run.id for run in plan.runs):
        return []
    known = {*plan.grid.derive, *plan.grid.implied, *(name for run in state.grid for name in run.params)}
    return [
        name for name in (plan.search.probes if plan.search else plan.runs)[0].params if name not in known
    ]
