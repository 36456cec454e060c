"""What a launch says before it starts."""

from collections.abc import Iterator

from sweeps.backends.base import Notice
from sweeps.bundle import bundle_root
from sweeps.engine.control.orders import Say
from sweeps.engine.prepare.preparation import Preparation
from sweeps.engine.prepare.refusals import causes_of
from sweeps.node.attempt import read_at_import
from sweeps.plan.description import budget_text
from sweeps.plan.trial_results import adds_searches_by_hand
from sweeps.spec.grid.roles import roles_text
from sweeps.spec.model import Plan
from sweeps.store.journal.state import State
from sweeps.wording import counted


def announcement(work: Preparation, state: State) -> Iterator[Say | Notice]:
    """Yield what a launch says before it starts. Call it before the launch is recorded."""
    grows, is_part = work.may_grow, bool(work.options.only)
    plan, assessment, wanted = work.plan, work.assessment, work.wanted
    runs = counted(len(plan.runs), "run")
    if grows or (plan.search and assessment.todo):
        yield Say(f"{plan.name}: {budget_text(plan)}{'. --only picks a part of these' * is_part}")
    if assessment.todo:
        finished = len(wanted) - len(assessment.todo)
        done = f", {finished:,} done already" if finished > 0 else ""
        yield Say(f"{plan.name}: {runs}, {counted(len(assessment.todo), 'stage')} to execute{done}")
    elif plan.runs or not grows:
        yield Say(f"{plan.name}: {runs}{' done already' if grows else ', nothing to do'}")
    if roles := roles_text(plan):
        yield Say(roles)
    yield from map(Notice, of_changed_search(work, state))
    yield from map(Notice, _idle_preloads(plan) if grows or assessment.todo else ())
    if plan.is_bundled:
        yield Say(
            f"the project has no tasks/ or models/, so stages run from the bundled copy in {bundle_root()}"
        )
    if former := len({*state.former, *(run.id for run in state.grid)} - {run.id for run in plan.runs}):
        yield Say(
            f"kept, but no longer in the grid: {counted(former, 'run')}; see sweeps.load(dir, all=True)"
        )
    if added := _added_parameters(plan, state):
        implied = ", ".join(f"{name}: VALUE" for name in added)
        yield Notice(
            "new parameters make every run a new one. To keep the results so far, stop, and tell the spec "
            f"what they were made with: `implied: {{{implied}}}`."
        )
    if assessment.deleted:
        count, first = counted(len(assessment.deleted), "finished stage"), assessment.deleted[0].name
        yield Notice(f"the folder is gone of {count}, such as {first}; they no longer count as done.")
    if assessment.restarted:
        count = counted(len(assessment.restarted), "unfinished stage")
        yield Notice(
            f"starting {count} afresh, not from a checkpoint (--stale keep would go on):\n"
            + causes_of(assessment.restarted)
        )
    if others := len(set(assessment.reset) - assessment.lifted - {job.key for job in assessment.todo}):
        yield Notice(
            f"--only leaves out {counted(others, 'stage')} whose results no longer count, as what they consumed "
            "is replaced or gone. They are pending until a launch includes them."
        )
    if assessment.stale_in_grid:
        yield Notice(
            f"the results include {counted(assessment.stale_in_grid, 'stale stage')}; see the column `stale`."
        )
    yield from work.rereading.messages()


def of_update(work: Preparation, state: State) -> str:
    """Return the line that says what an update changes. Call it before the update is recorded."""
    before, after = {run.id for run in state.grid}, {run.id for run in work.plan.runs}
    said = f"updated: {counted(len(after - before), 'run')} added, {len(before - after):,} removed"
    if cancelled := state.running.keys() - {job.key for job in work.jobs}:
        said += f", {counted(len(cancelled), 'running stage')} cancelled"
    if work.plan.search and before <= after:
        return f"updated: {budget_text(work.plan)}"
    return f"{said}; {budget_text(work.plan)}" if work.plan.grows else said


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


def _idle_preloads(plan: Plan) -> Iterator[str]:
    for stage in plan.stages:
        preload = stage.keys.get("preload")
        if preload and (names := read_at_import(stage.keys.get("env", ()), preload)):
            yield (
                f"the `preload` of {stage.name} has no effect, since its `env` sets {', '.join(names)}, which may "
                "be read at an import. Export that before the launch instead, or remove `preload`."
            )


def _added_parameters(plan: Plan, state: State) -> list[str]:
    """Return the parameters that this grid has and the last had not, if they leave none of its results in the grid."""
    if not state.jobs or not {run.id for run in state.grid}.isdisjoint(run.id for run in plan.runs):
        return []
    known = {*plan.grid.derive, *plan.grid.implied, *(name for run in state.grid for name in run.params)}
    first = (plan.search.probes if plan.search else plan.runs)[0]
    return [name for name in first.params if name not in known]
