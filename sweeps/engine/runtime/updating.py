"""`launch --update` in the launch that is running: an edited spec is taken whole, or refused."""

import asyncio
import dataclasses
import logging
import os
from collections.abc import Iterator
from typing import Any

from sweeps.engine.control.orders import Replan
from sweeps.engine.options import Options
from sweeps.engine.prepare import notices
from sweeps.engine.prepare.growth import expected_jobs
from sweeps.engine.prepare.preparation import Preparation, inputs_of, work_for
from sweeps.engine.prepare.rereading import Rereading
from sweeps.engine.runtime.loop import EventLoop
from sweeps.engine.runtime.open_sweep import OpenSweep
from sweeps.engine.runtime.watchers import watchers_for
from sweeps.errors import SweepError
from sweeps.plan.description import budget_text
from sweeps.schedule import fit
from sweeps.spec.load import load_plan
from sweeps.spec.model import Plan
from sweeps.store import layout
from sweeps.wording import and_more, counted

_log = logging.getLogger(__name__)


async def update(sweep: OpenSweep, shell: EventLoop, request: dict[str, Any]) -> list[str]:
    """Returns what to tell the asker. Raises SweepError with a refusal."""
    try:
        plan = await asyncio.to_thread(_read, sweep, request)
        options = dataclasses.replace(sweep.options, **request["options"])
        if options.address:  # a node may have a copy of the project, and an update that is refused leaves it
            work, rereading = _assessed(sweep, shell, plan, options)
            rereading.undo()
            await shell.backend.ship(inputs_of(work.plan, expected_jobs(work, options)))
        await shell.caught_up()  # rows that are on their way are for the old watchers
        work, rereading = _assessed(sweep, shell, plan, options)
    except SweepError:
        raise
    except Exception as error:  # it must not cost the stages that are running
        _log.exception("the update failed")
        raise SweepError(
            f"the update failed with {error!r}; see {sweep.folder / layout.DIAGNOSTICS}."
        ) from None
    said = [_changes(sweep, work), *notices.of_changed_search(work, sweep.state)]
    sweep.update(plan, options, work, rereading)
    shell.controller.checks = sweep.checks()
    shell.handle(Replan(work.plan, work.jobs, work.assessment.todo))
    shell.watch(watchers_for(sweep, shell.controller.progress, shell.watchers))
    said += sweep.code.edits_passed_over()
    shell.view.say("\n".join(said))
    return [*said, *_passed_over(sweep, request)]


def _read(sweep: OpenSweep, request: dict[str, Any]) -> Plan:
    old, spec = sweep.spec_plan, request["spec"]
    for key in ("project", "freeze"):
        if spec.get(key) != old.document.get(key):
            raise SweepError(f"`{key}` cannot change while a launch runs.")
    plan = load_plan(
        spec | {"project": str(old.project), "name": old.name},
        on_cluster=bool(sweep.options.address),
        code=lambda _: sweep.code.as_stages_see_it(),
        kept=request["floats"],
        launches=lambda *_: sweep.state.launches,
    )
    # As written, so that a later launch of the same file has nothing new to record.
    plan.document = {key: spec[key] if key in ("project", "name") else plan.document[key] for key in spec}
    return plan


def _assessed(
    sweep: OpenSweep, shell: EventLoop, plan: Plan, options: Options
) -> tuple[Preparation, Rereading]:
    """The state has taken in the rereading, unless this raises."""
    if shell.controller.halted:
        raise SweepError("the launch is stopping. Launch again once it has ended.")
    # Frozen code is as good as pinned while all results agree with it.
    if options.stale == "pin" and not (sweep.code.pin or (sweep.code.is_frozen and not sweep.state.stale)):
        raise SweepError("--stale pin cannot change the code of a launch that is running.")
    rereading = Rereading(plan, sweep.state, sweep.folder)
    try:
        work = _work_beside_running(sweep, plan, options)
        if work.assessment.undecided:
            raise SweepError(notices.stale_refusal(work.assessment, sweep.state, sweep.code))
        if (unmet := shell.misfits(expected_jobs(work, options))) and not options.wait_for_nodes:
            raise SweepError(fit.explain_misfits(unmet, shell.backend.nodes))
    except Exception:
        rereading.undo()
        raise
    return work, rereading


def _work_beside_running(sweep: OpenSweep, plan: Plan, options: Options) -> Preparation:
    """Raises SweepError if a stage that is running would be stale."""
    running, on_disk = sweep.state.running, sweep.on_disk
    # An attempt that is running holds its code in memory, as a checkpoint would.
    busy = {attempt.checkpoint for attempt in running.values()}
    strict = on_disk._replace(has_files=lambda folder: folder in busy or on_disk.has_files(folder))
    work = work_for(plan, options, sweep.state, strict)
    assessment = work.assessment
    mixed = {job.key for job in (*assessment.continued, *assessment.restarted)}
    if hit := (running.keys() & {*assessment.reset, *mixed}) - (mixed & sweep.excused):
        job = next(job for job in work.jobs if job.key in hit)
        cause = next(iter(assessment.restarted.get(job, ())), "it would have to be executed again")
        raise SweepError(
            f"{job.name}{and_more(len(hit) - 1)} is running, and would be stale: {cause}. "
            "Wait for it, or cancel it first."
        )
    assessment.reset = [key for key in assessment.reset if key not in running]
    return work


def _changes(sweep: OpenSweep, work: Preparation) -> str:
    before, after = ({run.id for run in plan.runs} for plan in (sweep.plan, work.plan))
    said = f"updated: {counted(len(after - before), 'run')} added, {len(before - after):,} removed"
    if cancelled := sweep.state.running.keys() - {job.key for job in work.jobs}:
        said += f", {counted(len(cancelled), 'running stage')} cancelled"
    if work.plan.search and before <= after:
        return f"updated: {budget_text(work.plan)}"
    return f"{said}; {budget_text(work.plan)}" if work.plan.grows else said


def _passed_over(sweep: OpenSweep, request: dict[str, Any]) -> Iterator[str]:
    """What the asker has given otherwise than the launch, which no update can change."""
    running, project = dataclasses.replace(sweep.options, freeze=sweep.code.is_frozen), sweep.code.project
    for name, value in request.get("fixed", {}).items():
        if value != getattr(running, name):
            yield f"--{name.replace('_', '-')} cannot change while a launch runs, so it has no effect."
    if request.get("project") not in (None, os.path.realpath(project)):
        yield f"The stages still run in {project}, the project of the launch."
