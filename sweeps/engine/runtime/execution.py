"""Executes a launch's work: starts a backend, and runs a controller against it."""

import asyncio
import contextlib
import sys
from collections.abc import Callable

from sweeps.backends.base import Backend, LaunchInfo
from sweeps.backends.local import LocalBackend
from sweeps.backends.ray.startup import start
from sweeps.engine.control.controller import Controller, Limits
from sweeps.engine.prepare import disk, refusals
from sweeps.engine.runtime import attempt_request, recovery, reporting, signals
from sweeps.engine.runtime.admission import admit
from sweeps.engine.runtime.loop import EventLoop
from sweeps.engine.runtime.open_sweep import OpenSweep
from sweeps.engine.runtime.steering import Steering
from sweeps.node.attempt import ForkServer
from sweeps.spec.model import StageSpec
from sweeps.spec.stages.resolve import setup_of
from sweeps.store import layout
from sweeps.store.safe_files import replacing

_SMALL_GRID = 200


def execute(
    sweep: OpenSweep, environment: dict[str, str], under_way: Callable[[], None] | None
) -> int | None:
    """Execute the work, and return `Controller.early_status`. Once recorded, it leaves stop signals ignored."""
    disk.check_temporary_folder()
    plan, options = sweep.work.spec_plan, sweep.work.options
    if (plan.freeze or options.freeze or options.stale == "pin" or options.goes_on) and not options.pin:
        sweep.code.freeze(plan, sweep.state)
    sweep.view.page(sweep.folder)
    with Steering(sweep) as steering, backend_for(sweep, environment) as (backend, dashboard):
        if dashboard:
            sweep.view.dashboard(dashboard)
        try:
            loop = EventLoop(
                backend, sweep.journal, sweep.folder, sweep.view, environment, sweep.code.variables
            )
            controller = asyncio.run(_drive(sweep, loop, steering, under_way))
        finally:
            if sweep.is_recorded:
                signals.ignore_stop()  # the journal gets its last line, however often Ctrl-C is pressed
    for line in (
        *controller.hints(),
        *loop.import_times.hints(sweep.work.plan),
        *sweep.code.edits_passed_over(),
    ):
        sweep.view.say(line)
    if controller.conflict or sweep.excused or sweep.was_updated:
        stale = sweep.record_staleness()
        if controller.conflict and (edits := refusals.edits(stale, sweep.state, sweep.code)):
            sweep.view.say(f"The edit:\n{edits.rstrip()}")
    return controller.early_status


def backend_for(
    sweep: OpenSweep, environment: dict[str, str]
) -> contextlib.AbstractContextManager[tuple[Backend, str | None]]:
    """Return a context that gives the backend, and the address of its dashboard."""
    plan, options = sweep.work.plan, sweep.work.options
    firsts = {job.stage.name: job for job in reversed(sweep.work.expected_jobs)}.values()

    def servers(can_fork: bool) -> set[ForkServer]:
        setups = ((job.stage, setup_of(job.stage, job.unit.params)) for job in firsts)
        return {
            attempt_request.server_for(stage, setup, setup.needs[0].cpus, can_fork, plan.project)
            for stage, setup in setups
        }

    launcher = LaunchInfo(
        plan.name,
        sweep.state.sweep_id,
        sweep.code.paths,
        environment,
        sweep.work.inputs,
        plan.is_bundled,
        servers,
        lambda: recovery.lost_attempts(sweep.state),
    )
    if options.head:
        return start.for_slurm(launcher, options.head, sweep.view.say)
    if options.address:
        return start.joined(launcher, options.address)
    if "SWEEPS_TEST_LOCAL" in environment:
        return contextlib.nullcontext((LocalBackend(launcher, options.cpus, options.gpus), None))
    size = (options.cpus, options.gpus)
    return start.embedded(
        launcher, *size, options.dashboard, lambda: reporting.warm_up(len(plan.runs)), sweep.view.say
    )


async def _drive(
    sweep: OpenSweep, loop: EventLoop, steering: Steering, under_way: Callable[[], None] | None
) -> Controller:
    options, backend = sweep.work.options, loop.backend
    async with loop:
        if under_way and options.wait_for_nodes and backend.can_grow:  # that wait can be long
            _begin(sweep, under_way)
        await admit(loop, sweep.work.expected_jobs, options.wait_for_nodes)
        if backend.gpus and sys.platform != "darwin" and not any(map(_names_gpus, sweep.work.plan.stages)):
            sweep.view.say(
                "there are GPUs here, but no stage gets one. Give a stage `gpus: 1`, or `gpus: 0` to say so"
            )
        loop.catch(signals.stop_signals())
        if not sweep.is_recorded:
            _begin(sweep, under_way)
        limits = Limits(backend.gpus, options.max_failures, options.wait_for_nodes)._replace(
            node_seconds=backend.node_seconds, grace=attempt_request.usual_grace(loop.environment)
        )
        controller = Controller(sweep.state, sweep.code.disk, limits)
        backend.spawn(steering.run(loop))
        backend.spawn(reporting.keep_drawing(sweep.folder, bool(sweep.state.ended)))
        await loop.run(controller, sweep.replan(), steering.has_requests)
        counts = ", ".join(
            f"{count:,} {name}" for name, count in controller.progress.counts().items() if count
        )
        loop.end = (controller.early_status or int(not sweep.is_fulfilled()), counts)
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
