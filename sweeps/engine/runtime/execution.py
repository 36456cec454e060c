"""Executes a launch's sweep: starts a backend, and sets a controller and its watchers to work on it."""

import asyncio
import contextlib
import sys
from collections.abc import Callable

from sweeps.backends.base import Backend, LaunchInfo
from sweeps.backends.local import LocalBackend
from sweeps.backends.ray.startup import start
from sweeps.engine.control.controller import Controller, Limits
from sweeps.engine.prepare import disk, launch_lines, notices
from sweeps.engine.prepare.growth import expected_jobs
from sweeps.engine.prepare.preparation import inputs_of
from sweeps.engine.runtime import attempt_request, reporting, signals
from sweeps.engine.runtime.loop import EventLoop
from sweeps.engine.runtime.open_sweep import OpenSweep
from sweeps.engine.runtime.steering import Steering
from sweeps.engine.runtime.watchers import watchers_for
from sweeps.node.attempt import ForkServer
from sweeps.project.definitions import is_bundled
from sweeps.spec.model import StageSpec
from sweeps.spec.stages.resolve import setup_of
from sweeps.store import layout
from sweeps.store.safe_files import replacing

_SMALL_GRID = 200


def execute(
    sweep: OpenSweep, environment: dict[str, str], under_way: Callable[[], None] | None
) -> int | None:
    """Returns an exit status if the launch ends otherwise than by running all that it was asked to."""
    disk.check_temporary_folder()
    if (
        sweep.spec_plan.freeze or sweep.options.freeze or sweep.options.stale == "pin"
    ) and not sweep.options.pin:
        sweep.code.freeze(sweep.spec_plan, sweep.state)
    with Steering(sweep) as steering, backend_for(sweep, environment) as (backend, dashboard):
        if dashboard:
            sweep.view.dashboard(dashboard)
        try:
            controller = asyncio.run(_drive(sweep, backend, steering, environment, under_way))
        finally:
            if sweep.is_recorded:
                signals.ignore_stop()  # the journal gets its last line, however often Ctrl-C is pressed
    for hint in controller.placement.hints.given():
        sweep.view.say(hint)
    for line in sweep.code.edits_passed_over():
        sweep.view.say(line)
    conflict = controller.checks.conflict
    if conflict or sweep.excused or sweep.was_updated:
        stale = sweep.record_staleness()
        if conflict and (edits := notices.edits(stale, sweep.state, sweep.code)):
            sweep.view.say(f"The edit:\n{edits.rstrip()}")
    return _early_status(sweep, controller)


def _early_status(sweep: OpenSweep, controller: Controller) -> int | None:
    if controller.signal:
        return 128 + controller.signal
    # A search that was halted has left runs undrawn, which no status shows.
    return 1 if controller.checks.conflict or (controller.halted and sweep.spec_plan.grows) else None


def backend_for(
    sweep: OpenSweep, environment: dict[str, str]
) -> contextlib.AbstractContextManager[tuple[Backend, str | None]]:
    """It gives the backend, and the address of its dashboard."""
    plan, options = sweep.work.plan, sweep.options
    jobs = expected_jobs(sweep.work, options)
    firsts = {job.stage.name: job for job in reversed(jobs)}.values()

    def servers(can_fork: bool) -> set[ForkServer]:
        setups = ((job.stage, setup_of(job.stage, job.unit.params)) for job in firsts)
        return {
            attempt_request.server_for(stage, setup, setup.needs[0].cpus, can_fork, plan.project)
            for stage, setup in setups
        }

    paths, inputs = sweep.code.paths, inputs_of(plan, jobs)
    launcher = LaunchInfo(
        plan.name,
        sweep.state.sweep_id,
        paths,
        environment,
        inputs,
        is_bundled(plan),
        servers,
        lambda: launch_lines.lost_attempts(sweep.state),
    )
    if options.address:
        return start.joined(launcher, options.address)
    if "SWEEPS_TEST_LOCAL" in environment:
        return contextlib.nullcontext((LocalBackend(launcher, options.cpus, options.gpus), None))
    size = (options.cpus, options.gpus)
    return start.embedded(
        launcher, *size, options.dashboard, lambda: reporting.warm_up(len(plan.runs)), sweep.view.say
    )


async def _drive(
    sweep: OpenSweep,
    backend: Backend,
    steering: Steering,
    environment: dict[str, str],
    under_way: Callable[[], None] | None,
) -> Controller:
    plan, options = sweep.work.plan, sweep.options
    async with EventLoop(backend, sweep.journal, sweep.folder, sweep.view) as shell:
        if under_way and options.wait_for_nodes and backend.can_grow:  # that wait can be long
            _begin(sweep, under_way)
        await shell.admit(expected_jobs(sweep.work, options), options.wait_for_nodes)
        if shell.gpus and sys.platform != "darwin" and not any(map(_names_gpus, plan.stages)):
            sweep.view.say(
                "there are GPUs here, but no stage gets one. Give a stage `gpus: 1`, or `gpus: 0` to say so"
            )
        shell.catch(signals.stop_signals())
        if not sweep.is_recorded:
            _begin(sweep, under_way)
        limits = Limits(shell.gpus, plan.max_parallel, options.max_failures, options.wait_for_nodes)
        controller = Controller(plan, sweep.state, sweep.on_disk, environment, limits, sweep.checks())
        controller.assigner.variables = sweep.code.variables
        watchers = watchers_for(sweep, controller.progress, [steering, reporting.LiveReport()])
        await shell.run(controller, sweep.work.assessment.todo, watchers)
        counts = ", ".join(
            f"{count:,} {name}" for name, count in controller.progress.counts().items() if count
        )
        shell.end = (_early_status(sweep, controller) or int(not sweep.is_fulfilled()), counts)
    return controller


def _names_gpus(stage: StageSpec) -> bool:
    replicas = stage.keys["replicas"] if isinstance(stage.keys.get("replicas"), list) else []
    return any(keys.keys() & {"gpus", "gpu_memory"} for keys in (stage.keys, *replicas))


def _begin(sweep: OpenSweep, under_way: Callable[[], None] | None) -> None:
    sweep.record()
    if len((state := sweep.state).grid) <= _SMALL_GRID:  # the follower's first comes seconds later
        from sweeps.store.tables import manifest

        with replacing(sweep.folder / layout.MANIFEST) as draft:
            manifest.write(draft, state, manifest.header(state, state.grid))
    if under_way:
        under_way()
