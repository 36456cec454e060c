"""Executes a launch's agenda: starts a backend, and sets a controller and its watchers to work on it."""

import asyncio
import contextlib
import sys
from collections.abc import Callable

from sweeps.backends.base import Backend, LaunchInfo
from sweeps.backends.local import LocalBackend
from sweeps.backends.ray import start
from sweeps.engine import attempt_request, disk, notices, record, reporting, signals
from sweeps.engine.agenda import Agenda
from sweeps.engine.controller import Controller, Limits
from sweeps.engine.growth import expected_jobs
from sweeps.engine.shell import Shell
from sweeps.engine.steering import Steering
from sweeps.engine.watchers import watchers_for
from sweeps.engine.work import inputs_of
from sweeps.node.attempt import ForkServer
from sweeps.project.definitions import is_bundled
from sweeps.spec.model import StageSpec
from sweeps.spec.resolve import setup_of
from sweeps.store import layout
from sweeps.store.files import replacing

_SMALL_GRID = 200


def execute(agenda: Agenda, environment: dict[str, str], under_way: Callable[[], None] | None) -> int | None:
    """Returns an exit status if the launch ends otherwise than by running all that it was asked to."""
    disk.check_temporary_folder()
    if (
        agenda.spec_plan.freeze or agenda.options.freeze or agenda.options.stale == "pin"
    ) and not agenda.options.pin:
        agenda.code.freeze(agenda.spec_plan, agenda.state)
    with Steering(agenda) as steering, backend_for(agenda, environment) as (backend, dashboard):
        if dashboard:
            agenda.view.dashboard(dashboard)
        try:
            controller = asyncio.run(_drive(agenda, backend, steering, environment, under_way))
        finally:
            if agenda.is_recorded:
                signals.ignore_them()  # the journal gets its last line, however often Ctrl-C is pressed
    for hint in controller.placement.hints.given():
        agenda.view.say(hint)
    for line in agenda.code.edits_passed_over():
        agenda.view.say(line)
    conflict = controller.checks.conflict
    if conflict or agenda.excused or agenda.was_updated:
        stale = agenda.record_staleness()
        if conflict and (edits := notices.edits(stale, agenda.state, agenda.code)):
            agenda.view.say(f"The edit:\n{edits.rstrip()}")
    return _early_status(agenda, controller)


def _early_status(agenda: Agenda, controller: Controller) -> int | None:
    if controller.signal:
        return 128 + controller.signal
    # A search that was halted has left runs undrawn, which no status shows.
    return 1 if controller.checks.conflict or (controller.halted and agenda.spec_plan.grows) else None


def backend_for(
    agenda: Agenda, environment: dict[str, str]
) -> contextlib.AbstractContextManager[tuple[Backend, str | None]]:
    """It gives the backend, and the address of its dashboard."""
    plan, options = agenda.work.plan, agenda.options
    jobs = expected_jobs(agenda.work, options)
    firsts = {job.stage.name: job for job in reversed(jobs)}.values()

    def servers(can_fork: bool) -> set[ForkServer]:
        setups = ((job.stage, setup_of(job.stage, job.unit.params)) for job in firsts)
        return {
            attempt_request.server_for(stage, setup, setup.needs[0].cpus, can_fork, plan.project)
            for stage, setup in setups
        }

    paths, inputs = agenda.code.paths, inputs_of(plan, jobs)
    launcher = LaunchInfo(
        plan.name,
        agenda.state.sweep_id,
        paths,
        environment,
        inputs,
        is_bundled(plan),
        servers,
        lambda: record.lost_attempts(agenda.state),
    )
    if options.address:
        return start.joined(launcher, options.address)
    if "SWEEPS_TEST_LOCAL" in environment:
        return contextlib.nullcontext((LocalBackend(launcher, options.cpus, options.gpus), None))
    size = (options.cpus, options.gpus)
    return start.embedded(
        launcher, *size, options.dashboard, lambda: reporting.warm_up(len(plan.runs)), agenda.view.say
    )


async def _drive(
    agenda: Agenda,
    backend: Backend,
    steering: Steering,
    environment: dict[str, str],
    under_way: Callable[[], None] | None,
) -> Controller:
    plan, options = agenda.work.plan, agenda.options
    async with Shell(backend, agenda.journal, agenda.folder, agenda.view) as shell:
        if under_way and options.wait_for_nodes and backend.can_grow:  # that wait can be long
            _begin(agenda, under_way)
        await shell.admit(expected_jobs(agenda.work, options), options.wait_for_nodes)
        if shell.gpus and sys.platform != "darwin" and not any(map(_names_gpus, plan.stages)):
            agenda.view.say(
                "there are GPUs here, but no stage gets one. Give a stage `gpus: 1`, or `gpus: 0` to say so"
            )
        shell.catch(signals.stopping())
        if not agenda.is_recorded:
            _begin(agenda, under_way)
        limits = Limits(shell.gpus, plan.max_parallel, options.max_failures, options.wait_for_nodes)
        controller = Controller(plan, agenda.state, agenda.on_disk, environment, limits, agenda.checks())
        controller.assigner.variables = agenda.code.variables
        watchers = watchers_for(agenda, controller.progress, [steering, reporting.LiveReport()])
        await shell.run(controller, agenda.work.assessment.todo, watchers)
        counts = ", ".join(
            f"{count:,} {name}" for name, count in controller.progress.counts().items() if count
        )
        shell.end = (_early_status(agenda, controller) or int(not agenda.is_fulfilled()), counts)
    return controller


def _names_gpus(stage: StageSpec) -> bool:
    replicas = stage.keys["replicas"] if isinstance(stage.keys.get("replicas"), list) else []
    return any(keys.keys() & {"gpus", "gpu_memory"} for keys in (stage.keys, *replicas))


def _begin(agenda: Agenda, under_way: Callable[[], None] | None) -> None:
    agenda.record()
    if len((state := agenda.state).grid) <= _SMALL_GRID:  # the follower's first comes seconds later
        from sweeps.store import manifest

        with replacing(agenda.folder / layout.MANIFEST) as draft:
            manifest.write(draft, state, manifest.header(state, state.grid))
    if under_way:
        under_way()
