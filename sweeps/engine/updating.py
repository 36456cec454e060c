"""`launch --update` in the launch that is running: an edited spec is taken whole, or refused."""

import asyncio
import dataclasses
import logging
import os
from collections.abc import Iterator
from typing import Any

from sweeps.engine import notices
from sweeps.engine.agenda import Agenda
from sweeps.engine.growth import expected_jobs
from sweeps.engine.options import Options
from sweeps.engine.orders import Replan
from sweeps.engine.rereading import Rereading
from sweeps.engine.shell import Shell
from sweeps.engine.watchers import watchers_for
from sweeps.engine.work import Work, inputs_of, work_for
from sweeps.errors import SweepError
from sweeps.plan.description import budget_text
from sweeps.schedule import fit
from sweeps.spec.load import load_plan
from sweeps.spec.model import Plan
from sweeps.store import layout
from sweeps.wording import and_more, counted

_log = logging.getLogger(__name__)


async def update(agenda: Agenda, shell: Shell, request: dict[str, Any]) -> list[str]:
    """Returns what to tell the asker. Raises SweepError with a refusal."""
    try:
        plan = await asyncio.to_thread(_read, agenda, request)
        options = dataclasses.replace(agenda.options, **request["options"])
        if options.address:  # a node may have a copy of the project, and an update that is refused leaves it
            work, rereading = _assessed(agenda, shell, plan, options)
            rereading.undo()
            await shell.backend.ship(inputs_of(work.plan, expected_jobs(work, options)))
        await shell.caught_up()  # rows that are on their way are for the old watchers
        work, rereading = _assessed(agenda, shell, plan, options)
    except SweepError:
        raise
    except Exception as error:  # it must not cost the stages that are running
        _log.exception("the update failed")
        raise SweepError(
            f"the update failed with {error!r}; see {agenda.folder / layout.DIAGNOSTICS}."
        ) from None
    said = [_changes(agenda, work), *notices.of_changed_search(work, agenda.state)]
    agenda.update(plan, options, work, rereading)
    shell.controller.checks = agenda.checks()
    shell.handle(Replan(work.plan, work.jobs, work.assessment.todo))
    shell.watch(watchers_for(agenda, shell.controller.progress, shell.watchers))
    said += agenda.code.edits_passed_over()
    shell.view.say("\n".join(said))
    return [*said, *_passed_over(agenda, request)]


def _read(agenda: Agenda, request: dict[str, Any]) -> Plan:
    old, spec = agenda.spec_plan, request["spec"]
    for key in ("project", "freeze"):
        if spec.get(key) != old.document.get(key):
            raise SweepError(f"`{key}` cannot change while a launch runs.")
    plan = load_plan(
        spec | {"project": str(old.project), "name": old.name},
        on_cluster=bool(agenda.options.address),
        code=lambda _: agenda.code.as_stages_see_it(),
        kept=request["floats"],
        launches=lambda *_: agenda.state.launches,
    )
    # As written, so that a later launch of the same file has nothing new to record.
    plan.document = {key: spec[key] if key in ("project", "name") else plan.document[key] for key in spec}
    return plan


def _assessed(agenda: Agenda, shell: Shell, plan: Plan, options: Options) -> tuple[Work, Rereading]:
    """The state has taken in the rereading, unless this raises."""
    if shell.controller.halted:
        raise SweepError("the launch is stopping. Launch again once it has ended.")
    # Frozen code is as good as pinned while all results agree with it.
    if options.stale == "pin" and not (agenda.code.pin or (agenda.code.is_frozen and not agenda.state.stale)):
        raise SweepError("--stale pin cannot change the code of a launch that is running.")
    rereading = Rereading(plan, agenda.state, agenda.folder)
    try:
        work = _work_beside_running(agenda, plan, options)
        if work.assessment.undecided:
            raise SweepError(notices.stale_refusal(work.assessment, agenda.state, agenda.code))
        if (unmet := shell.misfits(expected_jobs(work, options))) and not options.wait_for_nodes:
            raise SweepError(fit.explain_misfits(unmet, shell.backend.nodes))
    except Exception:
        rereading.undo()
        raise
    return work, rereading


def _work_beside_running(agenda: Agenda, plan: Plan, options: Options) -> Work:
    """Raises SweepError if a stage that is running would be stale."""
    running, on_disk = agenda.state.running, agenda.on_disk
    # An attempt that is running holds its code in memory, as a checkpoint would.
    busy = {attempt.checkpoint for attempt in running.values()}
    strict = on_disk._replace(has_files=lambda folder: folder in busy or on_disk.has_files(folder))
    work = work_for(plan, options, agenda.state, strict)
    assessment = work.assessment
    mixed = {job.key for job in (*assessment.continued, *assessment.restarted)}
    if hit := (running.keys() & {*assessment.reset, *mixed}) - (mixed & agenda.excused):
        job = next(job for job in work.jobs if job.key in hit)
        cause = next(iter(assessment.restarted.get(job, ())), "it would have to be executed again")
        raise SweepError(
            f"{job.name}{and_more(len(hit) - 1)} is running, and would be stale: {cause}. "
            "Wait for it, or cancel it first."
        )
    assessment.reset = [key for key in assessment.reset if key not in running]
    return work


def _changes(agenda: Agenda, work: Work) -> str:
    before, after = ({run.id for run in plan.runs} for plan in (agenda.plan, work.plan))
    said = f"updated: {counted(len(after - before), 'run')} added, {len(before - after):,} removed"
    if cancelled := agenda.state.running.keys() - {job.key for job in work.jobs}:
        said += f", {counted(len(cancelled), 'running stage')} cancelled"
    if work.plan.search and before <= after:
        return f"updated: {budget_text(work.plan)}"
    return f"{said}; {budget_text(work.plan)}" if work.plan.grows else said


def _passed_over(agenda: Agenda, request: dict[str, Any]) -> Iterator[str]:
    """What the asker has given otherwise than the launch, which no update can change."""
    running, project = dataclasses.replace(agenda.options, freeze=agenda.code.is_frozen), agenda.code.project
    for name, value in request.get("fixed", {}).items():
        if value != getattr(running, name):
            yield f"--{name.replace('_', '-')} cannot change while a launch runs, so it has no effect."
    if request.get("project") not in (None, os.path.realpath(project)):
        yield f"The stages still run in {project}, the project of the launch."
